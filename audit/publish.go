package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// PublishOptions say where a folder goes.
type PublishOptions struct {
	// Repository is "hf:owner/name" or "owner/name".
	Repository string
	Message    string
	// Public applies to a repository that does not exist yet.
	Public bool
	// WithPrompts allows files that quote prompts other than the built-in ones.
	WithPrompts bool
	// DryRun verifies and lists, and makes no request.
	DryRun   bool
	Progress Progress
}

// Published tells what Publish did, or would do.
type Published struct {
	URL   string          `json:"url"`
	Files []manifest.File `json:"files"`
	// Left names the folder's files that no receipt lists, which stay here.
	Left []string `json:"left,omitempty"`
	hub.Committed
}

// optional files are published if they are there, though no receipt need list them.
var optional = []string{manifest.CardName, manifest.PageName, manifest.SignatureName, manifest.StatementName}

// Publish verifies a folder, and uploads its receipts, the files that they list
// and its pages in one commit. Nothing else in the folder leaves this machine.
func Publish(ctx context.Context, path string, opts PublishOptions) (*Published, error) {
	repo, err := hub.ParseRepo(strings.TrimPrefix(opts.Repository, "hf:"))
	if err != nil || !strings.Contains(repo.ID, "/") {
		return nil, fmt.Errorf("%q is not a repository to publish to: write hf:owner/name", opts.Repository)
	}
	client, err := hub.New()
	if err != nil {
		return nil, err
	}
	folder, err := openLocal(path)
	if err != nil {
		return nil, err
	}
	published := &Published{URL: client.URL(repo)}
	if err := published.choose(ctx, folder, opts); err != nil {
		return nil, fmt.Errorf("nothing was uploaded: %w", err)
	}
	if opts.DryRun {
		return published, nil
	}
	// An earlier signature or statement would be false of the new files.
	commit := hub.Commit{Repo: repo, Summary: opts.Message, Public: opts.Public, Obsolete: []string{manifest.SignatureName, manifest.StatementName}}
	var total int64
	for _, file := range published.Files {
		opened, err := folder.Open(file.Name)
		if err != nil {
			return nil, err
		}
		commit.Files, total = append(commit.Files, hub.Upload{Name: file.Name, SHA256: file.SHA256, File: opened}), total+file.Size
	}
	commit.Progress = opts.Progress.start("uploading", total)
	published.Committed, err = client.Push(ctx, commit)
	return published, err
}

// quotedPrompts finds a corpus that was generated from prompts that may be private, as a Hub dataset's may.
func quotedPrompts(m *manifest.Manifest) (file, source string) {
	for _, output := range m.Outputs {
		stage, _ := m.Stage(output.Stage)
		if stage.Kind != "corpus" && !strings.HasSuffix(output.Name, ".jsonl") {
			continue
		}
		for _, input := range stage.Inputs {
			if strings.HasPrefix(input.Param, "prompts") && !strings.HasPrefix(input.Source, "builtin:") {
				return output.Name, cmp.Or(input.Source, "stage "+input.Stage)
			}
		}
	}
	return "", ""
}

// checkPages refuses a card or a page that was written for an earlier build.
func checkPages(folder *localFolder, manifests []manifest.Stored) error {
	for _, name := range []string{manifest.CardName, manifest.PageName} {
		// A page that cannot be read is absent, or fails when it is hashed.
		page, _ := tensor.ReadFile(folder, name)
		_, seal, stamped := strings.Cut(string(page), manifest.PageStamp)
		if stamped && !slices.ContainsFunc(manifests, func(m manifest.Stored) bool { return strings.HasPrefix(seal, manifest.Short(m.Seal)) }) {
			return fmt.Errorf("%s describes an earlier build: run `ingot report` again, or correct it and delete its line %q", name, manifest.PageStamp+"...")
		}
	}
	return nil
}

func (p *Published) choose(ctx context.Context, folder *localFolder, opts PublishOptions) error {
	if folder.file != "" {
		return fmt.Errorf("%s is a file: publish the folder that holds it and its receipts", folder.file)
	}
	receipts, err := manifest.Find(folder, "")
	if err != nil {
		return err
	}
	for _, m := range receipts.Manifests {
		if file, prompts := quotedPrompts(m.Manifest); file != "" && !opts.WithPrompts {
			return fmt.Errorf("%s quotes the prompts of %s, and the receipts list it: pass --with-prompts if others may read them, or build from other prompts", file, prompts)
		}
	}
	if err := checkPages(folder, receipts.Manifests); err != nil {
		return err
	}
	hashing := manifest.VerifyOptions{Progress: opts.Progress.hashing}
	findings, files, err := receipts.Verify(ctx, hashing)
	if err = cmp.Or(err, findings.Err()); err != nil {
		return err
	}
	names, err := folder.List()
	if err != nil {
		return err
	}
	wanted := append(receipts.Listed(), optional...)
	for _, file := range files {
		if !slices.Contains(wanted, file.Name) {
			return fmt.Errorf("%s covers %s, which no other receipt lists: add its line to %s if it is to be public, or else remove it; then sign again",
				manifest.SignatureName, file.Name, manifest.SumsName)
		}
	}
	var unhashed []string
	for _, name := range names {
		if !slices.Contains(wanted, name) {
			p.Left = append(p.Left, name)
		} else if !slices.ContainsFunc(files, func(file manifest.File) bool { return file.Name == name }) {
			unhashed = append(unhashed, name)
		}
	}
	others, err := manifest.HashFiles(ctx, folder, unhashed, hashing)
	p.Files = slices.SortedFunc(slices.Values(append(files, others...)), func(a, b manifest.File) int { return strings.Compare(a.Name, b.Name) })
	return err
}
