package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/textfile"
)

// MaxBytes bounds a manifest. One for a 122B model with 256 experts a layer
// takes about 50 MB.
const MaxBytes = 1 << 30

// Encode seals the manifest and returns its file.
func (m *Manifest) Encode() ([]byte, error) {
	m.Seal = ""
	data, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return nil, err
	}
	data = append(data, '\n')
	m.Seal = digest.Bytes(data)
	return append(bytes.TrimSuffix(data, sealLine("")), sealLine(m.Seal)...), nil
}

func sealLine(seal string) []byte { return fmt.Appendf(nil, "\"seal\": %q\n}\n", seal) }

// Sealed reports whether data, the file that m was read from, is as Encode left
// it. That shows damage; only a signature shows forgery.
func (m *Manifest) Sealed(data []byte) bool {
	body, found := bytes.CutSuffix(data, sealLine(m.Seal))
	h := digest.New()
	h.Write(body)
	h.Write(sealLine(""))
	return found && digest.Hex(h) == m.Seal
}

// Read parses a manifest of any format version up to FormatVersion. It refuses
// one that names a file outside its folder.
func Read(r io.Reader) (*Manifest, error) {
	data, err := io.ReadAll(io.LimitReader(textfile.NewReader(r), MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the manifest: %w", err)
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("the manifest is larger than %d bytes", MaxBytes)
	}
	var m Manifest
	err = json.Unmarshal(data, &m)
	switch {
	case m.Version > FormatVersion:
		return nil, fmt.Errorf("the manifest has format version %d and this ingot reads up to %d: upgrade ingot", m.Version, FormatVersion)
	case err != nil:
		return nil, fmt.Errorf("not a valid manifest: %w", err)
	case m.Version < 1:
		return nil, errors.New("not an ingot manifest: it has no format version")
	}
	return &m, m.checkNames()
}

func (m *Manifest) checkNames() error {
	var files []File
	for _, source := range m.Sources {
		files = append(files, source.Files...)
	}
	for _, output := range m.Outputs {
		files = append(files, output.File)
	}
	for _, file := range files {
		if err := CheckName(file.Name); err != nil {
			return err
		}
	}
	return nil
}

// CheckName refuses a file name that leaves its folder on some system, or that
// a line of SHA256SUMS cannot hold.
func CheckName(name string) error {
	if name == "." || !fs.ValidPath(name) || !filepath.IsLocal(name) || strings.ContainsAny(name, "\\\r\n\x00") {
		return fmt.Errorf("%q is not a plain file name inside the folder", name)
	}
	return nil
}

// EncodeSums lists files as sha256sum does.
func EncodeSums(files []File) []byte {
	var data []byte
	for _, file := range files {
		data = fmt.Appendf(data, "%s  %s\n", file.SHA256, file.Name)
	}
	return data
}
