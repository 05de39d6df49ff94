package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/manifest"
)

// unsigned is what a folder's signature leaves out: itself, the pages that
// people edit, the timings, and what git and the Hub's clients add to a copy.
var unsigned = []string{
	".cache", ".git", ".gitattributes", ".github", ".gitignore",
	manifest.CardName, manifest.PageName, manifest.SignatureName, manifest.TimingsName,
}

// Signed tells what Sign did.
type Signed struct {
	Signature string   `json:"signature"`
	Key       string   `json:"key"`
	Files     []string `json:"files"`
}

// Sign verifies a folder and signs the digests that it found.
// A build's folder also gets its in-toto statement.
func Sign(ctx context.Context, path, keyPath string, progress Progress) (*Signed, error) {
	pem, err := os.ReadFile(keyPath)
	if err != nil {
		return nil, err
	}
	key, err := manifest.ParsePrivateKey(pem)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyPath, err)
	}
	folder, err := openLocal(path)
	if err != nil {
		return nil, err
	}
	if folder.file != "" {
		return nil, fmt.Errorf("%s is a file: sign the folder that holds it and its receipts", path)
	}
	if resolved, err := resolve(keyPath); err == nil && folder.holds(resolved) {
		return nil, fmt.Errorf("the private key %s lies in the folder that is to be shared: move it out", keyPath)
	}
	folder.deep = true
	files, ignored, err := filesToSign(ctx, folder, manifest.VerifyOptions{Progress: progress.hashing})
	if err != nil {
		return nil, fmt.Errorf("not signed: %w", err)
	}
	signature, err := manifest.Sign(key, filepath.Base(folder.roots[0]), files, ignored)
	if err != nil {
		return nil, err
	}
	signed := &Signed{Signature: filepath.Join(path, manifest.SignatureName)}
	for _, file := range files {
		signed.Files = append(signed.Files, file.Name)
	}
	if signed.Key, err = manifest.KeyHint(&key.PublicKey); err != nil {
		return nil, err
	}
	return signed, atomicfile.WriteFile(signed.Signature, signature)
}

func filesToSign(ctx context.Context, folder *localFolder, opts manifest.VerifyOptions) (files []manifest.File, ignored []string, err error) {
	receipts, err := manifest.Find(folder, "")
	if err != nil {
		return nil, nil, err
	}
	receipts.DropAttestations()
	findings, files, err := receipts.Verify(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	if err := findings.Err(); err != nil {
		return nil, nil, err
	}
	if len(receipts.Manifests) > 0 && receipts.Manifests[0].File == manifest.FileName {
		statement, err := receipts.Manifests[0].Statement()
		if err == nil {
			err = atomicfile.WriteFile(filepath.Join(folder.dir, manifest.StatementName), statement)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	hashed := map[string]bool{}
	for _, file := range files {
		hashed[file.Name] = true
	}
	// A page that SHA256SUMS lists is no longer free to change.
	ignored = slices.DeleteFunc(slices.Clone(unsigned), func(name string) bool { return hashed[name] })
	names, err := folder.List()
	if err != nil {
		return nil, nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return hashed[name] || manifest.Within(name, ignored) })
	others, err := manifest.HashFiles(ctx, folder, names, opts)
	return append(files, others...), ignored, err
}
