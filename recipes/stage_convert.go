package recipes

import (
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("convert", convert.Version, &Convert{}) }

// Convert turns a checkpoint into a GGUF model.
type Convert struct {
	From         Ref          `json:"from" jsonschema:"a checkpoint or a GGUF"`
	Type         *tensor.Type `json:"type,omitempty" jsonschema:"f32, f16 or bf16; by default matrices stay as stored"`
	NoMTP        bool         `json:"no_mtp,omitempty" jsonschema:"leave the MTP head out"`
	MMProj       bool         `json:"mmproj,omitempty" jsonschema:"convert the vision tower in place of the language model"`
	PreTokenizer string       `json:"pre_tokenizer,omitempty" jsonschema:"the split rule of a tokenizer that ingot does not know"`
}

// convertResults is a convert stage's part of the manifest.
type convertResults struct {
	Dropped []string `json:"dropped,omitempty"`
}

func (c *Convert) plan(p *planner) (*work, error) {
	options := convert.Options{Type: c.Type, NoMTP: c.NoMTP, PreTokenizer: c.PreTokenizer}
	if err := options.Check(); err != nil {
		return nil, err
	}
	checkpoint, err := p.checkpoint(c.From)
	if err != nil {
		return nil, err
	}
	var result *convert.Result
	switch {
	case checkpoint == nil:
		result, err = c.fromGGUF(p)
	case c.MMProj:
		result, err = checkpoint.ConvertVision(options)
	default:
		result, err = checkpoint.Convert(options)
	}
	if err != nil {
		return nil, err
	}
	return &work{Model: p.finiteIfWritten(result.Model), Notes: result.Notes, Results: convertResults{result.Dropped}}, nil
}

// fromGGUF applies the options to a model that needs no conversion.
func (c *Convert) fromGGUF(p *planner) (*convert.Result, error) {
	if c.MMProj {
		return nil, errors.New("a GGUF holds no vision tower to convert; name the checkpoint")
	}
	model, err := p.model(c.From)
	if err != nil {
		return nil, err
	}
	result := &convert.Result{Model: model}
	if c.NoMTP {
		stripped := graft.Strip(model)
		result.Model, result.Dropped = stripped.Model, stripped.Removed
	}
	if c.PreTokenizer != "" {
		result.Model.Metadata.Set("tokenizer.ggml.pre", c.PreTokenizer)
	}
	if c.Type != nil {
		retyped, err := quantize.New(result.Model, quantize.Options{Type: c.Type.String()})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.From.Name, err)
		}
		result.Model = retyped.Model
	}
	return result, nil
}

// checkpoint opens a source that is a folder. For any other input it returns nil.
func (p *planner) checkpoint(ref Ref) (*convert.Checkpoint, error) {
	if ref.source == nil || ref.source.file != "" {
		return nil, nil
	}
	return convert.Open(ref.source)
}

// finiteIfWritten makes a stage that copies floats into a file refuse NaN and
// infinity. In a lazy stage, that is left to the one that encodes them.
func (p *planner) finiteIfWritten(model *tensor.Model) *tensor.Model {
	if p.step.File != "" {
		for i, t := range model.Tensors {
			model.Tensors[i] = quantize.Finite(t)
		}
	}
	return model
}
