package recipes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// A ProgressFunc hears that done of total units of a task are complete. unit is
// Bytes or a plural noun. Tasks follow one another, and a new label starts one.
type ProgressFunc func(label, unit string, done, total int64)

func noProgress(string, string, int64, int64) {}

// Bytes is the unit of tasks that read or write files.
const Bytes = "bytes"

// Options say where and how a recipe runs. None of them changes a lazy stage's bytes.
type Options struct {
	// Dir is the output folder. If it is empty, outputs are hashed and not stored.
	Dir string
	// Receipt, if set, names the manifest of a one-stage command. Dir must then
	// exist, and gets no SHA256SUMS, licences or timings.
	Receipt string
	// Cache is the folder of the stage cache; "" for none.
	Cache string
	// Join takes the files that RunPart wrote into Dir.
	Join bool
	// Device and Memory are those of engine.Options.
	Device string
	Memory int64

	// Open, if set, is the only way in which a source is opened.
	Open func(ctx context.Context, name string) (*source.Source, error)
	// Recorded is the manifest that the recipe came from. It gives the sources
	// their names and lineage.
	Recorded *manifest.Manifest
	// RecordedFiles, if set, holds the files of Recorded's pinned stages, which
	// are then taken by digest and not run.
	RecordedFiles tensor.Folder

	Progress ProgressFunc
	// Log hears what is worth telling and is not part of the manifest.
	Log func(line string)
}

// A Plan is a recipe whose sources are open and whose stages are planned.
type Plan struct {
	recipe  *Recipe
	options Options
	steps   []*step
	sources []*sourceFolder
	bySpec  map[string]*sourceFolder
}

// NewPlan opens a recipe's sources and plans its stages. It reads headers and
// small files only. The recipe belongs to the plan until Close.
func NewPlan(ctx context.Context, recipe *Recipe, options Options) (*Plan, error) {
	if options.Progress == nil {
		options.Progress = noProgress
	}
	if options.Log == nil {
		options.Log = func(string) {}
	}
	if err := recipe.check(); err != nil {
		return nil, err
	}
	p := &Plan{recipe: recipe, options: options, bySpec: map[string]*sourceFolder{}}
	for _, stage := range recipe.Stages {
		if err := p.add(ctx, stage); err != nil {
			return nil, errors.Join(recipe.blame(stage, err), p.Close())
		}
	}
	return p, nil
}

// Close closes the sources.
func (p *Plan) Close() (err error) {
	for _, s := range p.sources {
		err = errors.Join(err, s.close())
	}
	return err
}

func (p *Plan) step(id string) *step {
	if i := slices.IndexFunc(p.steps, func(s *step) bool { return s.ID == id }); i >= 0 {
		return p.steps[i]
	}
	return nil
}

func (p *Plan) add(ctx context.Context, stage *Stage) error {
	s := &step{Stage: stage, inputs: bindingsOf(stage)}
	for _, in := range s.inputs {
		if err := p.resolve(ctx, in.Ref); err != nil {
			if stage.line == 0 {
				return err
			}
			return fmt.Errorf("%s: %w", in.param, err)
		}
	}
	p.steps = append(p.steps, s)
	if err := p.planStep(s); err != nil {
		return err
	}
	if s.pinned() && p.options.RecordedFiles != nil {
		return p.takeRecorded(s)
	}
	return nil
}

func (p *Plan) resolve(ctx context.Context, ref *Ref) (err error) {
	ref.step, ref.source = p.step(ref.Name), nil
	switch {
	case ref.step != nil && ref.SHA256 != "":
		return fmt.Errorf("%s is a stage: put the sha256 beside that stage's file", ref.Name)
	case ref.step != nil:
		return nil
	case !ref.typed && slices.ContainsFunc(p.recipe.Stages, func(s *Stage) bool { return s.ID == ref.Name }):
		return fmt.Errorf("stage %s must come before the stages that use it; for a file or folder of that name, write ./%[1]s", ref.Name)
	}
	ref.source, err = p.openSource(ctx, ref)
	if errors.Is(err, fs.ErrNotExist) && !ref.typed && isID(ref.Name) && len(p.steps) > 0 {
		err = fmt.Errorf("no earlier stage has the id %s, and %w", ref.Name, err)
	}
	return err
}

// planStep plans a step on its inputs as they are now.
func (p *Plan) planStep(s *step) (err error) {
	s.stale, s.stored, s.model = false, nil, nil
	if s.work, err = s.Params.plan(&planner{Engine: p.recipe.Engine, step: s}); err == nil {
		err = p.complete(s)
	}
	if err == nil {
		s.params, err = s.paramsWithoutInputs()
	}
	if errors.Is(err, errPending) {
		s.work, s.files, err = nil, nil, nil
	}
	return err
}

// complete applies what is common to all stages to a step's work.
func (p *Plan) complete(s *step) error {
	w, stagePlanner := s.work, &planner{step: s}
	if w.Model == nil && (s.SplitMaxSize > 0 || len(s.Metadata) > 0 || !s.ChatTemplate.IsZero()) {
		return errors.New("split_max_size, metadata and chat_template are for stages that make a GGUF model")
	}
	if w.Model != nil {
		w.Model = w.Model.Clone()
		addLineage(w.Model, s)
		followSource(w.Model, sourcesOf(s))
		if err := setMetadata(w.Model, stagePlanner); err != nil {
			return err
		}
	}
	if err := s.layOut(stagePlanner.fileName(".gguf")); err != nil {
		return err
	}
	if len(s.names()) == 0 && s.File != "" || s.SHA256 != "" && (!s.written() || len(s.names()) == 0) {
		return errors.New("the stage writes nothing, so it takes no file or sha256")
	}
	for _, in := range s.inputs {
		if in.source != nil && s.pinned() {
			for _, file := range in.source.opened() {
				file.needed = file.needed || file.isShard()
			}
		}
	}
	for _, file := range p.filesRead(s.files) {
		file.needed = true
	}
	return p.checkNames(s)
}

// filesRead returns the source files in which the tensors of files originate.
func (p *Plan) filesRead(files []plannedFile) []*sourceFile {
	read := map[tensor.File]bool{}
	for _, file := range files {
		for _, t := range file.Tensors {
			for _, span := range t.Origin.Spans {
				read[span.File] = true
			}
		}
	}
	var found []*sourceFile
	for _, s := range p.sources {
		found = append(found, slices.DeleteFunc(s.opened(), func(f *sourceFile) bool { return !read[f.Source] })...)
	}
	return found
}

// checkNames refuses outputs that collide, on file systems that ignore case too.
func (p *Plan) checkNames(s *step) error {
	if !s.written() {
		return nil
	}
	taken := []string{manifest.FileName, manifest.SumsName, manifest.TimingsName, manifest.SignatureName, manifest.StatementName, licensesFolder, stagingName, partsName}
	if p.options.Receipt != "" {
		taken = []string{p.options.Receipt}
	}
	for _, other := range p.steps {
		if other != s && other.work != nil && other.written() {
			taken = append(taken, other.names()...)
		}
	}
	for _, name := range s.names() {
		if err := manifest.CheckName(name); err != nil {
			return err
		}
		if i := slices.IndexFunc(taken, func(other string) bool { return overlap(name, other) }); i >= 0 {
			return fmt.Errorf("the build writes %s already: give %s another name", taken[i], name)
		}
		taken = append(taken, name)
	}
	return nil
}

// overlap reports whether two paths are the same, or one is inside the other.
func overlap(a, b string) bool {
	a, b = strings.ToLower(a)+"/", strings.ToLower(b)+"/"
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// takeRecorded completes a pinned step with the files and results of a manifest.
func (p *Plan) takeRecorded(s *step) error {
	recorded, ok := p.options.Recorded.Stage(s.ID)
	if !ok || !recorded.Pinned() {
		return errors.New("the stage runs a model, and the manifest has no result of it")
	}
	s.outputs = p.options.Recorded.OutputsOf(s.ID)
	var names []string
	for _, output := range s.outputs {
		names = append(names, output.Name)
	}
	if !slices.Equal(names, s.names()) {
		return fmt.Errorf("the stage writes %v, and the manifest lists %v", s.names(), names)
	}
	s.done, s.kept, s.device, s.model = true, &recorded, recorded.Device, nil
	s.stored = newStageFolder(s, names, p.options.RecordedFiles.Open)
	return nil
}

// Model returns the lazy result of a stage.
func (p *Plan) Model(stageID string) (*tensor.Model, error) {
	if s := p.step(stageID); s != nil {
		return s.result()
	}
	return nil, fmt.Errorf("the recipe has no stage %q", stageID)
}

// Tensors returns the lazy tensors of an output in file order. For a pinned stage
// they are what it planned before running, and not what it wrote.
func (p *Plan) Tensors(output string) ([]tensor.Tensor, error) {
	for _, s := range p.steps {
		if i := slices.IndexFunc(s.files, func(f plannedFile) bool { return f.Name == output }); i >= 0 && s.written() {
			return s.files[i].Tensors, nil
		}
	}
	return nil, fmt.Errorf("the recipe plans no tensors for %s", output)
}
