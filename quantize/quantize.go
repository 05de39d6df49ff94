// Package quantize turns a model into one whose matrices have narrower types. It
// reads headers only: rows are encoded when they are asked for.
package quantize

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// Version numbers the type rules and encoders together. A change that moves an
// output's bytes raises it.
const Version = codec.Version

// Options say which types to write, and how. Names may be in any letter case.
type Options struct {
	// Type is one of Mixes, such as "nvfp4" or "q4_k_m".
	Type string
	// Embeddings and Output name the types of those two tensors. Tied embeddings
	// take Output when Embeddings is empty.
	Embeddings, Output string
	// Rules have the form "REGEXP=TYPE". The first whose expression is found in a
	// tensor's name gives its type.
	Rules []string
	// Engine is "llama.cpp", "memra" or empty. It narrows the types.
	Engine string
	// Imatrix, if present, weighs the search for block scales.
	Imatrix *Imatrix
	// Calibrated gives the mixes that go with an imatrix, even if there is none yet.
	Calibrated bool
	// Reference asks for llama-quantize's bytes, which rules out tensor scales.
	Reference bool
	// NoTensorScales leaves out the ".scale" tensors beside NVFP4 weights.
	NoTensorScales bool
	// FourBitActivations lets llama.cpp round the inputs of NVFP4 weights to 4
	// bits on Blackwell, where the file would otherwise ask for 8.
	FourBitActivations bool
	// Requantize allows encoding tensors that are already quantized.
	Requantize bool
}

// A Choice is the type of one matrix.
type Choice struct {
	Name   string
	Values int64
	// Type differs from Wanted after a fallback.
	From, Wanted, Type tensor.Type
	// Explicit means that a rule, or the embedding or output type, named it.
	Explicit bool
	// Copied means that the source's bytes pass through.
	Copied bool
	// Unweighted means that there is an imatrix, with no entry for this matrix.
	Unweighted bool
	// UnseenExperts counts the experts that the imatrix's text never reached.
	UnseenExperts int
}

// A Plan is a quantized model that has not been computed yet.
type Plan struct {
	Model *tensor.Model
	// Choices lists the matrices that can be quantized, in file order.
	Choices []Choice

	opts     Options
	encoders map[string]*encoder
}

// New plans the quantization of model, which it leaves unchanged.
func New(model *tensor.Model, opts Options) (*Plan, error) {
	sorted := model.Clone()
	slices.SortStableFunc(sorted.Tensors, FileOrder)
	chooser, err := newChooser(sorted, opts)
	if err != nil {
		return nil, err
	}
	p := &Plan{Model: &tensor.Model{Metadata: sorted.Metadata}, opts: opts, encoders: map[string]*encoder{}}
	sides := newSideTensors(sorted)
	for _, t := range sorted.Tensors {
		if !chooser.quantizable(t) {
			continue
		}
		choice, err := chooser.choose(t)
		if err != nil {
			return nil, err
		}
		if err := p.add(t, choice, sides); err != nil {
			return nil, err
		}
	}
	if err := chooser.checkRulesUsed(); err != nil {
		return nil, err
	}
	if opts.Imatrix != nil && len(p.encoders) > 0 && !slices.ContainsFunc(p.Choices, opts.Imatrix.covers) {
		return nil, fmt.Errorf("the imatrix names none of this model's tensors: make one from this model with ingot calibrate")
	}
	for _, t := range sorted.Tensors {
		if p.encoders[t.Name] == nil && !sides.dropped[t.Name] {
			p.Model.Tensors = append(p.Model.Tensors, Finite(t))
		}
	}
	slices.SortStableFunc(p.Model.Tensors, FileOrder)
	p.describe(chooser.mix.fileType)
	return p, nil
}

// add records a choice, and plans the matrix's encoding unless it is copied.
func (p *Plan) add(t tensor.Tensor, choice Choice, sides *sideTensors) error {
	source := sides.source(t)
	scaled := choice.Type == tensor.NVFP4 && !p.opts.NoTensorScales && !p.opts.Reference && sides.portable(t)
	// A side tensor that some engine would refuse or ignore has to be folded in.
	choice.Copied = choice.Type == t.Type && (!source.scaled() || scaled)
	if !choice.Copied {
		if err := source.check(choice.Type, p.opts.Requantize); err != nil {
			return err
		}
		e := &encoder{source: source, typ: choice.Type, reference: p.opts.Reference}
		if p.opts.Imatrix != nil && choice.Type.IsQuantized() {
			var err error
			if e.importance, choice.UnseenExperts, err = p.opts.Imatrix.importance(t); err != nil {
				return err
			}
			choice.Unweighted = e.importance == nil
		}
		sides.drop(t)
		p.encoders[t.Name] = e
		p.Model.Tensors = append(p.Model.Tensors, e.tensors(scaled)...)
	}
	p.Choices = append(p.Choices, choice)
	return nil
}

// FileOrder is llama.cpp's: global tensors, then blocks by number, then by name.
func FileOrder(a, b tensor.Tensor) int {
	blockA, _ := tensor.BlockOf(a.Name)
	blockB, _ := tensor.BlockOf(b.Name)
	return cmp.Or(cmp.Compare(blockA, blockB), cmp.Compare(a.Name, b.Name))
}

const (
	extraNamesKey  = "general.tensor_extra.name"
	fourBitsKey    = "general.tensor_extra.prec_a4"
	imatrixKeyStem = "quantize.imatrix."
)

// describe brings the metadata in line with the new tensors.
func (p *Plan) describe(fileType uint32) {
	metadata := &p.Model.Metadata
	metadata.Set("general.quantization_version", uint32(2))
	metadata.Set("general.file_type", fileType)

	AskFor8BitActivations(metadata, p.names(func(c Choice) bool { return c.Type == tensor.NVFP4 && !p.opts.FourBitActivations }))

	// llama-quantize also records two local paths under this stem.
	*metadata = slices.DeleteFunc(*metadata, func(e tensor.Entry) bool { return strings.HasPrefix(e.Key, imatrixKeyStem) })
	if imatrix := p.opts.Imatrix; imatrix != nil {
		metadata.Set(imatrixKeyStem+"entries_count", uint32(len(imatrix.Entries)))
		metadata.Set(imatrixKeyStem+"chunks_count", uint32(imatrix.Chunks))
	}
}

// AsksFor8BitActivations reports whether the metadata has that request for a weight.
func AsksFor8BitActivations(metadata tensor.Metadata, name string) bool {
	listed, _ := tensor.Lookup[[]string](metadata, extraNamesKey)
	fourBits, _ := tensor.Lookup[[]bool](metadata, fourBitsKey)
	i := slices.Index(listed, name)
	return i >= 0 && i < len(fourBits) && !fourBits[i]
}

// AskFor8BitActivations lists the NVFP4 weights, and no others, whose inputs
// llama.cpp is not to round to 4 bits on Blackwell.
func AskFor8BitActivations(metadata *tensor.Metadata, names []string) {
	metadata.Delete(extraNamesKey)
	metadata.Delete(fourBitsKey)
	if len(names) > 0 {
		metadata.Set(extraNamesKey, names)
		metadata.Set(fourBitsKey, make([]bool, len(names)))
	}
}
