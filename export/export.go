// Package export plans checkpoints for vLLM: compressed-tensors with integer or NVFP4
// weights, or plain floats. It works on a model in its checkpoint's layout, and reads
// headers only: rows are encoded when they are asked for.
package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// Version numbers the exporter with its encoders. A change that moves bytes raises it.
const Version = codec.Version

// Options say what to write. Zero takes the default.
type Options struct {
	Type         string   `json:"type" jsonschema:"w4a16, w8a16, nvfp4 or bf16: the type of the projections that no rule finds"`
	Rules        []string `json:"rules,omitempty" jsonschema:"types by module name, each as REGEXP=TYPE, such as linear_attn=int8 or down_proj=int4:64; the first match wins"`
	GroupSize    int      `json:"group_size,omitempty" jsonschema:"the weights that share an integer scale: 32, 64 or 128, the default"`
	Requantize   bool     `json:"requantize,omitempty" jsonschema:"allow a source whose weights have 4 bits already"`
	KVCache      bool     `json:"kv_cache,omitempty" jsonschema:"calibrate FP8 scales for the KV cache"`
	GPUs         int      `json:"gpus,omitempty" jsonschema:"the GPUs that will share the model, for the checks and the memory estimate; 1 by default"`
	ServeContext int      `json:"serve_context,omitempty" jsonschema:"the tokens of one sequence, for the memory estimate; by default the model's context"`
}

// A Plan is an exported checkpoint that has not been computed yet.
type Plan struct {
	Options
	// Dropped names the source's tensors that are left out, such as its activation scales.
	Dropped []string

	geometry *convert.Config
	floats   tensor.Type
	heads    int
	modules  []*module
	// others are copied as they are: the vision tower.
	others      []tensor.Tensor
	cacheScales map[string]tensor.Tensor
	// places numbers the source's tensors in file order.
	places map[string]int

	sourceConfig []byte
	companions   []File
}

// New plans the export of a checkpoint.
func New(checkpoint *convert.Checkpoint, options Options) (*Plan, error) {
	c := checkpoint.Config
	options.GroupSize, options.GPUs = cmp.Or(options.GroupSize, 128), cmp.Or(options.GPUs, 1)
	options.ServeContext = cmp.Or(options.ServeContext, int(c.Context))
	p := &Plan{Options: options, geometry: c, floats: floatType(checkpoint), others: checkpoint.Part(convert.Vision)}
	if err := cmp.Or(p.checkServing(), checkTower(p.others)); err != nil {
		return nil, err
	}
	p.places = map[string]int{}
	for i, t := range checkpoint.Tensors {
		p.places[t.Name] = i
	}
	if checkpoint.Part(convert.Head) != nil {
		p.heads = 1
	}
	if err := p.chooseSchemes(checkpoint); err != nil {
		return nil, err
	}
	if err := checkLoadable(p.modules, int64(p.GPUs)); err != nil {
		return nil, err
	}
	p.planMatrices()
	if err := p.planCacheScales(); err != nil {
		return nil, err
	}
	return p, p.readCompanions(checkpoint.Folder)
}

// floatType keeps F16, which BF16 cannot hold, and is otherwise BF16.
func floatType(checkpoint *convert.Checkpoint) tensor.Type {
	halfEmbedding := func(t tensor.Tensor) bool {
		return t.Type == tensor.F16 && convert.ShortName(t.Name) == "embed_tokens.weight"
	}
	if slices.ContainsFunc(checkpoint.Tensors, halfEmbedding) {
		return tensor.F16
	}
	return tensor.BF16
}

func (p *Plan) checkServing() error {
	const mostTokens = 1 << 30
	c, gpus := p.geometry, int64(p.GPUs)
	switch {
	case p.ServeContext < 1 || p.ServeContext > mostTokens:
		return fmt.Errorf("the context to serve is %d tokens: use 1 to %d", p.ServeContext, mostTokens)
	case gpus < 1 || c.Heads%gpus != 0 || c.KVHeads%gpus != 0 && gpus%c.KVHeads != 0:
		return fmt.Errorf("vLLM cannot share %d attention heads and %d key-value heads among %d GPUs: choose a count that divides them", c.Heads, c.KVHeads, gpus)
	case c.KeyHeads%gpus != 0:
		return fmt.Errorf("vLLM cannot share DeltaNet's %d key heads among %d GPUs: choose a count that divides them", c.KeyHeads, gpus)
	}
	return nil
}

// checkTower refuses a vision tower that only the source's quantization_config explains.
func checkTower(tower []tensor.Tensor) error {
	for _, t := range tower {
		if strings.HasSuffix(t.Name, ".weight") && !t.Type.IsFloat() || strings.HasSuffix(t.Name, ".weight_packed") {
			return fmt.Errorf("the vision tower is quantized (%s is %v), and export copies it as floats: start from the model's BF16 or F16 release", t.Name, t.Type)
		}
	}
	return nil
}

func (p *Plan) chooseSchemes(checkpoint *convert.Checkpoint) error {
	otherwise, err := parseScheme(p.Type, p.GroupSize)
	if err != nil {
		return err
	}
	rules, err := parseRules(p.Rules, p.GroupSize)
	if err != nil {
		return err
	}
	weights, dropped, err := checkpoint.Floats(p.floats)
	if err != nil {
		return err
	}
	p.Dropped = dropped
	for _, w := range weights {
		m := &module{Stored: w}
		if err := m.choose(rules, otherwise); err != nil {
			return err
		}
		if m.FourBit && m.scheme != plain && !p.Requantize {
			return fmt.Errorf("%s has 4 bits already; %w", m.name(), quantize.ErrQuantized)
		}
		p.modules = append(p.modules, m)
	}
	for _, r := range rules {
		if !r.decides {
			return fmt.Errorf("rule %q finds no projection, or only those that an earlier rule takes: put narrow rules first, and match a name as the checkpoint has it, such as self_attn.q_proj", r.text)
		}
	}
	return nil
}

// Quantizes reports whether any weight is written as other than plain floats.
func (p *Plan) Quantizes() bool {
	return slices.ContainsFunc(p.modules, func(m *module) bool { return m.scheme != plain })
}

func (p *Plan) planMatrices() {
	type fusedSet struct {
		name   string
		expert int
	}
	fused := map[fusedSet][]*matrix{}
	for _, m := range p.modules {
		if m.scheme == plain {
			continue
		}
		for expert, part := range m.Parts {
			m.matrices = append(m.matrices, newMatrix(part, m.scheme))
			if set := (fusedSet{m.fusedName(), expert}); m.scheme.nvfp4 {
				fused[set] = append(fused[set], m.matrices[expert])
			}
		}
	}
	for _, matrices := range fused {
		shareTensorScale(matrices)
	}
}

// planCacheScales stands scales of 1 in until CalibrateCache finds them.
func (p *Plan) planCacheScales() (err error) {
	if !p.KVCache {
		return nil
	}
	if !p.Quantizes() {
		return errors.New("KV-cache scales are part of a quantized checkpoint: choose a type other than bf16")
	}
	p.cacheScales = map[string]tensor.Tensor{}
	for block := 0; block < p.geometry.Layers+p.heads && err == nil; block++ {
		err = p.setCacheScales(block, largestFP8, largestFP8)
	}
	return err
}

func (m *module) tensors() (all []tensor.Tensor) {
	for i, part := range m.Parts {
		if m.scheme == plain {
			all = append(all, quantize.Finite(part))
		} else {
			all = append(all, m.matrices[i].tensors()...)
		}
	}
	return all
}

// units lists the tensors in runs that stay in one shard, in the source's order.
func (p *Plan) units() (units [][]tensor.Tensor) {
	for _, m := range p.modules {
		all := m.tensors()
		units = slices.AppendSeq(units, slices.Chunk(all, len(all)/len(m.Parts)))
	}
	for _, t := range p.others {
		units = append(units, []tensor.Tensor{quantize.Finite(t)})
	}
	slices.SortStableFunc(units, func(a, b []tensor.Tensor) int {
		first, second := a[0].Origin.Spans[0], b[0].Origin.Spans[0]
		return cmp.Or(cmp.Compare(p.places[first.Tensor], p.places[second.Tensor]), cmp.Compare(first.Offset, second.Offset))
	})
	for _, name := range slices.Sorted(maps.Keys(p.cacheScales)) {
		units = append(units, []tensor.Tensor{p.cacheScales[name]})
	}
	return units
}

// Tensors lists all that the shards hold.
func (p *Plan) Tensors() []tensor.Tensor { return slices.Concat(p.units()...) }
