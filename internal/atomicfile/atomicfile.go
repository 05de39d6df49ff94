// Package atomicfile writes files that appear whole or not at all.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// A File is written under a temporary name beside its final one.
type File struct {
	*os.File
	path      string
	committed bool
}

// Create starts the file that Commit will put at path. Defer Discard at once.
func Create(path string) (*File, error) {
	temporary := filepath.Join(filepath.Dir(path), ".ingot-"+rand.Text()+".tmp")
	file, err := os.OpenFile(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		// The user knows the final name only.
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	return &File{File: file, path: path}, nil
}

// Commit makes the file durable under its final name.
func (f *File) Commit() error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := Replace(f.Name(), f.path); err != nil {
		return err
	}
	f.committed = true
	return SyncDir(filepath.Dir(f.path))
}

// Replace renames a file to path. It takes the permissions of a file that was
// there, so that a private file stays private.
func Replace(from, path string) error {
	if old, err := os.Stat(path); err == nil && old.Mode().IsRegular() {
		_ = os.Chmod(from, old.Mode().Perm()) // some file systems have no permissions
	}
	return os.Rename(from, path)
}

// Discard removes a file that was not committed.
func (f *File) Discard() {
	if !f.committed {
		_ = f.Close()
		_ = os.Remove(f.Name())
	}
}

// WriteFile replaces the file at path with data.
func WriteFile(path string, data []byte) error {
	file, err := Create(path)
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := file.Write(data); err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: errors.Unwrap(err)}
	}
	return file.Commit()
}

// SyncDir makes the names in a folder durable. Windows has no such call.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	// Some network and user-space file systems cannot sync a folder.
	if err = dir.Sync(); errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}

// RemoveLeftovers removes the temporary files that killed programs left in dir.
// The caller must know that no other program is writing there.
func RemoveLeftovers(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if temporary, _ := filepath.Match(".ingot-*.tmp", entry.Name()); temporary {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
