package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// The pages that people read and edit, which no receipt covers.
const (
	CardName = "README.md"
	PageName = "report.html"
)

// PageStamp starts the last line of those pages. The short seal of their manifest follows it.
const PageStamp = "<!-- ingot report of "

// signatureSuffix follows a lone file's name in the name of its signature.
const signatureSuffix = ".sig"

// Receipts are the manifests, sums and signature that lie with a set of files.
type Receipts struct {
	// Manifests holds the folder's manifest first, then those of one-stage commands.
	Manifests []Stored

	folder tensor.Folder
	names  []string
	// only holds the files that were asked about, and is nil for the whole folder.
	only []string

	sums          []sum
	signature     *signature
	signatureName string
	// findings tells of receipts that are damaged in themselves.
	findings Findings
}

// Stored is a manifest with the name of its file.
type Stored struct {
	*Manifest
	File string
}

// Find reads the receipts of a folder. file, if not empty, narrows them to one
// manifest, or to one output. Damaged receipts are no error: Verify reports them.
func Find(folder tensor.Folder, file string) (*Receipts, error) {
	names, err := folder.List()
	if err != nil {
		return nil, err
	}
	r := &Receipts{folder: folder, names: names}
	if file != "" && file != FileName && file != SumsName && file != SignatureName {
		if !r.readFor(file) {
			return nil, fmt.Errorf("no receipt in %s names %s: trace it with `ingot audit FILE --source SRC`", folder.Name(), file)
		}
		return r, nil
	}
	r.readFolder()
	for _, name := range r.sideManifests() {
		r.readManifest(name)
	}
	if len(r.claims())+len(r.Manifests)+len(r.findings) == 0 {
		return nil, fmt.Errorf("%s has no %s, *%s, %s or %s", folder.Name(), FileName, Suffix, SumsName, SignatureName)
	}
	return r, nil
}

func (r *Receipts) sideManifests() []string {
	return slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return !strings.HasSuffix(name, Suffix) || strings.Contains(name, "/") })
}

// readFor reads the nearest receipts that name a file, or that the file is.
func (r *Receipts) readFor(file string) (found bool) {
	empty := *r
	if strings.HasSuffix(file, Suffix) {
		r.readWithSignature(file, strings.TrimSuffix(file, Suffix))
		return true
	}
	if r.has(file + Suffix) {
		if r.readWithSignature(file+Suffix, file); r.Err() == nil && !slices.Contains(r.files(), file) {
			r.findings.Add(Failed, file, "%s is about %s: a file that was renamed needs its name back", file+Suffix, Some(r.files()))
		}
		return true
	}
	if r.readSignature(file + signatureSuffix); r.has(r.signatureName) {
		r.only = []string{file}
		return true
	}
	if r.readFolder(); slices.Contains(r.files(), file) || r.Err() != nil {
		r.only = []string{file, FileName}
		return true
	}
	for _, name := range r.sideManifests() {
		*r = empty
		if r.readWithSignature(name, strings.TrimSuffix(name, Suffix)); slices.Contains(r.files(), file) {
			return true
		}
	}
	if *r = empty; strings.HasSuffix(file, ".json") {
		r.readWithSignature(file, file)
	}
	return len(r.Manifests)+len(r.findings) > 0
}

// readWithSignature reads one manifest, and the signature of its main file or else of the folder.
func (r *Receipts) readWithSignature(manifest, main string) {
	r.readManifest(manifest)
	r.only = append(r.files(), manifest)
	if r.readSignature(main + signatureSuffix); !r.has(r.signatureName) {
		r.readSignature(SignatureName)
	}
}

func (r *Receipts) has(name string) bool {
	_, found := slices.BinarySearch(r.names, name)
	return found
}

// Covers reports whether a file is among those that were asked about.
func (r *Receipts) Covers(name string) bool { return r.only == nil || slices.Contains(r.only, name) }

// Err describes the first receipt that is damaged in itself.
func (r *Receipts) Err() error { return r.findings.Err() }

func (r *Receipts) readFolder() {
	r.parse(SumsName, func(data []byte) (err error) {
		r.sums, err = parseSums(data)
		return err
	})
	if !r.foreignManifest() {
		r.readManifest(FileName)
	}
	r.readSignature(SignatureName)
}

// foreignManifest spots another program's manifest.json: valid JSON with none of our marks.
func (r *Receipts) foreignManifest() bool {
	data, err := r.read(FileName)
	return err == nil && !bytes.Contains(data, []byte(`"ingot"`)) && !bytes.Contains(data, []byte(`"seal"`)) && json.Valid(data)
}

func (r *Receipts) read(name string) ([]byte, error) {
	if file, err := r.folder.Open(name); err == nil && file.Size() > MaxBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", MaxBytes)
	}
	return tensor.ReadFile(r.folder, name)
}

// parse hands a receipt's bytes to parser, if the folder has that receipt.
func (r *Receipts) parse(name string, parser func(data []byte) error) {
	if !r.has(name) {
		return
	}
	data, err := r.read(name)
	if err == nil {
		err = parser(data)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && name != r.signatureName {
		err = fmt.Errorf("line %d: %w", lineAt(data, int(syntax.Offset)-1), err)
	}
	if err != nil {
		r.findings.Add(Failed, name, "%v", err)
	}
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:max(0, min(offset, len(data)))], []byte("\n"))
}

func firstDifferingLine(a, b []byte) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return lineAt(a, same)
}

func (r *Receipts) readManifest(name string) {
	r.parse(name, func(data []byte) error {
		text, err := plainText(data)
		if err != nil {
			return err
		}
		m, err := Read(bytes.NewReader(text))
		if err != nil {
			return err
		}
		r.Manifests = append(r.Manifests, Stored{m, name})
		if text = bytes.TrimLeft(text, "\n"); m.Sealed(text) {
			return nil
		}
		again := *m
		if original, err := again.Encode(); err == nil && again.Seal == m.Seal {
			return fmt.Errorf("it was reformatted, from line %d on, and its seal covers its bytes: get the original file", firstDifferingLine(text, original))
		}
		return errors.New("it was changed after it was written: its seal does not fit")
	})
}

func (r *Receipts) readSignature(name string) {
	r.signatureName = name
	r.parse(name, func(data []byte) error {
		s, err := parseSignature(data)
		if err != nil {
			return err
		}
		for i, file := range s.Resources {
			// The signature of a lone file calls it ".".
			if file.Name == "." && name != SignatureName {
				s.Resources[i].Name = strings.TrimSuffix(name, signatureSuffix)
			} else if err := CheckName(file.Name); err != nil {
				return err
			}
		}
		r.signature = s
		return nil
	})
}

// DropAttestations forgets the signature and the statement, for a caller that is about to replace them.
func (r *Receipts) DropAttestations() {
	r.signature = nil
	r.names = slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return name == StatementName })
	r.findings = slices.DeleteFunc(r.findings, func(f Finding) bool { return f.Subject == r.signatureName })
}

// A claim is what one receipt says of one file.
type claim struct {
	name, sha256 string
	// by names the receipt.
	by string
}

func (r *Receipts) claims() (claims []claim) {
	for _, m := range r.Manifests {
		for _, output := range m.Outputs {
			claims = append(claims, claim{m.PathOf(output.Name), output.SHA256, m.File})
		}
	}
	for _, s := range r.sums {
		claims = append(claims, claim{s.name, s.sha256, fmt.Sprintf("%s line %d", SumsName, s.line)})
	}
	if r.signature != nil {
		for _, file := range r.signature.Resources {
			claims = append(claims, claim{file.Name, file.Digest, r.signatureName})
		}
	}
	return slices.DeleteFunc(claims, func(c claim) bool { return !r.Covers(c.name) })
}

// PathOf is the name of an output within the folder that holds the manifest.
func (s Stored) PathOf(output string) string { return path.Join(path.Dir(s.File), output) }

// files lists every file that a receipt gives a digest for, once.
func (r *Receipts) files() (names []string) {
	seen := map[string]bool{}
	for _, c := range r.claims() {
		if !seen[c.name] {
			names, seen[c.name] = append(names, c.name), true
		}
	}
	return names
}

// Listed returns the sorted names of the manifests, of SHA256SUMS, and of the files that those list.
func (r *Receipts) Listed() []string {
	unsigned := *r
	unsigned.signature = nil
	names := unsigned.files()
	for _, m := range r.Manifests {
		names = append(names, m.File)
	}
	if r.sums != nil {
		names = append(names, SumsName)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// describe words an error from opening or reading a file.
func describe(err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		return "the file is missing"
	}
	return err.Error()
}
