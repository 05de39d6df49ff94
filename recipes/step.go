package recipes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// A step is a stage as it is planned and run.
type step struct {
	*Stage
	inputs []binding
	// upstream is the result of ancestors, once known.
	upstream []*step

	// work is nil while an input is pending, and stale is set once one was made.
	work  *work
	stale bool
	// params is the stage's parameters without its inputs, with their defaults.
	params json.RawMessage
	// inherited holds the notes of converting the step's sources.
	inherited []string
	// files is the work's model and files, laid out.
	files []plannedFile

	done    bool
	device  string
	outputs []manifest.Output
	// kept holds the notes and results of a step that was taken from a cache or a manifest.
	kept *manifest.Stage
	// stored serves the outputs once they exist, and model reads from them.
	stored *stageFolder
	model  *tensor.Model
}

// A binding is a Ref that was given, and the parameter that holds it.
type binding struct {
	param string
	*Ref
}

func bindingsOf(stage *Stage) (bindings []binding) {
	add := func(param string, ref *Ref) {
		if !ref.IsZero() {
			bindings = append(bindings, binding{param, ref})
		}
	}
	eachRef(reflect.ValueOf(stage.Params), "", add)
	add("chat_template", &stage.ChatTemplate)
	return bindings
}

func (s *step) pinned() bool { return s.work != nil && s.work.Run != nil }

// written reports whether the step has outputs.
func (s *step) written() bool { return s.File != "" || s.pinned() }

func (s *step) inherit(notes []string) {
	for _, note := range notes {
		if !slices.Contains(s.inherited, note) {
			s.inherited = append(s.inherited, note)
		}
	}
}

func (s *step) notes() []string {
	if s.kept != nil {
		return s.kept.Notes
	}
	if s.work == nil {
		return nil
	}
	if s.pinned() {
		return s.work.Notes
	}
	return slices.Concat(s.inherited, s.work.Notes)
}

// names lists the step's files, the main one first.
func (s *step) names() (names []string) {
	for _, file := range s.files {
		names = append(names, file.Name)
	}
	return append(names, s.work.Writes...)
}

// dependsOn reports whether other's result reaches s.
func (s *step) dependsOn(other *step) bool { return slices.Contains(s.ancestors(), other) }

// ancestors returns s and the steps whose results reach it.
func (s *step) ancestors() []*step {
	if s.upstream == nil {
		s.upstream = []*step{s}
		for i := 0; i < len(s.upstream); i++ {
			for _, in := range s.upstream[i].inputs {
				if in.step != nil && !slices.Contains(s.upstream, in.step) {
					s.upstream = append(s.upstream, in.step)
				}
			}
		}
	}
	return s.upstream
}

// sourcesOf returns the sources that reach any of steps.
func sourcesOf(steps ...*step) (sources []*sourceFolder) {
	for _, s := range steps {
		for _, ancestor := range s.ancestors() {
			for _, in := range ancestor.inputs {
				if in.source != nil && !slices.Contains(sources, in.source) {
					sources = append(sources, in.source)
				}
			}
		}
	}
	return sources
}

// layOut plans the files of the step's work.
func (s *step) layOut(name string) error {
	s.files = nil
	if model := s.work.Model; model != nil {
		parts := []*tensor.Model{model}
		if s.SplitMaxSize > 0 {
			var err error
			if parts, err = gguf.Split(model, int64(s.SplitMaxSize)); err != nil {
				return err
			}
		}
		for i, part := range parts {
			planned, err := gguf.Plan(part)
			if err != nil {
				return err
			}
			file := plannedFile{name, planned}
			if len(parts) > 1 {
				file.Name = gguf.SplitName(name, i, len(parts))
			}
			s.files = append(s.files, file)
		}
	}
	s.files = append(s.files, s.work.Files...)
	return nil
}

// input serves the step's files: as stored, as planned, or as previews.
func (s *step) input() (input, error) {
	if s.work == nil {
		return input{}, errPending
	}
	names := s.names()
	if len(names) == 0 {
		return input{}, fmt.Errorf("stage %s makes no file to take as an input", s.ID)
	}
	if s.stored == nil {
		s.stored = newStageFolder(s, names, s.openPlanned)
	}
	return input{s.stored, names[0]}, nil
}

func (s *step) openPlanned(name string) (tensor.File, error) {
	for _, f := range slices.Concat(s.files, s.work.Previews) {
		if f.Name == name {
			return unwrittenFile{f.File, name}, nil
		}
	}
	return nil, errPending
}

type unwrittenFile struct {
	*layout.File
	name string
}

func (f unwrittenFile) Name() string { return f.name }
func (f unwrittenFile) Size() int64  { return f.File.Size }

// result is the step's model.
func (s *step) result() (model *tensor.Model, err error) {
	if s.model != nil {
		return s.model, nil
	}
	in, err := s.input()
	switch {
	case err != nil:
	case s.work.Model != nil && !s.done:
		s.model = s.work.Model
	case s.work.Model != nil && !s.pinned():
		s.model, err = s.readBack()
	case s.work.Model != nil || strings.HasSuffix(in.File, ".gguf"):
		s.model, err = gguf.Open(in, in.File)
	default:
		s.model, err = convert.Load(subfolder{in, cmp.Or(s.File, s.ID)}, "")
	}
	return s.model, err
}

// readBack points a lazy model at its written bytes. Origins and errors stay, so
// later receipts are the same whether or not the file exists.
func (s *step) readBack() (*tensor.Model, error) {
	model := s.work.Model.Clone()
	index := map[string]int{}
	for i, t := range model.Tensors {
		index[t.Name] = i
	}
	for _, output := range s.outputs[:len(s.files)-len(s.work.Files)] {
		file, err := s.stored.Open(output.Name)
		if err != nil {
			return nil, err
		}
		for _, t := range output.Tensors {
			model.Tensors[index[t.Name]].Rows = storedRows{tensor.Stored(t.Name, t.Type, t.Shape, file, t.Offset).Rows, t.Error}
		}
	}
	return model, nil
}

// storedRows are written rows that remember the error of their encoding.
type storedRows struct {
	tensor.RowReader
	relativeError float64
}

func (r storedRows) MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error) {
	return r.relativeError * r.relativeError, 1, r.ReadRows(first, n, dst)
}

// A stageFolder holds a step's files.
type stageFolder struct {
	step  *step
	names []string
	open  func(name string) (tensor.File, error)

	mu    sync.Mutex
	files map[string]tensor.File
}

func newStageFolder(s *step, names []string, open func(name string) (tensor.File, error)) *stageFolder {
	return &stageFolder{step: s, names: slices.Sorted(slices.Values(names)), open: open, files: map[string]tensor.File{}}
}

func (f *stageFolder) Name() string            { return "stage " + f.step.ID }
func (f *stageFolder) List() ([]string, error) { return slices.Clone(f.names), nil }

func (f *stageFolder) Open(name string) (file tensor.File, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.names, name) {
		return nil, &fs.PathError{Op: "open", Path: f.Name() + ": " + name, Err: fs.ErrNotExist}
	}
	if file = f.files[name]; file == nil {
		if file, err = f.open(name); err == nil {
			f.files[name] = file
		}
	}
	return file, err
}

// A subfolder is the checkpoint that a stage wrote under dir.
type subfolder struct {
	tensor.Folder
	dir string
}

func (f subfolder) prefix() string {
	if f.dir == "." {
		return ""
	}
	return f.dir + "/"
}

func (f subfolder) Open(name string) (tensor.File, error) { return f.Folder.Open(f.prefix() + name) }

func (f subfolder) List() ([]string, error) {
	names, err := f.Folder.List()
	for i, name := range names {
		names[i] = strings.TrimPrefix(name, f.prefix())
	}
	return names, err
}

// paramsWithoutInputs is the step's parameters as its key covers them.
func (s *step) paramsWithoutInputs() (json.RawMessage, error) {
	for _, in := range s.inputs {
		ref := *in.Ref
		*in.Ref = Ref{}
		defer func() { *in.Ref = ref }()
	}
	data, err := json.Marshal(s.Params)
	var fields map[string]json.RawMessage
	if err = errors.Join(err, json.Unmarshal(data, &fields)); err != nil {
		return nil, err
	}
	for _, in := range s.inputs {
		if name, _, _ := strings.Cut(in.param, "["); !strings.Contains(in.param, ".") {
			delete(fields, name)
		}
	}
	return json.Marshal(fields)
}
