package convert

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// HeadConfig reads from a GGUF model's metadata the fields that decide its MTP
// head's tensors. It fails for architectures whose heads ingot cannot convert.
func HeadConfig(model *tensor.Model) (*Config, error) {
	i := slices.IndexFunc(architectures, func(a *architecture) bool { return a.name == model.Architecture() })
	if i < 0 || architectures[i].head == nil {
		return nil, fmt.Errorf("ingot knows no MTP head for the %q architecture in a checkpoint's layout", model.Architecture())
	}
	c := architectures[i].newConfig()
	c.Layers, _ = model.Blocks()
	if c.Layers < 1 || c.Layers > maxLayers {
		return nil, fmt.Errorf("the model's metadata gives it %d layers", c.Layers)
	}
	rotary, _ := model.Metadata.Int(model.Key("rope.dimension_count"))
	for key, field := range map[string]*int64{
		"embedding_length": &c.Hidden, "feed_forward_length": &c.Intermediate, "expert_count": &c.Experts, "expert_used_count": &c.ExpertsUsed,
		"attention.head_count": &c.Heads, "attention.head_count_kv": &c.KVHeads, "attention.key_length": &c.HeadSize,
		"expert_feed_forward_length": &c.ExpertIntermediate, "expert_shared_feed_forward_length": &c.SharedIntermediate,
	} {
		value, _ := model.Metadata.Int(model.Key(key))
		*field = int64(value)
	}
	c.Rope.Partial = float64(rotary) / float64(c.HeadSize)
	for _, w := range c.HeadWeights() {
		if slices.Min(w.Shape) < 1 || slices.Max(w.Shape) > maxSize {
			return nil, fmt.Errorf("the model's metadata gives %s the impossible shape %v", w.GGUF, w.Shape)
		}
	}
	return c, nil
}

// ConvertHead plans a model that has the config's metadata and, of its tensors,
// only the MTP block, which it makes from the stored "mtp.*" tensors.
func (c *Config) ConvertHead(stored []tensor.Tensor) (*tensor.Model, error) {
	m := newMapper(c, nil, stored)
	if err := m.convert(c.HeadWeights()); err != nil {
		return nil, err
	}
	model := &tensor.Model{Tensors: m.converted}
	slices.SortFunc(model.Tensors, quantize.FileOrder)
	model.Metadata.Set("general.architecture", c.Architecture())
	c.describe(model)
	DeclareHeads(model, 1)
	return model, nil
}

// ExportHead is the inverse of ConvertHead. It returns a model's MTP block as
// Qwen3.5 ships it: BF16 "mtp.*" tensors, with each expert apart.
func ExportHead(model *tensor.Model) (stored []tensor.Tensor, err error) {
	config, err := HeadConfig(model)
	if err != nil {
		return nil, err
	}
	for _, w := range config.HeadWeights() {
		t, found := Unscaled(model, w.GGUF)
		if !found || !tensor.SameShape(t.Shape, w.Shape) {
			return nil, fmt.Errorf("the model has no tensor %s of shape %v", w.GGUF, w.Shape)
		}
		if w.AddOne {
			t = mapValues(t, "-1", func(x float32) float32 { return x - 1 })
		}
		t = cast(t, tensor.BF16)
		t.Name, t.Shape = w.Name, w.Shape
		if !w.IsStack() {
			stored = append(stored, t)
			continue
		}
		for i := range w.Shape[0] {
			expert := t.Slice(i*w.Shape[1], w.Shape[1])
			expert.Name = w.Expert(i)
			stored = append(stored, expert)
		}
	}
	return stored, nil
}

// Unscaled returns a tensor that needs no side tensor: the model's own, or, if
// it has a tensor scale, its values in BF16 with that scale applied.
func Unscaled(model *tensor.Model, name string) (tensor.Tensor, bool) {
	source, found := quantize.SourceOf(model, name)
	if !found || !HasTensorScale(model, source.Tensor) {
		return source.Tensor, found
	}
	return computed(source.Tensor, "apply tensor scale, to BF16", tensor.BF16, byExpert(source.ExpertRows(), source.Cols(),
		func(first, _ int64, dst []float32) error { return source.Read(first, dst) })), true
}

// HasTensorScale reports whether the model multiplies a weight by one value, or
// by one for each expert. Some architectures use the name ".scale" for other things.
func HasTensorScale(model *tensor.Model, weight tensor.Tensor) bool {
	scale, found := model.Tensor(tensor.ScaleName(weight.Name))
	return found && weight.Values() > 0 && (scale.Values() == 1 || scale.Values() == quantize.Experts(weight))
}
