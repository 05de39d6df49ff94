package hub

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ingot-build/ingot/internal/atomicfile"
)

func (s *Snapshot) cachePath(elements ...string) string {
	return filepath.Join(append([]string{s.client.cache, s.Repo.cacheName()}, elements...)...)
}

// BlobFolder is where downloads go.
func (s *Snapshot) BlobFolder() string { return s.cachePath("blobs") }

// Path returns where the cache holds a whole file, or "" if it does not.
func (s *Snapshot) Path(name string) string {
	entry, ok := s.entries[name]
	if !ok {
		return ""
	}
	for _, path := range []string{s.cachePath("snapshots", s.Commit, name), s.cachePath("blobs", entry.etag())} {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == entry.Size {
			return path
		}
	}
	return ""
}

func (s *Snapshot) cachedCommit(revision string) string {
	data, _ := os.ReadFile(s.cachePath("refs", revision))
	if commit := strings.TrimSpace(string(data)); IsCommit(commit) {
		return commit
	}
	return ""
}

// remember stores what only saves a later request, so a read-only cache is no error.
func (s *Snapshot) remember(path string, data []byte) {
	if os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = atomicfile.WriteFile(path, data)
	}
}

// A tree is a commit's listing as huggingface_hub stores it.
type tree struct {
	FormatVersion int              `json:"format_version"`
	Files         map[string]Entry `json:"files"`
}

const treeVersion = 1

func (s *Snapshot) rememberTree() {
	if data, err := json.Marshal(tree{treeVersion, s.entries}); err == nil {
		s.remember(s.cachePath("trees", s.Commit+".json"), data)
	}
}

func (s *Snapshot) cachedTree() map[string]Entry {
	var stored tree
	data, err := os.ReadFile(s.cachePath("trees", s.Commit+".json"))
	if err != nil || json.Unmarshal(data, &stored) != nil || stored.FormatVersion != treeVersion {
		return nil
	}
	for name, entry := range stored.Files {
		if !entry.valid() || !isInside(name) {
			return nil
		}
	}
	return stored.Files
}

// cachedFiles lists a commit from the files that another client left.
func (s *Snapshot) cachedFiles() (map[string]Entry, error) {
	entries, root := map[string]Entry{}, os.DirFS(s.cachePath("snapshots", s.Commit))
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if info, statErr := fs.Stat(root, name); statErr == nil && info.Mode().IsRegular() {
			entry := Entry{Size: info.Size()}
			if blob, _ := fs.ReadLink(root, name); sha256s.MatchString(filepath.Base(blob)) {
				entry.SHA256 = filepath.Base(blob)
			}
			entries[name] = entry
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrOffline
	}
	return entries, err
}

// link gives a blob its name in the commit's folder.
func (s *Snapshot) link(name, blob string) error {
	path := s.cachePath("snapshots", s.Commit, name)
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Where symbolic links are not allowed, the layout holds the file itself.
	if os.Symlink(target, path) == nil || os.Link(blob, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}
