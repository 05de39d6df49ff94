package recipes

import (
	"encoding/json"
	"runtime/debug"
	"strings"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/stream"
	"github.com/ingot-build/ingot/tensor"
)

// version is set by a release build, with -ldflags -X.
var version string

// Version is ingot's version, as manifests record it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	if version == "" {
		return "(devel)"
	}
	return version
}

// digestOf is what a stage's key holds of an input, or "" if a digest is not known yet.
func (p *Plan) digestOf(ref Ref) string { return (&recorder{Plan: p}).digestOf(ref) }

// A recorder makes the receipts of steps, each once.
type recorder struct {
	*Plan
	stages map[*step]manifest.Stage
	err    error
}

func (r *recorder) digestOf(ref Ref) string {
	if ref.source != nil {
		if record, complete := ref.source.receipt(); complete {
			return record.Key()
		}
		return ""
	}
	if stage := r.stage(ref.step); stage.Key != "" {
		return stage.Result(ref.step.outputs)
	}
	return ""
}

// stage returns what is known of a step before it runs. Its Key is empty while a source is unhashed.
func (r *recorder) stage(s *step) manifest.Stage {
	if known, ok := r.stages[s]; ok {
		return known
	}
	stage := manifest.Stage{ID: s.ID}
	stage.Action = manifest.Action{Kind: kindOf(s.Params).name, Engine: r.recipe.Engine, Device: s.device, Inputs: []manifest.Input{}}
	stage.Algorithm, _ = Algorithm(stage.Action)
	stage.Params = s.params
	if len(s.Metadata) > 0 {
		stage.Metadata = r.keep(json.Marshal(s.Metadata))
	}
	complete := true
	for _, in := range s.inputs {
		input := manifest.Input{Param: in.param, Digest: r.digestOf(*in.Ref)}
		if in.source != nil {
			input.Source = in.source.record.Name
		} else {
			input.Stage = in.step.ID
		}
		complete = complete && input.Digest != ""
		stage.Inputs = append(stage.Inputs, input)
	}
	if complete && r.err == nil {
		stage.Key, r.err = stage.ComputeKey()
	}
	if r.stages == nil {
		r.stages = map[*step]manifest.Stage{}
	}
	r.stages[s] = stage
	return stage
}

// finished adds to stage what a step has to say.
func (r *recorder) finished(s *step) manifest.Stage {
	stage := r.stage(s)
	stage.Notes = s.notes()
	if s.kept != nil {
		stage.Results = s.kept.Results
	} else if s.work.Results != nil {
		stage.Results = r.keep(json.Marshal(s.work.Results))
	}
	return stage
}

// keep holds on to the first error.
func (r *recorder) keep(data []byte, err error) json.RawMessage {
	if r.err == nil {
		r.err = err
	}
	return data
}

// manifest collects the receipts of a build whose steps are done.
func (p *Plan) manifest() (*manifest.Manifest, error) {
	r := &recorder{Plan: p}
	m := &manifest.Manifest{Version: manifest.FormatVersion, Ingot: Version(), Name: p.recipe.Name, Sources: []manifest.Source{}, Outputs: []manifest.Output{}}
	// The parameters are filled in, so what still looks like one is text.
	m.Recipe = json.RawMessage(strings.ReplaceAll(string(r.keep(json.Marshal(p.recipe))), "${", "$${"))
	for _, s := range p.sources {
		record, _ := s.receipt()
		m.Sources = append(m.Sources, record)
	}
	for _, s := range p.steps {
		m.Stages = append(m.Stages, r.finished(s))
		m.Outputs = append(m.Outputs, s.outputs...)
	}
	return m, r.err
}

// places tells, for every open file, where a receipt finds it.
func (p *Plan) places() map[tensor.File]manifest.Span {
	places := map[tensor.File]manifest.Span{}
	for _, s := range p.sources {
		for name, file := range s.files {
			places[file.Source] = manifest.Span{Source: s.record.Name, File: name}
		}
	}
	for _, s := range p.steps {
		if s.stored != nil {
			for name, file := range s.stored.files {
				places[file] = manifest.Span{Stage: s.ID, File: name}
			}
		}
	}
	return places
}

// describe is the receipt of a planned file, without digests and errors.
func (p *Plan) describe(s *step, file plannedFile) manifest.Output {
	places := p.places()
	output := manifest.Output{File: manifest.File{Name: file.Name, Size: file.Size}, Stage: s.ID}
	for i, t := range file.Tensors {
		receipt := manifest.Tensor{
			Name: t.Name, Type: t.Type, Shape: append([]int64{}, t.Shape...),
			Offset: file.Offsets[i], Size: t.Bytes(), Steps: t.Origin.Steps,
		}
		for _, span := range t.Origin.Spans {
			if place, ok := places[span.File]; ok {
				place.Tensor, place.Offset, place.Size = span.Tensor, span.Offset, span.Size
				receipt.From = append(receipt.From, place)
			}
		}
		output.Tensors = append(output.Tensors, receipt)
	}
	return output
}

// measure completes a description with what the executor found.
func measure(output *manifest.Output, made *stream.Output) {
	output.SHA256 = made.SHA256
	for i, receipt := range made.Tensors {
		output.Tensors[i].SHA256, output.Tensors[i].Error = receipt.SHA256, receipt.Error
	}
}
