package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// A Folder is where a source's files come from: a directory or a repository.
// Files stay open for as long as the folder does.
type Folder interface {
	// Name is the folder's name as the user knows it, for messages.
	Name() string
	// List returns the sorted, slash-separated names of the files.
	List() ([]string, error)
	// Open is cheap: a remote file is fetched only as far as it is read. A
	// missing file gives an error that wraps fs.ErrNotExist.
	Open(name string) (File, error)
}

// ReadFile returns the whole of one of a folder's files. It refuses the pointer that
// a clone without git-lfs has in a file's place.
func ReadFile(folder Folder, name string) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	data := make([]byte, file.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, file.Size()), data)
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, fmt.Errorf("%s is a git-lfs pointer; run `git lfs pull`", file.Name())
	}
	return data, err
}

// A Dir is a Folder on the local disk.
type Dir struct {
	path string

	mu   sync.Mutex
	open map[string]localFile
}

// NewDir returns the folder at path.
func NewDir(path string) *Dir { return &Dir{path: path, open: map[string]localFile{}} }

// Name returns the folder's path.
func (d *Dir) Name() string { return d.path }

// List returns the files directly in the folder.
func (d *Dir) List() ([]string, error) {
	entries, err := os.ReadDir(d.path)
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Open opens a file once, however often it is asked for. Names come from
// indexes that strangers wrote, so one that leaves the folder is refused.
func (d *Dir) Open(name string) (File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if file, ok := d.open[name]; ok {
		return file, nil
	}
	if !filepath.IsLocal(name) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errors.New("the name leads outside " + d.path)}
	}
	file, err := os.Open(filepath.Join(d.path, name))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	d.open[name] = localFile{file, info.Size()}
	return d.open[name], nil
}

// Close closes every file that was opened.
func (d *Dir) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, file := range d.open {
		err = errors.Join(err, file.Close())
	}
	clear(d.open)
	return err
}

type localFile struct {
	*os.File
	size int64
}

func (f localFile) Size() int64 { return f.size }

// NewFile returns a File that holds data.
func NewFile(name string, data []byte) File { return memoryFile{bytes.NewReader(data), name} }

type memoryFile struct {
	*bytes.Reader
	name string
}

func (f memoryFile) Name() string { return f.name }
