package convert

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// Version numbers the conversion. A change that moves its bytes raises it.
const Version = 1

// MissingHeadNote is the note for a checkpoint that has lost its MTP head.
const MissingHeadNote = ConfigName + " declares an MTP head but the shards hold none, so the model has none; ingot graft adds one"

// Options choose what a conversion yields.
type Options struct {
	// Type is the type of matrices: F32, F16 or BF16. Nil keeps each as stored,
	// and expands FP8 and integer weights to BF16. NVFP4 stays NVFP4 where it can.
	Type *tensor.Type
	// NoMTP leaves the MTP head out.
	NoMTP bool
	// PreTokenizer names the split rule of a tokenizer that ingot does not know.
	PreTokenizer string
}

// Check refuses options that no conversion can meet.
func (o Options) Check() error {
	if o.Type != nil && !o.Type.IsFloat() {
		return fmt.Errorf("conversion writes f32, f16 or bf16; for %v, quantize", *o.Type)
	}
	return nil
}

// A Result is a converted model, and what its receipt and its user should be told.
type Result struct {
	Model *tensor.Model
	// Dropped names the stored tensors that the model leaves out.
	Dropped []string
	// Notes are single lines for the user.
	Notes []string
}

// Load opens any source as a model: the named GGUF file of the folder, whole or
// split, or for an empty name the folder's checkpoint with the default options.
func Load(folder tensor.Folder, file string) (*tensor.Model, error) {
	if safetensors.IsFile(file) || file == ConfigName {
		return nil, fmt.Errorf("%s is one file of a checkpoint; name its folder, %s", file, folder.Name())
	}
	if file != "" {
		model, err := gguf.Open(folder, file)
		if err != nil {
			return nil, err
		}
		return Normalize(model)
	}
	checkpoint, err := Open(folder)
	if err != nil {
		return nil, err
	}
	result, err := checkpoint.Convert(Options{})
	if err != nil {
		return nil, err
	}
	return result.Model, nil
}

// Convert plans the language model, with its MTP head if the shards hold one.
func (c *Checkpoint) Convert(options Options) (*Result, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	result := &Result{Model: &tensor.Model{}}
	stored, weights, head := c.Part(Trunk), c.Config.TrunkWeights(), c.Part(Head)
	if tower := c.Part(Vision); tower != nil {
		result.drop(tower)
		result.Notes = append(result.Notes, c.Config.towerNote(len(tower)))
	}
	switch {
	case options.NoMTP:
		result.drop(head)
		head = nil
	case head != nil:
		stored, weights = append(stored, head...), append(weights, c.Config.HeadWeights()...)
	case c.Config.DeclaredHeads > 0:
		result.Notes = append(result.Notes, MissingHeadNote)
	}
	m := newMapper(c.Config, options.Type, stored)
	if err := m.convert(weights); err != nil {
		return nil, fmt.Errorf("%s: %w", c.Folder.Name(), err)
	}
	model := result.Model
	model.Tensors, result.Dropped = m.converted, append(result.Dropped, m.dropped...)
	if c.Config.Rope.Type == "llama3" {
		model.Tensors = append(model.Tensors, llama3Divisors(c.Config))
	}
	slices.SortFunc(model.Tensors, quantize.FileOrder)

	if err := c.describe(model); err != nil {
		return nil, err
	}
	vocabulary, err := tokenizer.FromCheckpoint(c.Folder, tokenizer.Options{
		Rows: int(c.Config.Vocabulary), Architecture: c.Config.Architecture(), Pre: options.PreTokenizer,
	})
	if errors.Is(err, tokenizer.ErrUnknownSplit) {
		err = fmt.Errorf("%w; name llama.cpp's rule for it with ingot convert --pre-tokenizer (pre_tokenizer in a convert stage)", err)
	}
	if err != nil {
		return nil, err
	}
	model.Metadata = append(model.Metadata, vocabulary...)
	if head != nil {
		DeclareHeads(model, 1)
	}
	if caveat := c.Config.architecture.caveat; caveat != nil && caveat(c.Config) != "" {
		result.Notes = append(result.Notes, caveat(c.Config))
	}
	askFor8BitActivations(model)
	if m.expanded != nil {
		result.Notes = append(result.Notes, fmt.Sprintf("%d NVFP4 tensors, such as %s, became floats: not every engine applies a tensor scale there", len(m.expanded), m.expanded[0]))
	}
	return result, nil
}

// askFor8BitActivations marks the NVFP4 weights that were not calibrated for 4-bit ones.
func askFor8BitActivations(model *tensor.Model) {
	var names []string
	for _, t := range model.Tensors {
		if t.Type != tensor.NVFP4 {
			continue
		}
		if _, calibrated := model.Tensor(tensor.InputScaleName(t.Name)); !calibrated {
			names = append(names, t.Name)
		}
	}
	quantize.AskFor8BitActivations(&model.Metadata, names)
}

func (r *Result) drop(tensors []tensor.Tensor) {
	for _, t := range tensors {
		r.Dropped = append(r.Dropped, t.Name)
	}
}
