package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ingot-build/ingot/internal/digest"
)

// An Identity changes whenever a file's content can have.
type Identity struct {
	Device, Inode uint64
	Size          int64
	// Modified and Changed are mtime and ctime in nanoseconds. No call sets ctime back.
	Modified, Changed int64
}

// A Descriptor is an open file on disk.
type Descriptor interface{ Fd() uintptr }

// Settled reports whether the clock has moved on since the file was written, so
// that a further write will give it another identity.
func (id Identity) Settled() bool {
	tick := 20 * time.Millisecond
	if id.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second // a file system that keeps whole seconds
	}
	return time.Since(time.Unix(0, id.Changed)) > tick
}

// IdentifyPath is Identify for a file that is not open.
func IdentifyPath(path string) (Identity, error) {
	file, err := os.Open(path)
	if err != nil {
		return Identity{}, err
	}
	defer func() { _ = file.Close() }()
	return Identify(file)
}

func (c *Cache) digestPath(id Identity) string {
	return filepath.Join(c.dir, digestsFolder, digest.Bytes(fmt.Append(nil, id))[:32])
}

// Digest returns the remembered SHA-256 of a file, or "".
func (c *Cache) Digest(id Identity) string {
	if c == nil {
		return ""
	}
	data, _ := os.ReadFile(c.digestPath(id))
	if !IsDigest(string(data)) {
		return ""
	}
	return string(data)
}

// Remember notes a file's SHA-256. If that fails, the file is hashed again next time.
func (c *Cache) Remember(id Identity, sha256 string) {
	if c != nil && c.Digest(id) != sha256 {
		_ = os.WriteFile(c.digestPath(id), []byte(sha256), 0o666)
	}
}
