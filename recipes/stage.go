package recipes

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// Params are the parameters of one kind of stage: a pointer to a struct.
//
// A field's json tag is its name in recipes, and its jsonschema tag describes
// it. Without omitempty or omitzero it is required. Zero means the default, and
// inputs have type Ref or []Ref.
type Params interface {
	// plan reads headers and small files only, and contacts no server. It opens
	// every source file that the stage will read. It may fill defaults into its
	// receiver, which the manifest then records. It is called before any stage
	// has run, and again whenever an input has been made.
	plan(p *planner) (*work, error)
}

// A work is a planned stage. Without Run the stage is lazy, and gives the same
// bytes anywhere. With Run it is pinned: its files are always written, it is
// cached for its kind of device, and reproducing takes it by digest.
type work struct {
	// Model is the result, written as GGUF if the stage has a file.
	Model *tensor.Model
	// Files are further results for the executor; see dataFile and planner.fileName.
	Files []plannedFile

	// Run may fail the build. It may also replace Model, Files, Notes, Results
	// and Speeds, but must keep the names of files.
	Run func(ctx context.Context, r *runner) error
	// Writes lists the files that Run leaves at runner.Path, the main one first.
	Writes []string
	// Previews holds stand-ins for Writes, so that later stages can be planned
	// before Run. Without one, they get errPending.
	Previews []plannedFile
	// Device is set by a stage that does not run on the build's device.
	Device string

	// CheckFolder, if set, may refuse the output folder for what it already holds.
	CheckFolder func(dir string) error

	// Notes are lines for the plan, the summary and the manifest.
	Notes []string
	// Results goes into the manifest as JSON, and Speeds into the timings file.
	Results, Speeds any
	// Value is for later stages; see planner.workOf.
	Value any
}

// A plannedFile has a name relative to the output folder.
type plannedFile struct {
	Name string
	*layout.File
}

// dataFile plans a small file whose content is known.
func dataFile(name string, data []byte) plannedFile {
	return plannedFile{name, layout.Data(data)}
}

// A runner is what a stage's Run works with.
type runner struct {
	// Engine says where to load models, and reports the loading.
	Engine engine.Options
	// Dir is the stage's own folder. It outlives a killed build, so checkpoints
	// go here. Once the stage is complete, only its Writes are kept.
	Dir      string
	Progress ProgressFunc
	// Log tells the user something that does not belong in the manifest.
	Log func(line string)

	plan    *Plan
	started time.Time
	// planned is the work's model before Run.
	planned *tensor.Model
	// hashing ends when the digests of the stage's sources are known.
	hashing errgroup.Group
}

// Path is where Run leaves one of work.Writes.
func (r *runner) Path(name string) string { return r.Dir + "/" + path.Base(name) }

// Digest identifies an input's content: a file's SHA-256 if it is one file that
// exists, and else the key of the source or the lazy stage. Sources may be
// hashed while Run works, and then it waits for them, so ask as late as possible.
func (r *runner) Digest(ref Ref) string {
	switch {
	case r.hashing.Wait() != nil:
		return "" // Run's context has ended
	case ref.step == nil && len(ref.source.pinned()) == 1:
		return ref.source.pinned()[0].sha256
	case ref.step != nil && ref.step.work.Model != nil && len(ref.step.outputs) == 1:
		return ref.step.outputs[0].SHA256
	}
	return r.plan.digestOf(ref)
}

// errPending is the error for an input that a stage has yet to make. A plan that
// cannot do without it returns it, and is called again when the input exists.
var errPending = errors.New("an input has not been made yet")

// A kind is a registered type of stage.
type kind struct {
	name      string
	algorithm int
	params    reflect.Type
}

var kinds = map[string]kind{}

// register adds a kind of stage. algorithm must rise with every change that gives
// equal inputs other bytes.
func register(name string, algorithm int, params Params) {
	kinds[name] = kind{name, algorithm, reflect.TypeOf(params).Elem()}
}

func (k kind) newParams() Params { return reflect.New(k.params).Interface().(Params) }

func kindOf(params Params) kind {
	for _, k := range kinds {
		if k.params == reflect.TypeOf(params).Elem() {
			return k
		}
	}
	panic(fmt.Sprintf("%T is not a registered kind of stage", params))
}

// Algorithm returns the algorithm version that this release would record for an action.
// The kinds that run their model only when asked to calibrate count calibration's
// changes only then, so that their other uses keep their receipts.
func Algorithm(action manifest.Action) (version int, known bool) {
	k, known := kinds[action.Kind]
	if action.Pinned() && (k.name == "quantize" || k.name == "export") {
		return k.algorithm + calibrate.Version - 1, known
	}
	return k.algorithm, known
}

// A planner gives a stage's plan its inputs.
type planner struct {
	// Engine is the recipe's, or "".
	Engine string
	step   *step
}

// fileName is the stage's file, or else its id with this extension.
func (p *planner) fileName(extension string) string {
	if p.step.File != "" {
		return p.step.File
	}
	return p.step.ID + extension
}

// An input is a folder, and the one file of it that was named, if one was.
type input struct {
	tensor.Folder
	File string
}

// input opens a source, or the files of an earlier stage with its main one as File.
func (p *planner) input(ref Ref) (input, error) {
	if ref.source != nil {
		return input{ref.source, ref.source.file}, nil
	}
	return ref.step.input()
}

// file opens an input that must be one file.
func (p *planner) file(ref Ref) (tensor.File, error) {
	in, err := p.input(ref)
	if err != nil {
		return nil, err
	}
	if in.File == "" {
		return nil, fmt.Errorf("%s is a folder: name one file in it (on the Hub, hf:owner/repo:file)", ref.Name)
	}
	return in.Open(in.File)
}

// model returns an input in GGUF's layout, for the caller to change. A checkpoint
// is converted with the defaults, and a written stage is read back from its file.
func (p *planner) model(ref Ref) (*tensor.Model, error) {
	var model *tensor.Model
	var err error
	if ref.source != nil {
		model, err = ref.source.model()
		p.step.inherit(ref.source.notes)
	} else {
		model, err = ref.step.result()
	}
	if err != nil {
		return nil, err
	}
	return model.Clone(), nil
}

// workOf returns what an earlier stage planned, or nil for a source.
func (p *planner) workOf(ref Ref) (*work, error) {
	if ref.step == nil {
		return nil, nil
	}
	if ref.step.work == nil {
		return nil, errPending
	}
	return ref.step.work, nil
}

// builtinSources holds the builtin: sources that are not models, by name.
var builtinSources = map[string]func() (input, error){}

func builtinSource(spec string) func() (input, error) {
	if name, ok := strings.CutPrefix(spec, "builtin:"); ok {
		return builtinSources[name]
	}
	return nil
}
