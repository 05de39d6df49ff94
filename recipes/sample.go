package recipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/tensor"
)

// Sample holds the parameters that say what text a stage runs its model on.
type Sample struct {
	Text    Ref `json:"text,omitzero" jsonschema:"plain text, chats with their answers, or a corpus; by default the model's own answers"`
	Prompts Ref `json:"prompts,omitzero" jsonschema:"the prompts that the model answers when there is no text; by default the built-in pack"`
	Tokens  int `json:"tokens,omitempty" jsonschema:"the most tokens to run"`
	Context int `json:"context,omitempty" jsonschema:"the length of the sequences that text is cut into; 512 by default"`
}

const corpusSuffix = ".corpus.jsonl"

// A sampler is a planned Sample.
type sampler struct {
	Sample
	stage string
	model *tensor.Model
	// given is nil if the model is to answer prompts.
	given   *calibrate.Sample
	prompts func() ([]corpus.Prompt, error)
	// corpusFile, if set, is where those answers are kept.
	corpusFile string
}

func (s *Sample) sampler(p *planner, model *tensor.Model, defaultTokens int) (*sampler, error) {
	geometry, err := engine.ReadGeometry(model)
	if err != nil {
		return nil, err
	}
	s.Tokens, s.Context = cmp.Or(s.Tokens, defaultTokens), cmp.Or(s.Context, min(calibrate.DefaultContext, geometry.Context))
	if err := calibrate.CheckSize(s.Tokens, s.Context, geometry.Context); err != nil {
		return nil, err
	}
	planned := &sampler{Sample: *s, stage: p.step.ID, model: model}
	switch {
	case !s.Text.IsZero() && !s.Prompts.IsZero():
		return nil, errors.New("give text to run, or prompts to answer, not both")
	case !s.Text.IsZero():
		planned.given, err = s.readText(p, model)
	case !s.Prompts.IsZero():
		planned.prompts, err = p.prompts(s.Prompts)
	}
	return planned, err
}

func (s *Sample) readText(p *planner, model *tensor.Model) (*calibrate.Sample, error) {
	if s.Text.source.isUnopened() {
		return &calibrate.Sample{}, nil
	}
	in, err := p.input(s.Text)
	if err != nil {
		return nil, err
	}
	if s.Text.step != nil {
		names := s.Text.step.names()
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".jsonl") })
		if i < 0 {
			return nil, fmt.Errorf("stage %s generates no text: name a file, or a stage that has the model answer prompts", s.Text.Name)
		}
		in.File = names[i]
	} else if _, err := p.file(s.Text); err != nil {
		return nil, err
	}
	return calibrate.ReadSample(model, in.Folder, in.File)
}

// keepCorpus makes w pin the model's answers, if it is to give any, beside mainFile.
func (s *sampler) keepCorpus(w *work, mainFile string) {
	if s.given == nil {
		s.corpusFile = mainFile + corpusSuffix
		w.Writes = append(w.Writes, s.corpusFile)
	}
}

func (s *sampler) progress(r *runner, task, unit string) func(done, total int) {
	return func(done, total int) { r.Progress(s.stage+": "+task, unit, int64(done), int64(total)) }
}

func (s *sampler) sample(ctx context.Context, r *runner, heldOut bool) (*calibrate.Sample, error) {
	if s.given != nil {
		return s.given, nil
	}
	generation := calibrate.Generation{HeldOut: heldOut, Tokens: s.Tokens, Engine: r.Engine, Progress: s.progress(r, "generating", "tokens")}
	if s.prompts != nil {
		var err error
		if generation.Prompts, err = s.prompts(); err != nil {
			return nil, err
		}
	}
	answers, err := calibrate.Generate(ctx, s.model, generation)
	if err != nil {
		return nil, fmt.Errorf("generating text (or give some): %w", err)
	}
	if s.corpusFile != "" {
		if err := answers.Save(r.Path(s.corpusFile)); err != nil {
			return nil, err
		}
	}
	return calibrate.SampleOf(s.model, answers)
}

// run calls use with the model on the build's device.
func (s *sampler) run(r *runner, sequences [][]int32, task string, use func(calibrate.Run) error) error {
	device, err := engine.OpenDevice(r.Engine.Device)
	if err != nil {
		return err
	}
	if err = engine.CheckStreamMemory(device, s.model, sequences, r.Engine.Memory); err == nil {
		err = use(calibrate.Run{Device: device, Model: s.model, Sequences: sequences, Progress: s.progress(r, task, "layers")})
	}
	return errors.Join(err, device.Close())
}

// calibrate is run on the sample's calibration sequences. It returns their number of tokens.
func (s *sampler) calibrate(ctx context.Context, r *runner, use func(calibrate.Run) error) (tokens int, err error) {
	sample, err := s.sample(ctx, r, false)
	if err != nil {
		return 0, err
	}
	sequences := sample.Calibration(s.Tokens, s.Context)
	for _, sequence := range sequences {
		tokens += len(sequence)
	}
	return tokens, s.run(r, sequences, "calibrating", use)
}
