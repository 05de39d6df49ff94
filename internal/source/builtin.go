package source

import (
	"io/fs"
	"sync"

	"github.com/ingot-build/ingot/internal/demo"
	"github.com/ingot-build/ingot/tensor"
)

// A builtin is an embedded model. Its files are unpacked as they are opened.
type builtin struct {
	name  string
	files fs.FS

	mu   sync.Mutex
	open map[string]tensor.File
}

func openBuiltin(ref Ref) (*builtin, error) {
	files, err := demo.Model(ref.Builtin)
	return &builtin{name: ref.String(), files: files, open: map[string]tensor.File{}}, err
}

func (b *builtin) Name() string { return b.name }

func (b *builtin) List() ([]string, error) { return fs.Glob(b.files, "*") }

func (b *builtin) Open(name string) (tensor.File, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open[name] == nil {
		data, err := fs.ReadFile(b.files, name)
		if err != nil {
			return nil, err
		}
		b.open[name] = tensor.NewFile(b.name+"/"+name, data)
	}
	return b.open[name], nil
}
