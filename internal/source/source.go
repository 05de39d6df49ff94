// Package source opens what users name as an input: a folder, a file, a Hub
// repository or a built-in model. Opening reads no weights.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/tensor"
)

// A Source is a tensor.Folder that knows where it came from and which of its files were used.
type Source struct {
	// Ref is pinned: on the Hub its Revision is a commit and its Match a whole name.
	Ref Ref
	// File is the one file that was named, or "" for a whole folder. Its
	// neighbours, such as the other parts of a split GGUF, open too.
	File    string
	License License

	folder   tensor.Folder
	snapshot *hub.Snapshot

	mu   sync.Mutex
	used map[string]tensor.File
}

// Open resolves spec, whose forms Parse lists. A relative path starts at base.
// ctx also governs later reads of remote files.
func Open(ctx context.Context, spec, base string) (*Source, error) {
	ref, err := Parse(spec)
	if err != nil {
		return nil, err
	}
	location := ref.Path
	if location != "" && !filepath.IsAbs(location) {
		location = filepath.Join(base, location)
	}
	return open(ctx, ref, location)
}

// OpenCopy opens the folder or file at location as the source that ref names.
func OpenCopy(ctx context.Context, ref Ref, location string) (*Source, error) {
	s, err := open(ctx, ref, location)
	if err == nil && s.File == "" {
		s.File = ref.Match
	}
	return s, err
}

func open(ctx context.Context, ref Ref, location string) (s *Source, err error) {
	s = &Source{Ref: ref, used: map[string]tensor.File{}}
	switch {
	case location != "":
		err = s.openLocal(location)
	case ref.IsHub():
		err = s.openHub(ctx)
	default:
		s.folder, err = openBuiltin(ref)
	}
	if err != nil {
		return nil, err
	}
	if err := s.readLicense(); err != nil {
		return nil, errors.Join(fmt.Errorf("reading the licence of %s: %w", s.Name(), err), s.Close())
	}
	return s, nil
}

func (s *Source) openLocal(location string) error {
	info, err := os.Stat(location)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return notFound(location + ": no such file or folder (a Hub repository is written hf:owner/repo)")
	case err != nil:
		return err
	case info.Mode().IsRegular():
		location, s.File = filepath.Dir(location), filepath.Base(location)
	case !info.IsDir():
		return fmt.Errorf("%s is a pipe or a device, which cannot be read twice: save it to a file first", location)
	}
	s.folder = tensor.NewDir(location)
	return nil
}

// A notFound is fs.ErrNotExist in better words.
type notFound string

func (e notFound) Error() string { return string(e) }
func (notFound) Unwrap() error   { return fs.ErrNotExist }

func (s *Source) openHub(ctx context.Context) error {
	client, err := hub.New()
	if err != nil {
		return err
	}
	if s.snapshot, err = client.Snapshot(ctx, s.Ref.Repo, s.Ref.Revision); err != nil {
		return err
	}
	s.folder, s.Ref.Revision = s.snapshot, s.snapshot.Commit
	if s.Ref.Match != "" {
		s.File, err = pick(s.snapshot, s.Ref.Match)
		s.Ref.Match = s.File
	}
	return err
}

// Name is the source as the user knows it, for messages.
func (s *Source) Name() string { return s.folder.Name() }

// List returns the names of the folder's files.
func (s *Source) List() ([]string, error) { return s.folder.List() }

// Open opens a file and counts it as used. One name always gives the same File.
func (s *Source) Open(name string) (tensor.File, error) {
	file, err := s.folder.Open(name)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.used[name] = file
	}
	return file, err
}

// Used returns the sorted names of the files opened so far.
func (s *Source) Used() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.used))
}

// NameOf is the inverse of Open: it finds the name of a file, such as a tensor.Span's.
func (s *Source) NameOf(file tensor.File) (name string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, used := range s.used {
		if used == file {
			return name, true
		}
	}
	return "", false
}

// Digest returns a file's SHA-256 if the Hub lists it, as it does for large files, and "" otherwise.
func (s *Source) Digest(name string) string {
	if s.snapshot == nil {
		return ""
	}
	entry, _ := s.snapshot.Entry(name)
	return entry.SHA256
}

// Path returns where a whole file lies on disk, or "" if it is built in or not downloaded.
func (s *Source) Path(name string) string {
	switch folder := s.folder.(type) {
	case *hub.Snapshot:
		return folder.Path(name)
	case *tensor.Dir:
		return filepath.Join(folder.Name(), name)
	}
	return ""
}

// Missing is the number of bytes that Fetch would download for these files.
func (s *Source) Missing(names []string) (bytes int64) {
	for _, name := range names {
		if s.snapshot != nil && s.snapshot.Path(name) == "" {
			entry, _ := s.snapshot.Entry(name)
			bytes += entry.Size
		}
	}
	return bytes
}

// DownloadFolder is where Fetch puts files, finished or not; "" for a local source.
func (s *Source) DownloadFolder() string {
	if s.snapshot == nil {
		return ""
	}
	return s.snapshot.BlobFolder()
}

// Fetch downloads files into the Hub's cache, in parallel and checked against
// the Hub's digests; Files that are already open then read from there. Call it
// before reading most of a file, which would otherwise come by unchecked
// ranges. progress, if not nil, gets each piece's size from several goroutines.
// For a local source it does nothing.
func (s *Source) Fetch(ctx context.Context, names []string, progress func(bytes int64)) error {
	if s.snapshot == nil {
		return nil
	}
	if progress == nil {
		progress = func(int64) {}
	}
	return s.snapshot.Fetch(ctx, names, progress)
}

// Close closes all files.
func (s *Source) Close() error {
	if closer, ok := s.folder.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// pick finds the file that match names. Of a split GGUF it takes the first part.
func pick(folder tensor.Folder, match string) (string, error) {
	names, err := folder.List()
	if err != nil || slices.Contains(names, match) {
		return match, err
	}
	found := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.Contains(strings.ToLower(name), strings.ToLower(match))
	})
	if main := slices.DeleteFunc(slices.Clone(found), func(name string) bool { return isSideFile(name, found) }); len(main) > 0 {
		found = main
	}
	switch len(found) {
	case 0:
		return "", notFound(fmt.Sprintf("%s has no file with %q in its name; it has %s", folder.Name(), match, some(names)))
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%s has %d files with %q in their names (%s): give more of the name", folder.Name(), len(found), match, some(found))
}

// isSideFile reports whether a file is a later part of a split GGUF, or another file's manifest.
func isSideFile(name string, names []string) bool {
	later, _ := path.Match("*-?????-of-?????.gguf", path.Base(name))
	owner, receipt := strings.CutSuffix(name, ".manifest.json")
	return later && !strings.Contains(name, "-00001-of-") || receipt && slices.Contains(names, owner)
}

func some(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
