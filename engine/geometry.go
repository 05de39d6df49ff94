package engine

import (
	"cmp"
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
	Width, Vocabulary int
	// Context is the most tokens of a sequence; a sliding window, if there is one, ends it.
	Context int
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

// ReadGeometry reads a whole model's sizes. It refuses, before any matrix is read,
// a model that the engine cannot run or would run wrongly.
func ReadGeometry(model *tensor.Model) (Geometry, error) {
	g, err := readSizes(model)
	if err != nil {
		return g, err
	}
	return g, g.checkTensors(model)
}

// readSizes also takes a draft, which lacks the trunk's blocks.
func readSizes(model *tensor.Model) (Geometry, error) {
	embedding, whole := model.Tensor(embeddingName)
	if _, ranked := model.Tensor(mapName); ranked && !whole {
		return Geometry{}, errors.New("it holds ranks and no model: give it as the ranks")
	}
	kind, ok := families[model.Architecture()]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(families)), ", ")
		return Geometry{}, fmt.Errorf("%w: its architecture is %q, and the engine has %s", ErrUnsupported, model.Architecture(), known)
	}
	if !whole {
		return Geometry{}, fmt.Errorf("tensor %s is missing: give a whole model", embeddingName)
	}
	s := keys{model: model}
	g := Geometry{
		Width:      s.required("embedding_length"),
		Vocabulary: int(embedding.RowCount()),
		Context:    s.required("context_length"),
		Blocks:     s.required("block_count") - s.optional("nextn_predict_layers", 0),
		Experts:    s.optional("expert_count", 0),
		Epsilon:    s.positive("attention.layer_norm_rms_epsilon", 0),
		family:     kind,
	}
	_, g.HasHead = model.Tensor(tensor.BlockName(g.Blocks, joinName+".weight"))
	// Within a sliding window, attention is the same as without one.
	g.Context = min(g.Context, cmp.Or(s.optional("attention.sliding_window", 0), g.Context))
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

func (g *Geometry) readFeedForward(s *keys) {
	if g.Experts > 0 {
		g.ExpertsUsed = s.required("expert_used_count")
		g.FeedForward = s.optional("expert_feed_forward_length", 0)
		g.SharedExpert = s.optional("expert_shared_feed_forward_length", 0)
	}
	if g.FeedForward == 0 {
		g.FeedForward = s.required("feed_forward_length")
	}
}

func (g *Geometry) readMixers(s *keys) {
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

func (g *Geometry) readRotation(s *keys) error {
	model := s.model
	base, stretch := s.positive("rope.freq_base", 10000), float32(1)
	switch scaling, _ := tensor.Lookup[string](model.Metadata, model.Key("rope.scaling.type")); scaling {
	case "none":
	case "":
		// Older files name a linear factor and no type.
		stretch = s.positive("rope.scaling.factor", s.positive("rope.scale_linear", 1))
	case "linear":
		stretch = s.positive("rope.scaling.factor", 0)
	default:
		return fmt.Errorf("%w: it scales rotary positions by %q, and the engine has linear and llama3", ErrUnsupported, scaling)
	}
	pairs := min(s.optional("rope.dimension_count", g.Attention.HeadSize), g.Attention.HeadSize) / 2
	l := loader{model: model, block: -1}
	divisors := l.optionalVector(divisorsName, pairs)
	for i := range pairs {
		frequency := float32(math.Pow(float64(base), -float64(i)/float64(pairs))) / stretch
		if divisors != nil {
			frequency /= divisors[i]
		}
		g.Attention.Frequencies = append(g.Attention.Frequencies, frequency)
	}
	return l.err
}

func (g *Geometry) check(s *keys) error {
	a, stateSize := g.Attention, s.optional("ssm.state_size", backend.DeltaHeadSize)
	switch {
	case s.err != nil:
		return s.err
	case !slices.Contains([]int{64, 128, 256}, a.HeadSize):
		return fmt.Errorf("%w: its attention heads have %d values, and the engine has 64, 128 and 256", ErrUnsupported, a.HeadSize)
	case stateSize != backend.DeltaHeadSize:
		return fmt.Errorf("%w: its DeltaNet heads do not have %d values", ErrUnsupported, backend.DeltaHeadSize)
	case g.Width%32 != 0 || g.FeedForward%32 != 0 || g.SharedExpert%32 != 0:
		return fmt.Errorf("%w: its widths are not multiples of 32", ErrUnsupported)
	case len(a.Frequencies) == 0:
		return fmt.Errorf("%w: it has no rotary positions", ErrUnsupported)
	case g.Blocks < 1 || a.KVHeads < 1 || a.Heads%a.KVHeads != 0 || g.ExpertsUsed > g.Experts ||
		g.DeltaNet.ValueHeads%max(g.DeltaNet.KeyHeads, 1) != 0:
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
