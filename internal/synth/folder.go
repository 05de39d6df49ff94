package synth

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/tensor"
)

// A Folder is a tensor.Folder whose files take no room on disk.
type Folder struct{ files map[string]*layout.File }

// Empty returns a folder with no files.
func Empty() *Folder { return &Folder{files: map[string]*layout.File{}} }

// Name is the same for every folder.
func (*Folder) Name() string { return "synthetic checkpoint" }

// List returns the sorted names of the files.
func (f *Folder) List() ([]string, error) { return slices.Sorted(maps.Keys(f.files)), nil }

// Open returns a file that computes its bytes as they are read.
func (f *Folder) Open(name string) (tensor.File, error) {
	planned, ok := f.files[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return file{planned, name}, nil
}

type file struct {
	*layout.File
	name string
}

func (f file) Name() string { return f.name }
func (f file) Size() int64  { return f.File.Size }

// Put adds or replaces a file.
func (f *Folder) Put(name string, data []byte) { f.PutFile(name, layout.Data(data)) }

// PutFile adds or replaces a planned file, such as one from gguf.Plan.
func (f *Folder) PutFile(name string, planned *layout.File) { f.files[name] = planned }

// Remove takes a file away.
func (f *Folder) Remove(name string) { delete(f.files, name) }

// Write stores the files in dir, on all cores.
func (f *Folder) Write(ctx context.Context, dir string) error {
	return f.write(ctx, dir, func(planned *layout.File) int64 { return planned.Size })
}

// WriteSparse stores the files with holes, which read as zeros, for their weights.
func (f *Folder) WriteSparse(ctx context.Context, dir string) error {
	return f.write(ctx, dir, func(planned *layout.File) int64 { return int64(len(planned.Header)) })
}

const pieceBytes = 1 << 20

func (f *Folder) write(ctx context.Context, dir string, filled func(*layout.File) int64) (err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	var sources []*layout.File
	var outputs []*os.File
	defer func() {
		for _, out := range outputs {
			err = errors.Join(err, out.Close())
		}
	}()
	var longest int64
	for name, planned := range f.files {
		out, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		sources, outputs = append(sources, planned), append(outputs, out)
		if err := out.Truncate(planned.Size); err != nil {
			return err
		}
		longest = max(longest, filled(planned))
	}
	// Files take turns, because writes to one file wait for each other.
	return parallel.For(ctx, len(sources)*int(longest/pieceBytes+1), func(job int) error {
		i, offset := job%len(sources), int64(job/len(sources))*pieceBytes
		size := min(pieceBytes, filled(sources[i])-offset)
		if size <= 0 {
			return nil
		}
		return scratch.With(size, func(piece []byte) error {
			if _, err := sources[i].ReadAt(piece, offset); err != nil {
				return err
			}
			_, err := outputs[i].WriteAt(piece, offset)
			return err
		})
	})
}
