package engine

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// ErrUnsupported marks a well-formed model that the engine has no forward pass for.
var ErrUnsupported = errors.New("the engine cannot run this model")

// A family is what an architecture's name says and its tensors do not.
type family struct {
	adjacentPairs   bool
	normedHeads     bool
	gatedAttention  bool
	feedForwardNorm string
}

var families = map[string]family{
	"llama":     {adjacentPairs: true, feedForwardNorm: "ffn_norm"},
	"qwen2":     {feedForwardNorm: "ffn_norm"},
	"qwen3":     {normedHeads: true, feedForwardNorm: "ffn_norm"},
	"qwen3moe":  {normedHeads: true, feedForwardNorm: "ffn_norm"},
	"qwen35":    {normedHeads: true, gatedAttention: true, feedForwardNorm: "post_attention_norm"},
	"qwen35moe": {normedHeads: true, gatedAttention: true, feedForwardNorm: "post_attention_norm"},
}

// Geometry is a model's sizes, read from its metadata.
type Geometry struct {
	Width, Vocabulary, Context int
	// Blocks counts the trunk's blocks. With HasHead, an MTP block follows them.
	Blocks  int
	HasHead bool
	Epsilon float32

	// Attention and DeltaNet lack the weights of any one block.
	Attention backend.AttentionConfig
	DeltaNet  backend.DeltaNetConfig

	// FeedForward is the hidden size of the dense network, or of one expert.
	FeedForward          int
	Experts, ExpertsUsed int
	SharedExpert         int

	family
}

// maxSize is above every count and width of a real model, and low enough that
// products of sizes cannot overflow.
const maxSize = 1 << 24

// sizes reads integer keys and remembers the first that is missing or absurd.
type sizes struct {
	model *tensor.Model
	err   error
}

func (s *sizes) optional(key string, otherwise int) int {
	value, ok := s.model.Metadata.Int(s.model.Key(key))
	if !ok {
		return otherwise
	}
	if (value < 0 || value > maxSize) && s.err == nil {
		s.err = fmt.Errorf("metadata %s is %d, outside 0 to %d: convert the model again", s.model.Key(key), value, maxSize)
	}
	return value
}

func (s *sizes) required(key string) int {
	value := s.optional(key, 0)
	if value == 0 && s.err == nil {
		s.err = fmt.Errorf("metadata %s is missing or zero: convert the model again", s.model.Key(key))
	}
	return max(value, 1)
}

// ReadGeometry reads a model's sizes, and refuses one that the engine cannot run.
func ReadGeometry(model *tensor.Model) (Geometry, error) {
	kind, ok := families[model.Architecture()]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(families)), ", ")
		return Geometry{}, fmt.Errorf("%w: its architecture is %q, and the engine has %s", ErrUnsupported, model.Architecture(), known)
	}
	embedding, ok := model.Tensor(embeddingName)
	if !ok {
		return Geometry{}, fmt.Errorf("tensor %s is missing: give a whole model", embeddingName)
	}
	s := sizes{model: model}
	g := Geometry{
		Width:      s.required("embedding_length"),
		Vocabulary: int(embedding.RowCount()),
		Context:    s.required("context_length"),
		Blocks:     s.required("block_count") - s.optional("nextn_predict_layers", 0),
		Experts:    s.optional("expert_count", 0),
		family:     kind,
	}
	_, g.HasHead = model.Tensor(tensor.BlockName(g.Blocks, joinName+".weight"))
	g.Epsilon, _ = tensor.Lookup[float32](model.Metadata, model.Key("attention.layer_norm_rms_epsilon"))
	g.readFeedForward(&s)
	g.readMixers(&s)
	if s.err != nil {
		return Geometry{}, s.err
	}
	if err := g.readRotation(&s); err != nil {
		return Geometry{}, err
	}
	return g, g.check(&s)
}

func (g *Geometry) readFeedForward(s *sizes) {
	if g.Experts > 0 {
		g.ExpertsUsed = s.required("expert_used_count")
		g.FeedForward = s.optional("expert_feed_forward_length", 0)
		g.SharedExpert = s.optional("expert_shared_feed_forward_length", 0)
	}
	if g.FeedForward == 0 {
		g.FeedForward = s.required("feed_forward_length")
	}
}

func (g *Geometry) readMixers(s *sizes) {
	heads := s.required("attention.head_count")
	g.Attention = backend.AttentionConfig{
		Heads:         heads,
		KVHeads:       s.optional("attention.head_count_kv", heads),
		HeadSize:      s.optional("attention.key_length", g.Width/heads),
		Gated:         g.gatedAttention,
		AdjacentPairs: g.adjacentPairs,
		Epsilon:       g.Epsilon,
	}
	if valueHeads := s.optional("ssm.time_step_rank", 0); valueHeads > 0 {
		g.DeltaNet = backend.DeltaNetConfig{KeyHeads: s.required("ssm.group_count"), ValueHeads: valueHeads, Epsilon: g.Epsilon}
	}
}

func (g *Geometry) readRotation(s *sizes) error {
	model := s.model
	base, ok := tensor.Lookup[float32](model.Metadata, model.Key("rope.freq_base"))
	if !ok {
		base = 10000
	}
	stretch := float32(1)
	switch scaling, _ := tensor.Lookup[string](model.Metadata, model.Key("rope.scaling.type")); scaling {
	case "", "none":
	case "linear":
		stretch, _ = tensor.Lookup[float32](model.Metadata, model.Key("rope.scaling.factor"))
	default:
		return fmt.Errorf("%w: it scales rotary positions by %q, and the engine has linear and llama3", ErrUnsupported, scaling)
	}
	pairs := min(s.optional("rope.dimension_count", g.Attention.HeadSize), g.Attention.HeadSize) / 2
	l := loader{model: model, block: -1}
	divisors := l.optionalVector("rope_freqs.weight", pairs)
	for i := range pairs {
		frequency := float32(math.Pow(float64(base), -float64(i)/float64(pairs))) / stretch
		if divisors != nil {
			frequency /= divisors[i]
		}
		g.Attention.Frequencies = append(g.Attention.Frequencies, frequency)
	}
	return l.err
}

func (g *Geometry) check(s *sizes) error {
	a := g.Attention
	switch {
	case s.err != nil:
		return s.err
	case !slices.Contains([]int{64, 128, 256}, a.HeadSize):
		return fmt.Errorf("%w: its attention heads have %d values, and the engine has 64, 128 and 256", ErrUnsupported, a.HeadSize)
	case s.optional("ssm.state_size", backend.DeltaHeadSize) != backend.DeltaHeadSize:
		return fmt.Errorf("%w: its DeltaNet heads do not have %d values", ErrUnsupported, backend.DeltaHeadSize)
	case g.Width%32 != 0 || g.FeedForward%32 != 0 || g.SharedExpert%32 != 0:
		return fmt.Errorf("%w: its widths are not multiples of 32", ErrUnsupported)
	case g.Blocks < 1 || a.KVHeads < 1 || a.Heads%a.KVHeads != 0 || g.ExpertsUsed > g.Experts:
		return errors.New("the metadata's counts of blocks, heads or experts contradict each other: convert the model again")
	}
	return nil
}

// projectedCols is the width of the widest product of any layer's normed input.
func (g *Geometry) projectedCols() int {
	a, d := g.Attention, g.DeltaNet
	widest := max(
		a.QueryCols()+2*a.KVHeads*a.HeadSize,
		d.Channels()+d.ValueHeads*(backend.DeltaHeadSize+2),
		2*g.SharedExpert+g.Experts+1,
		2*g.Width,
	)
	if g.Experts == 0 {
		widest = max(widest, 2*g.FeedForward)
	}
	return widest
}

// mixedCols is the width of the wider mixer's result.
func (g *Geometry) mixedCols() int {
	return max(g.Attention.Heads*g.Attention.HeadSize, g.DeltaNet.ValueHeads*backend.DeltaHeadSize, g.Width)
}
