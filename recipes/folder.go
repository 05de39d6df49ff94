package recipes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
	"github.com/ingot-build/ingot/tensor"
)

const (
	// stagingName is the folder, inside the output folder, where finished files
	// wait for the rest of their build.
	stagingName = ".ingot-partial"
	lockName    = "lock"
	readySuffix = ".ready"
)

// An outputFolder collects a build's files and puts them in place together.
type outputFolder struct {
	// dir is "" if nothing is kept; staging is then a temporary folder, made on demand.
	dir, staging string
	receipt      string
	lock         *flock.Flock
	cache        *cache.Cache

	// staged lists the files that commit must move, in order.
	staged []manifest.File
	// paths says where each finished file lies now.
	paths   map[string]string
	folders []*tensor.Dir
}

func openOutputFolder(options Options, c *cache.Cache) (*outputFolder, error) {
	f := &outputFolder{dir: options.Dir, receipt: options.Receipt, cache: c, paths: map[string]string{}}
	if f.dir == "" {
		return f, nil
	}
	f.staging = filepath.Join(f.dir, stagingName)
	if f.receipt != "" {
		f.staging += "-" + digest.Bytes([]byte(f.receipt))[:12]
		if _, err := os.Stat(f.dir); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("the folder %s does not exist: create it first", f.dir)
		}
	}
	if err := os.MkdirAll(f.staging, 0o777); err != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", f.dir, errors.Unwrap(err))
	}
	f.lock = flock.New(filepath.Join(f.staging, lockName), flock.SetPermissions(0o666))
	// A file system without locks, as some clusters have, is no reason to stop.
	if locked, err := f.lock.TryLock(); err == nil && !locked {
		return nil, fmt.Errorf("another build is writing to %s: wait for it, or choose another output", f.dir)
	}
	atomicfile.RemoveLeftovers(f.staging)
	return f, nil
}

// close removes the staging folder, unless it holds finished work for a rerun.
func (f *outputFolder) close(succeeded bool) {
	f.closeFiles()
	if f.staging == "" {
		return
	}
	entries, _ := os.ReadDir(f.staging)
	worthKeeping := false
	for _, entry := range entries {
		worthKeeping = worthKeeping || entry.IsDir() || f.cache != nil && strings.HasSuffix(entry.Name(), readySuffix)
	}
	remove := succeeded || f.dir == "" || !worthKeeping
	if remove {
		_ = os.RemoveAll(f.staging)
	}
	if f.lock != nil {
		_ = f.lock.Unlock()
	}
	if remove {
		// Windows removes the lock file only once it is closed.
		_ = os.Remove(filepath.Join(f.staging, lockName))
		_ = os.Remove(f.staging)
	}
}

func (f *outputFolder) closeFiles() {
	for _, folder := range f.folders {
		_ = folder.Close()
	}
}

func (f *outputFolder) finalPath(name string) string {
	return filepath.Join(f.dir, filepath.FromSlash(name))
}

// stagingPath never resembles the final name, so no tool takes the file for an output.
func (f *outputFolder) stagingPath(name string) (path string, err error) {
	if f.staging == "" {
		f.staging, err = os.MkdirTemp("", "ingot-")
	}
	return filepath.Join(f.staging, digest.Bytes([]byte(name))[:24]+readySuffix), err
}

// places returns the absolute paths that a finished file has now and will have.
func (f *outputFolder) places(name string) (places []string) {
	if f.dir == "" {
		return nil
	}
	for _, path := range []string{f.paths[name], f.finalPath(name)} {
		if absolute, err := filepath.Abs(path); err == nil {
			places = append(places, absolute)
		}
	}
	return places
}

func (f *outputFolder) create(name string) (*atomicfile.File, error) {
	path, err := f.stagingPath(name)
	if err != nil {
		return nil, err
	}
	// What an earlier attempt left is of no use, and takes room.
	_ = os.Remove(path)
	file, err := atomicfile.Create(path)
	return file, writeError(f.finalPath(name), err)
}

// keep stages a file that create started.
func (f *outputFolder) keep(file *atomicfile.File, receipt manifest.File) error {
	if err := file.Commit(); err != nil {
		return writeError(f.finalPath(receipt.Name), err)
	}
	path, err := f.stagingPath(receipt.Name)
	f.stage(receipt, path)
	f.remember(receipt, path)
	return err
}

func (f *outputFolder) stage(receipt manifest.File, path string) {
	f.staged = slices.DeleteFunc(f.staged, func(other manifest.File) bool { return other.Name == receipt.Name })
	if f.paths[receipt.Name] = path; path != f.finalPath(receipt.Name) {
		f.staged = append(f.staged, receipt)
	}
}

// remember spares the next build from hashing a file that this one wrote.
func (f *outputFolder) remember(receipt manifest.File, path string) {
	if identity, err := cache.IdentifyPath(path); err == nil && receipt.Size > smallFile {
		f.cache.Remember(identity, receipt.SHA256)
	}
}

// open reads a finished file.
func (f *outputFolder) open(name string) (tensor.File, error) {
	folder := tensor.NewDir(filepath.Dir(f.paths[name]))
	f.folders = append(f.folders, folder)
	file, err := folder.Open(filepath.Base(f.paths[name]))
	if err != nil {
		return nil, err
	}
	return renamedFile{file, name}, nil
}

type renamedFile struct {
	tensor.File
	name string
}

func (f renamedFile) Name() string { return f.name }

var errOtherContent = errors.New("does not have the recorded sha256")

// copy stages the content of file, which must have the digest want if that is set.
func (f *outputFolder) copy(ctx context.Context, name string, file tensor.File, want string) (manifest.File, error) {
	receipt := manifest.File{Name: name, Size: file.Size()}
	target, err := f.create(name)
	if err != nil {
		return receipt, err
	}
	defer target.Discard()
	content := io.TeeReader(io.NewSectionReader(file, 0, file.Size()), stoppable{ctx, namedTarget{target, f.finalPath(name)}})
	if receipt.SHA256, err = digest.Reader(content); err != nil {
		return receipt, err
	}
	if want != "" && receipt.SHA256 != want {
		return receipt, fmt.Errorf("%s %w", file.Name(), errOtherContent)
	}
	return receipt, f.keep(target, receipt)
}

// A stoppable writer fails once its context has ended.
type stoppable struct {
	ctx    context.Context
	target namedTarget
}

func (w stoppable) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.target.Write(data)
	return n, writeError(w.target.path, err)
}

// copyPath is copy for a file on disk.
func (f *outputFolder) copyPath(ctx context.Context, name, path, want string) (manifest.File, error) {
	folder := tensor.NewDir(filepath.Dir(path))
	defer func() { _ = folder.Close() }()
	file, err := folder.Open(filepath.Base(path))
	if err != nil {
		return manifest.File{}, err
	}
	return f.copy(ctx, name, file, want)
}

// put stages a small file, unless it is in place already.
func (f *outputFolder) put(ctx context.Context, name string, data []byte) (receipt manifest.File, err error) {
	receipt = manifest.File{Name: name, Size: int64(len(data)), SHA256: digest.Bytes(data)}
	if f.dir == "" {
		return receipt, nil
	}
	if hasSize(f.finalPath(name), receipt.Size) {
		if old, _ := os.ReadFile(f.finalPath(name)); bytes.Equal(old, data) {
			return receipt, nil
		}
	}
	return f.copy(ctx, name, tensor.NewFile(name, data), "")
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}

// recover finds a cached file: in place, staged by an earlier attempt, or at one
// of places, from where it is copied.
func (f *outputFolder) recover(ctx context.Context, receipt manifest.File, places []string) (found bool, err error) {
	staged, err := f.stagingPath(receipt.Name)
	if err != nil {
		return false, err
	}
	own := []string{staged}
	if f.dir != "" {
		own = []string{f.finalPath(receipt.Name), staged}
	}
	for _, path := range own {
		if hasSize(path, receipt.Size) {
			if sum, _ := digestOfPath(f.cache, path); sum == receipt.SHA256 {
				f.stage(receipt, path)
				return true, nil
			}
		}
	}
	for _, path := range places {
		if hasSize(path, receipt.Size) {
			if _, err := f.copyPath(ctx, receipt.Name, path, receipt.SHA256); err == nil {
				return true, nil
			}
		}
	}
	return false, ctx.Err()
}

// commit gives the staged files their final names, in the order of their staging.
func (f *outputFolder) commit() error {
	if f.dir == "" {
		return nil
	}
	f.closeFiles()
	folders := map[string]bool{}
	for _, receipt := range f.staged {
		dir := filepath.Dir(f.finalPath(receipt.Name))
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		folders[dir] = true
	}
	for _, receipt := range f.staged {
		path := f.finalPath(receipt.Name)
		before, _ := cache.IdentifyPath(f.paths[receipt.Name])
		if err := atomicfile.Replace(f.paths[receipt.Name], path); err != nil {
			return err
		}
		if f.cache.Digest(before) == receipt.SHA256 {
			f.remember(receipt, path)
		}
	}
	for dir := range folders {
		if err := atomicfile.SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}
