package manifest

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/internal/digest"
)

// SHA256 is what a recipe's expected digest is compared with: the digest of the
// source's only file, or else of its files listed as in SHA256SUMS.
func (s Source) SHA256() string { return FilesDigest(s.Files) }

// FilesDigest is the digest of the only file, or else of the files' listing.
func FilesDigest(files []File) string {
	if len(files) == 1 {
		return files[0].SHA256
	}
	return digest.Bytes(EncodeSums(files))
}

// Key covers the source's content and the lineage that outputs repeat. It leaves
// out the name, so that a folder can move.
func (s Source) Key() string {
	return digest.Bytes(fmt.Appendf(nil, "%q", []string{s.Repository, s.Commit, s.License, s.LicenseName, s.LicenseLink, s.SHA256()}))
}

// ComputeKey returns what a stage's Key must be. What the inputs are called is
// not part of it.
func (a Action) ComputeKey() (string, error) {
	a.Inputs = slices.Clone(a.Inputs)
	for i := range a.Inputs {
		a.Inputs[i].Stage, a.Inputs[i].Source = "", ""
	}
	data, err := json.Marshal(a)
	return digest.Bytes(data), err
}

// Result is the digest by which later stages know the stage that made outputs.
func (s Stage) Result(outputs []Output) string {
	if !s.Pinned() {
		return s.Key
	}
	var digests []byte
	for _, output := range outputs {
		digests = append(digests, output.SHA256...)
	}
	return digest.Bytes(digests)
}
