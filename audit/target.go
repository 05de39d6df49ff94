// Package audit checks artifacts against their receipts and their sources, and
// signs and publishes those that pass.
package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// Progress starts showing a step of the given size, and returns what counts its
// bytes. That function is called from several goroutines.
type Progress func(step string, total int64) func(bytes int64)

func (p Progress) start(step string, total int64) func(int64) {
	if p == nil || total == 0 {
		return func(int64) {}
	}
	return p(step, total)
}

func (p Progress) hashing(total int64) func(int64) { return p.start("hashing", total) }

// A Target is a set of files with their receipts, on disk or on the Hub.
type Target struct {
	*manifest.Receipts
	// Dir is the folder on disk, or "".
	Dir string

	folder tensor.Folder
	// remote is nil for files on disk.
	remote *source.Source
}

// Open finds the receipts of a folder, a file, a manifest or "hf:owner/repo[@revision][:file]".
func Open(ctx context.Context, spec string) (*Target, error) {
	ref, err := source.Parse(spec)
	if err != nil {
		return nil, err
	}
	t, file := &Target{}, ""
	if ref.IsHub() {
		if t.remote, err = source.Open(ctx, spec, ""); err != nil {
			return nil, err
		}
		t.folder, file = t.remote, t.remote.File
	} else {
		local, err := openLocal(spec)
		if err != nil {
			return nil, err
		}
		t.folder, t.Dir, file = local, local.dir, local.file
	}
	if t.Receipts, err = manifest.Find(t.folder, file); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Close closes the target's files.
func (t *Target) Close() error {
	if t.remote == nil {
		return nil
	}
	return t.remote.Close()
}

// Manifest returns the target's one manifest, if it is undamaged and agrees with itself.
func (t *Target) Manifest() (manifest.Stored, error) {
	if err := t.Err(); err != nil {
		return manifest.Stored{}, err
	}
	if len(t.Manifests) == 0 {
		return manifest.Stored{}, fmt.Errorf("%s has no ingot manifest", t.folder.Name())
	}
	m := t.Manifests[0]
	if len(t.Manifests) > 1 && m.File != manifest.FileName {
		return m, fmt.Errorf("%s has %d manifests: name one, such as %s", t.folder.Name(), len(t.Manifests), m.File)
	}
	return m, m.CheckChain().Err()
}

// A localFolder is a folder that a stranger may have filled. It opens plain
// files only, and follows no link that leads out. It keeps no file open, so a
// receipt may list any number.
type localFolder struct {
	dir string
	// file is the one that the user named, if any. It may be a link to anywhere.
	file string
	// roots are where links may lead.
	roots []string
	// deep says whether List goes into subfolders, which only signatures need.
	deep bool

	resolved sync.Map
}

func openLocal(path string) (*localFolder, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A split model goes by a name that only its manifest has.
		info, err = os.Stat(path + manifest.Suffix)
		if err == nil {
			path += manifest.Suffix
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: no such file or folder (a Hub repository is written hf:owner/repo)", path)
	} else if err != nil {
		return nil, err
	}
	f := &localFolder{dir: path}
	if !info.IsDir() {
		f.dir, f.file = filepath.Dir(path), filepath.Base(path)
	}
	root, err := resolve(f.dir)
	if err != nil {
		return nil, err
	}
	f.roots = []string{root}
	// In the Hub's cache, a commit's files are links to the repository's blobs.
	if snapshots := filepath.Dir(root); filepath.Base(snapshots) == "snapshots" && hub.IsCommit(filepath.Base(root)) {
		f.roots = append(f.roots, filepath.Join(filepath.Dir(snapshots), "blobs"))
	}
	_, err = os.Lstat(filepath.Join(f.dir, manifest.SignatureName))
	f.deep = err == nil
	return f, nil
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// holds reports whether a resolved path lies in the folder.
func (f *localFolder) holds(path string) bool {
	return slices.ContainsFunc(f.roots, func(root string) bool {
		inside, err := filepath.Rel(root, path)
		return err == nil && filepath.IsLocal(inside)
	})
}

func (f *localFolder) Name() string { return f.dir }

func (f *localFolder) List() (names []string, err error) {
	err = fs.WalkDir(os.DirFS(f.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case !entry.IsDir():
			names = append(names, name)
		case !f.deep || name == ".git":
			return fs.SkipDir
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

func (f *localFolder) Open(name string) (tensor.File, error) {
	shown := filepath.Join(f.dir, name)
	path, info, err := f.follow(shown)
	if err != nil {
		return nil, err
	}
	if name != f.file && !f.holds(path) {
		return nil, fmt.Errorf("%s is a link that leads out of the folder, and is not followed: put the file itself there", shown)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", shown)
	}
	return localFile{shown, path, info.Size()}, nil
}

// follow is resolve, with each subfolder resolved once.
func (f *localFolder) follow(path string) (_ string, info fs.FileInfo, err error) {
	dir, known := f.resolved.Load(filepath.Dir(path))
	if !known {
		if dir, err = resolve(filepath.Dir(path)); err != nil {
			return "", nil, err
		}
		f.resolved.Store(filepath.Dir(path), dir)
	}
	path = filepath.Join(dir.(string), filepath.Base(path))
	if info, err = os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		if path, err = resolve(path); err == nil {
			info, err = os.Lstat(path)
		}
	}
	return path, info, err
}

type localFile struct {
	name, path string
	size       int64
}

func (f localFile) Name() string { return f.name }
func (f localFile) Size() int64  { return f.size }

func (f localFile) ReadAt(p []byte, offset int64) (int, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	return file.ReadAt(p, offset)
}
