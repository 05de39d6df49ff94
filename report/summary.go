package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/train"
)

// A summary is a manifest with its stages' results decoded. The templates call its methods.
type summary struct {
	manifest.Stored
	Description string
	Models      []model

	Ranks     []result[frspec.Receipt]
	Gates     []result[gate.Report]
	Evals     []result[calibrate.Divergence]
	Trainings []result[train.Report]
}

// A result is what one stage measured.
type result[T any] struct {
	manifest.Stage
	Found T
	// Of and Against name the stage's inputs "model" and "reference".
	Of, Against string
}

func summarize(m manifest.Stored) (*summary, error) {
	s := &summary{Stored: m}
	var recipe struct{ Description string }
	err := json.Unmarshal(m.Recipe, &recipe)
	s.Description = recipe.Description
	for _, stage := range m.Stages {
		if err != nil {
			break
		}
		if built := newModel(stage, m.OutputsOf(stage.ID)); built.Weights > 0 {
			s.Models = append(s.Models, built)
		}
		switch stage.Kind {
		case "ranks":
			err = collect(s, &s.Ranks, stage)
		case "gate":
			err = collect(s, &s.Gates, stage)
		case "eval":
			err = collect(s, &s.Evals, stage)
		case "train":
			err = collect(s, &s.Trainings, stage)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.File, err)
	}
	return s, nil
}

func collect[T any](s *summary, results *[]result[T], stage manifest.Stage) error {
	if len(stage.Results) == 0 {
		return nil
	}
	r := result[T]{Stage: stage, Of: s.inputName(stage, "model"), Against: s.inputName(stage, "reference")}
	if err := json.Unmarshal(stage.Results, &r.Found); err != nil {
		return fmt.Errorf("the results of stage %s: %w", stage.ID, err)
	}
	*results = append(*results, r)
	return nil
}

func inputOf(stage manifest.Stage, param string) manifest.Input {
	if i := slices.IndexFunc(stage.Inputs, func(in manifest.Input) bool { return in.Param == param }); i >= 0 {
		return stage.Inputs[i]
	}
	return manifest.Input{}
}

// inputName is an input's file if it has one, and else its source or stage.
func (s *summary) inputName(stage manifest.Stage, param string) string {
	input := inputOf(stage, param)
	if input.Stage == "" {
		return unpinned(input.Source)
	}
	if outputs := s.OutputsOf(input.Stage); len(outputs) > 0 {
		return outputs[0].Name
	}
	return "stage " + input.Stage
}

// unpinned drops the commit from a source's name.
func unpinned(name string) string {
	repository, rest, pinned := strings.Cut(name, "@")
	if !pinned || !strings.HasPrefix(name, "hf:") {
		return name
	}
	if _, file, ok := strings.Cut(rest, ":"); ok {
		return repository + ":" + file
	}
	return repository
}

// A model is the weights that one stage wrote, in one file or several.
type model struct {
	manifest.Stage
	// Name is the first file that holds weights.
	Name    string
	Tensors []manifest.Tensor
	// Size counts whole files, and Bytes and Weights the tensors.
	Size, Bytes, Weights int64
	Types                []typeShare
}

type typeShare struct {
	Type    tensor.Type
	Tensors int
	Bytes   int64
	Share   float64
}

func valuesOf(t manifest.Tensor) int64 { return t.Size / t.Type.BlockBytes() * t.Type.BlockValues() }

func newModel(stage manifest.Stage, outputs []manifest.Output) model {
	m, shares := model{Stage: stage}, map[tensor.Type]typeShare{}
	for _, output := range outputs {
		m.Size += output.Size
		for _, t := range output.Tensors {
			m.Name, m.Tensors, m.Bytes = cmp.Or(m.Name, output.Name), append(m.Tensors, t), m.Bytes+t.Size
			shares[t.Type] = typeShare{t.Type, shares[t.Type].Tensors + 1, shares[t.Type].Bytes + t.Size, 0}
			if stage.Kind != "calibrate" && (t.Type.IsFloat() || t.Type.IsQuantized()) {
				m.Weights += valuesOf(t)
			}
		}
	}
	for _, share := range shares {
		share.Share = float64(share.Bytes) / float64(max(m.Bytes, 1))
		m.Types = append(m.Types, share)
	}
	slices.SortFunc(m.Types, func(a, b typeShare) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Type, b.Type)) })
	return m
}

// IsGGUF tells a model whose tensors' types and shapes give its bits per weight from a packed checkpoint.
func (m model) IsGGUF() bool { return !strings.HasSuffix(m.Name, ".safetensors") }

func (m model) BitsPerWeight() string {
	return fmt.Sprintf("%.2f", 8*float64(m.Bytes)/float64(m.Weights))
}

func (m model) has(suffix string) bool {
	return slices.ContainsFunc(m.Tensors, func(t manifest.Tensor) bool { return strings.HasSuffix(t.Name, suffix) })
}

// isTrunk reports whether the model is a language model that runs by itself.
func (m model) isTrunk() bool { return m.has("blk.0.attn_norm.weight") }

func (m model) hasHead() bool { return m.has(".nextn.eh_proj.weight") }

// Color gives a type the same colour in every bar of the page.
func (s *summary) Color(typ tensor.Type) int {
	var seen []tensor.Type
	for _, m := range s.Models {
		for _, share := range m.Types {
			if !slices.Contains(seen, share.Type) {
				seen = append(seen, share.Type)
			}
		}
	}
	return slices.Index(seen, typ) % colors
}

var roles = map[string]string{"ranks": "token ranks", "calibrate": "activation statistics", "train": "trained MTP head", "export": "part of the checkpoint"}

// Role says in a few words what an output is.
func (s *summary) Role(output manifest.Output) string {
	stage, ok := s.Stage(output.Stage)
	if !ok {
		return "licence of " + unpinned(output.Source)
	}
	i := slices.IndexFunc(s.Models, func(m model) bool { return m.ID == stage.ID })
	if strings.HasSuffix(output.Name, ".jsonl") {
		return "prompts and generated answers"
	}
	if i < 0 || len(output.Tensors) == 0 || roles[stage.Kind] != "" {
		return cmp.Or(roles[stage.Kind], "from stage "+stage.ID)
	}
	m, role := s.Models[i], "weights"
	switch {
	case stage.Kind == "draft" && m.has("d2t"):
		role = "masked draft"
	case stage.Kind == "draft":
		role = "draft"
	case m.isTrunk() && m.hasHead():
		role = "model with MTP head"
	case m.isTrunk():
		role = "model"
	}
	return fmt.Sprintf("%s, mostly %v, %s bits a weight", role, m.Types[0].Type, m.BitsPerWeight())
}

// Title is the recipe's name. A one-stage command's is only its kind, so its file or its source stands in.
func (s *summary) Title() string {
	if len(s.Stages) == 0 || s.Name != s.Stages[len(s.Stages)-1].Kind {
		return s.Name
	}
	if sources := s.weightSources(); s.File == manifest.FileName && len(sources) > 0 {
		return baseName(sources[0].Name)
	}
	name := cmp.Or(strings.TrimSuffix(strings.TrimSuffix(path.Base(s.File), manifest.FileName), "."), s.Name)
	return strings.TrimSuffix(name, ".gguf")
}

// baseName is the last element of a source's name.
func baseName(source string) string { return path.Base(strings.ReplaceAll(unpinned(source), ":", "/")) }

// Unpinned is a source's name without its commit.
func (*summary) Unpinned(name string) string { return unpinned(name) }

// Licence names a source's terms.
func (*summary) Licence(source manifest.Source) string {
	return cmp.Or(source.LicenseName, source.License, "none declared")
}

// Inputs lists what a stage read.
func (*summary) Inputs(stage manifest.Stage) (names []string) {
	for _, input := range stage.Inputs {
		names = append(names, cmp.Or(input.Stage, unpinned(input.Source)))
	}
	return slices.Compact(names)
}

// weightSources returns the sources that gave weights, the largest giver first.
func (s *summary) weightSources() []manifest.Source {
	given := map[string]int64{}
	for _, m := range s.Models {
		for _, t := range m.Tensors {
			for _, span := range t.From {
				given[span.Source] += span.Size
			}
		}
	}
	var sources []manifest.Source
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if source, ok := s.Source(name); ok {
			sources = append(sources, source)
		}
	}
	slices.SortStableFunc(sources, func(a, b manifest.Source) int { return cmp.Compare(given[b.Name], given[a.Name]) })
	return sources
}
