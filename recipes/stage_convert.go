package recipes

import (
	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("convert", convert.Version, &Convert{}) }

// Convert turns a checkpoint into a GGUF model.
type Convert struct {
	From         Ref          `json:"from" jsonschema:"a checkpoint, or a GGUF to take as it is"`
	Type         *tensor.Type `json:"type,omitempty" jsonschema:"f32, f16 or bf16; by default matrices stay as stored"`
	NoMTP        bool         `json:"no_mtp,omitempty" jsonschema:"leave the MTP head out"`
	PreTokenizer string       `json:"pre_tokenizer,omitempty" jsonschema:"the split rule of a tokenizer that ingot does not know"`
}

func (c *Convert) plan(p *planner) (*work, error) {
	from, err := p.input(c.From)
	if err != nil {
		return nil, err
	}
	if from.File != "" {
		model, err := p.model(c.From)
		return &work{Model: model}, err
	}
	checkpoint, err := convert.Open(from)
	if err != nil {
		return nil, err
	}
	result, err := checkpoint.Convert(convert.Options{Type: c.Type, NoMTP: c.NoMTP, PreTokenizer: c.PreTokenizer})
	if err != nil {
		return nil, err
	}
	return &work{Model: result.Model, Notes: result.Notes, Results: map[string]any{"dropped": result.Dropped}}, nil
}
