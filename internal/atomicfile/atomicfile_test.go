package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
)

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	fixture.Must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		fixture.Must(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestOnlyCommitReplaces(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(file *File, dir string) error
		want string
	}{
		"commit":  {func(f *File, _ string) error { defer f.Discard(); return f.Commit() }, "new"},
		"discard": {func(f *File, _ string) error { f.Discard(); return nil }, "old"},
		"killed":  {func(f *File, dir string) error { defer RemoveLeftovers(dir); return f.Close() }, "old"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "file")
			fixture.Must(t, WriteFile(path, []byte("old")))
			file, err := Create(path)
			fixture.Must(t, err)
			_, err = file.WriteString("new")
			fixture.Must(t, err)
			fixture.Must(t, c.end(file, dir))
			if diff := cmp.Diff(map[string]string{"file": c.want}, contents(t, dir)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestPrivateFileStaysPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	fixture.Must(t, os.WriteFile(path, nil, 0o600))
	before, err := os.Stat(path)
	fixture.Must(t, errors.Join(err, WriteFile(path, []byte("new"))))
	if after, err := os.Stat(path); err != nil || after.Mode() != before.Mode() {
		t.Errorf("mode %v became %v (%v)", before.Mode(), after.Mode(), err)
	}
}

func TestErrorNamesTheFinalFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "file")
	if err := WriteFile(path, nil); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error about %s", err, path)
	}
}
