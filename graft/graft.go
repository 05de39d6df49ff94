// Package graft counts and compares models' tensors, and moves an MTP head from
// one model onto another.
package graft

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// Version numbers grafting. A change that moves its bytes raises it.
const Version = 1

const embeddings = "token_embd.weight"

// ErrNoHead refuses a donor that has nothing to give.
var ErrNoHead = errors.New("the donor has no MTP head")

// A Result is a trunk with its new head.
type Result struct {
	Model *tensor.Model
	// Added names the donor's tensors, and Removed those of the trunk's old head.
	Added, Removed []string
}

// Graft puts the donor's head after the trunk's last block, in place of any
// head that was there. The trunk's other tensors keep their bytes.
func Graft(trunk *tensor.Model, donor *Donor) (*Result, error) {
	layers, _ := trunk.Blocks()
	holdsLastLayer := func(t tensor.Tensor) bool { block, _ := tensor.BlockOf(t.Name); return block == layers-1 }
	if layers < 1 || !slices.ContainsFunc(trunk.Tensors, holdsLastLayer) {
		return nil, errors.New("the trunk is not a whole language model; a draft, mmproj or ranks file cannot take a head")
	}
	head := headOf(donor.model)
	if _, heads := donor.model.Blocks(); head == nil || heads > len(head) {
		return nil, fmt.Errorf("%w among its %d tensors; choose a donor that has one", ErrNoHead, len(donor.census))
	}
	if err := convert.Complain("the donor does not fit; choose the model that the trunk was tuned from. The donor has", misfits(trunk, donor)); err != nil {
		return nil, err
	}
	result := Strip(trunk)
	model := result.Model
	for _, t := range head {
		model.Tensors = append(model.Tensors, t.Derive("graft", t.Rows))
		result.Added = append(result.Added, t.Name)
	}
	_, heads := donor.model.Blocks()
	convert.DeclareHeads(model, heads)
	copyHeadValues(model, donor.model)
	if convention := engine.TrainedConvention(donor.model); convention != "" {
		model.Metadata.Set(engine.ConventionKey, string(convention))
	}
	carryActivationRequests(model, trunk, donor.model)
	return result, nil
}

// Strip returns a model without its MTP head.
func Strip(model *tensor.Model) *Result {
	result := &Result{Model: model.Clone()}
	layers, heads := model.Blocks()
	if heads == 0 {
		return result
	}
	result.Model.Tensors = slices.DeleteFunc(result.Model.Tensors, func(t tensor.Tensor) bool {
		block, _ := tensor.BlockOf(t.Name)
		if block >= layers {
			result.Removed = append(result.Removed, t.Name)
		}
		return block >= layers
	})
	convert.DeclareHeads(result.Model, 0)
	result.Model.Metadata.Delete(engine.ConventionKey)
	carryActivationRequests(result.Model, model, model)
	return result
}

// inputScale matches the scales of activations and of the KV cache.
var inputScale = regexp.MustCompile(`\.(input|k|v)_scale$`)

// headOf returns the tensors of a model's MTP blocks. Tensor scales are folded
// into their weights: with one in its head, llama.cpp refuses a trunk unless MTP is on.
func headOf(model *tensor.Model) (head []tensor.Tensor) {
	for _, e := range OfModel(model) {
		if e.Part != convert.Head || inputScale.MatchString(e.Name) {
			continue
		}
		if module, isScale := strings.CutSuffix(e.Name, ".scale"); isScale {
			if weight, found := model.Tensor(module + ".weight"); found && convert.HasTensorScale(model, weight) {
				continue
			}
		}
		t, _ := convert.Unscaled(model, e.Name)
		head = append(head, t)
	}
	slices.SortFunc(head, quantize.FileOrder)
	return head
}

// copyHeadValues gives the arrays that have a value for each block the donor's values for its head.
func copyHeadValues(model, donor *tensor.Model) {
	layers, heads := donor.Blocks()
	for _, entry := range donor.Metadata {
		value, _ := tensor.Lookup[any](model.Metadata, entry.Key)
		ours, theirs := reflect.ValueOf(value), reflect.ValueOf(entry.Value)
		if convert.IsPerBlock(model, entry.Key) && convert.IsPerBlock(donor, entry.Key) && ours.Type() == theirs.Type() {
			model.Metadata.Set(entry.Key, reflect.AppendSlice(ours.Slice3(0, layers, layers), theirs.Slice(layers, layers+heads)).Interface())
		}
	}
}

// carryActivationRequests keeps each NVFP4 weight's request for 8-bit
// activations from the model that the weight came from.
func carryActivationRequests(model, trunk, donor *tensor.Model) {
	layers, _ := model.Blocks()
	var names []string
	for _, t := range model.Tensors {
		from := trunk
		if block, _ := tensor.BlockOf(t.Name); block >= layers {
			from = donor
		}
		if t.Type == tensor.NVFP4 && quantize.AsksFor8BitActivations(from.Metadata, t.Name) {
			names = append(names, t.Name)
		}
	}
	quantize.AskFor8BitActivations(&model.Metadata, names)
}
