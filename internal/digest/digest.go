// Package digest computes the SHA-256 digests of receipts.
package digest

import (
	"encoding/hex"
	"hash"
	"io"

	"github.com/minio/sha256-simd"
)

// New starts a digest.
func New() hash.Hash { return sha256.New() }

// Hex finishes a digest in lower-case hexadecimal.
func Hex(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil)) }

// Bytes is the digest of data.
func Bytes(data []byte) string {
	h := New()
	h.Write(data)
	return Hex(h)
}

// Reader is the digest of all that r yields.
func Reader(r io.Reader) (string, error) {
	h := New()
	// Hiding WriteTo makes a file use the buffer, which is sized to stay in cache.
	_, err := io.CopyBuffer(h, struct{ io.Reader }{r}, make([]byte, 256<<10))
	return Hex(h), err
}
