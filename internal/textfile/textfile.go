// Package textfile turns the bytes of files that people save into text.
package textfile

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader yields r as UTF-8 without a byte order mark. It fails on bytes that
// are neither UTF-8 nor marked UTF-16.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(encoding.UTF8Validator))
}

// Decode is NewReader for a whole file.
func Decode(data []byte) ([]byte, error) { return io.ReadAll(NewReader(bytes.NewReader(data))) }
