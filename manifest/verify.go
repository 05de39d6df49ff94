package manifest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/tensor"
)

// VerifyOptions say whom to trust and how much to read.
type VerifyOptions struct {
	// Key, if set, must have signed the files.
	Key *ecdsa.PublicKey
	// Listed gives the digest that the Hub lists for a file, or "". Such a file is not read.
	Listed func(name string) string
	// SkipMissing passes over files that are not there.
	SkipMissing bool
	// Progress is told the number of bytes to hash, and returns what counts them.
	Progress func(total int64) func(bytes int64)
}

// Verify hashes every file that a receipt names, and checks the receipts
// against each other. It also returns the files with the digests that it found.
func (r *Receipts) Verify(ctx context.Context, opts VerifyOptions) (Findings, []File, error) {
	outputs := map[string]Output{}
	for _, m := range r.Manifests {
		for _, output := range m.Outputs {
			if output.checkLayout() != nil {
				output.Tensors = nil // CheckChain reports it
			}
			outputs[m.PathOf(output.Name)] = output
		}
	}
	names := r.files()
	scans, err := scanAll(ctx, r.folder, names, outputs, opts)
	if err != nil {
		return nil, nil, err
	}
	claims := map[string][]claim{}
	for _, c := range r.claims() {
		claims[c.name] = append(claims[c.name], c)
	}
	findings := slices.Clone(r.findings)
	var files []File
	for i, name := range names {
		if opts.SkipMissing && errors.Is(scans[i].err, fs.ErrNotExist) {
			continue
		}
		findings = append(findings, r.judge(name, scans[i], claims[name], outputs[name])...)
		files = append(files, File{name, scans[i].size, scans[i].sha256})
	}
	for _, m := range r.Manifests {
		findings = append(findings, m.CheckChain()...)
		if m.File == FileName {
			r.checkSums(&findings, m)
			r.checkStatement(&findings, m)
		}
	}
	r.checkSignature(&findings, opts.Key)
	return findings, files, nil
}

// HashFiles returns the sizes and digests of some of a folder's files.
func HashFiles(ctx context.Context, folder tensor.Folder, names []string, opts VerifyOptions) ([]File, error) {
	scans, err := scanAll(ctx, folder, names, nil, opts)
	files := make([]File, len(scans))
	for i, s := range scans {
		files[i], err = File{names[i], s.size, s.sha256}, cmp.Or(err, s.err)
	}
	return files, err
}

// Names lists the source's files.
func (s Source) Names() (names []string) {
	for _, file := range s.Files {
		names = append(names, file.Name)
	}
	return names
}

// CheckFiles compares a folder's files with those that a manifest pins for a source.
func (s Source) CheckFiles(ctx context.Context, folder tensor.Folder, opts VerifyOptions) (findings Findings, err error) {
	scans, err := scanAll(ctx, folder, s.Names(), nil, opts)
	if err != nil {
		return nil, err
	}
	how := "hashed"
	for i, file := range s.Files {
		switch found := scans[i]; {
		case found.err != nil:
			findings.Add(Failed, "source "+s.Name, "%s: %s", file.Name, describe(found.err))
		case found.sha256 != file.SHA256 || found.size != file.Size:
			findings.Add(Failed, "source "+s.Name, "%s in %s: its sha256 %s", file.Name, folder.Name(), differs(found.sha256, file.SHA256))
		case found.listed:
			how = "by the Hub's digests where it lists them"
		}
	}
	if len(findings) == 0 {
		findings.Add(Checked, "source "+s.Name, "%s as pinned (%s)", Count(len(s.Files), "file"), how)
	}
	return findings, nil
}

// scanAll hashes files side by side, the largest first. A file's own failure is in its scan.
func scanAll(ctx context.Context, folder tensor.Folder, names []string, outputs map[string]Output, opts VerifyOptions) ([]scan, error) {
	scans, files := make([]scan, len(names)), make([]tensor.File, len(names))
	var order []int
	var total int64
	err := parallel.For(ctx, len(names), func(i int) error {
		files[i], scans[i].err = folder.Open(names[i])
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		if scans[i].err != nil {
			continue
		}
		if opts.Listed != nil && opts.Listed(name) != "" {
			scans[i] = scan{size: files[i].Size(), sha256: opts.Listed(name), listed: true}
			continue
		}
		order, total = append(order, i), total+files[i].Size()
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(files[b].Size(), files[a].Size()) })
	progress := func(int64) {}
	if opts.Progress != nil {
		progress = opts.Progress(total)
	}
	return scans, parallel.For(ctx, len(order), func(job int) error {
		i := order[job]
		// Pairing is slower and cheaper: it pays if the file's share of the cores is under one and a half.
		paired := digest.Paired && 2*int64(runtime.GOMAXPROCS(0))*files[i].Size() < 3*total
		scans[i] = scanFile(ctx, files[i], outputs[names[i]].Tensors, paired, progress)
		return ctx.Err()
	})
}

// checkSums requires a build's SHA256SUMS to be as the build wrote it. Lines may be added.
func (r *Receipts) checkSums(findings *Findings, m Stored) {
	if !r.has(SumsName) {
		findings.Add(Claimed, SumsName, "missing: the manifest alone vouches for the files")
	}
	if r.sums == nil {
		return
	}
	lines := map[string]sum{}
	for _, s := range r.sums {
		lines[s.name] = s
	}
	for _, output := range append(slices.Clone(m.Outputs), Output{File: File{Name: FileName}}) {
		if s, ok := lines[output.Name]; !ok {
			findings.Add(Failed, SumsName, "it has no line for %s", output.Name)
		} else if s.text+"\n" != string(EncodeSums([]File{{Name: s.name, SHA256: s.sha256}})) {
			findings.Add(Failed, SumsName, "line %d is not as the build wrote it", s.line)
		}
	}
}

func (r *Receipts) checkStatement(findings *Findings, m Stored) {
	if !r.has(StatementName) {
		return
	}
	stored, err := r.read(StatementName)
	want, wantErr := m.Statement()
	if err == nil {
		stored, err = plainText(stored)
	}
	switch err = cmp.Or(err, wantErr); {
	case err != nil:
		findings.Add(Failed, StatementName, "%v", err)
	case !bytes.Equal(stored, want):
		findings.Add(Failed, StatementName, "line %d is not what the manifest says; after a new build, run `ingot report` or `ingot sign` again", firstDifferingLine(stored, want))
	default:
		findings.Add(Checked, StatementName, "says what the manifest says")
	}
}

// gitPaths are left out of signatures whether those say so or not, as by model_signing.
var gitPaths = []string{".git", ".gitattributes", ".github", ".gitignore"}

func (r *Receipts) checkSignature(findings *Findings, key *ecdsa.PublicKey) {
	s, name := r.signature, cmp.Or(r.signatureName, SignatureName)
	if s == nil {
		if key != nil && !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Subject == name }) {
			findings.Add(Failed, name, "a key was given, and the files are not signed")
		}
		return
	}
	signed := map[string]bool{name: true}
	for _, file := range s.Resources {
		signed[file.Name] = true
	}
	// A signature cannot excuse the files that the other receipts are about.
	needed, ignored := r.Listed(), slices.Concat(s.Serialization.IgnorePaths, gitPaths)
	for _, file := range r.names {
		if r.Covers(file) && (r.only != nil || !Within(file, ignored)) {
			needed = append(needed, file)
		}
	}
	slices.Sort(needed)
	for _, file := range slices.Compact(needed) {
		switch {
		case signed[file]:
		case name != SignatureName && strings.HasSuffix(file, Suffix):
			findings.Add(Claimed, file, "%s signs the file and not this manifest", name)
		default:
			findings.Add(Failed, file, "%s does not cover it: remove it, or sign again", name)
		}
	}
	switch {
	case key == nil && s.hint() == "":
		findings.Add(Claimed, name, "who signed: a certificate is checked by `model_signing verify`, a key by --key")
	case key == nil:
		findings.Add(Claimed, name, "signed by key %s: pass the signer's public key with --key to check that", Short(s.hint()))
	default:
		if err := s.checkSigner(key); err != nil {
			findings.Add(Failed, name, "%v", err)
		} else {
			findings.Add(Checked, name, "the given key signed the digests of %s", Count(len(s.Resources), "file"))
		}
	}
}

// Count words a number of things: "1 file", "2 files".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some joins the first few of many names.
func Some(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
