package export

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	vectors "github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// largestFP8 is the largest E4M3 value.
const largestFP8 = 448

// A cacheWatcher is a back end that notes the largest key and value that attention stores.
type cacheWatcher struct {
	backend.Backend
	config     backend.AttentionConfig
	key, value float32
}

func (w *cacheWatcher) NewAttention(config backend.AttentionConfig, pages int) backend.Attention {
	w.config = config
	return w.Backend.NewAttention(config, pages)
}

func (w *cacheWatcher) Attend(dst, qkv backend.Matrix, layer backend.Attention) {
	c := w.config
	width := c.KVHeads * c.HeadSize
	stored := make([]float32, qkv.Rows*2*width)
	w.Download(stored, qkv.ColRange(c.QueryCols(), 2*width))
	for row := range slices.Chunk(stored, 2*width) {
		for key := range slices.Chunk(row[:width], c.HeadSize) {
			w.watchKey(key)
		}
		w.value = max(w.value, largestMagnitude(row[width:]))
	}
	w.Backend.Attend(dst, qkv, layer)
}

func largestMagnitude(values []float32) float32 { return max(slices.Max(values), -slices.Min(values)) }

// watchKey takes each rotary pair at its length, which it reaches at some position,
// so that the scale also holds past the lengths that were calibrated.
func (w *cacheWatcher) watchKey(key []float32) {
	c := w.config
	if c.KeyNorm != nil {
		vectors.Best().Normalize(key, key, c.KeyNorm, c.Epsilon)
	}
	w.key = max(w.key, largestMagnitude(key))
	for i := range c.Frequencies {
		first, second := i, i+len(c.Frequencies)
		if c.AdjacentPairs {
			first, second = 2*i, 2*i+1
		}
		w.key = max(w.key, float32(math.Hypot(float64(key[first]), float64(key[second]))))
	}
}

// CalibrateCache adds FP8 scales for each attention layer's keys and values, from
// running sequences through model, which is the plan's checkpoint converted.
func (p *Plan) CalibrateCache(ctx context.Context, device backend.Backend, model *tensor.Model, sequences [][]int32) error {
	watcher := &cacheWatcher{Backend: device}
	stream, err := engine.NewStream(ctx, watcher, model, sequences)
	if err != nil {
		return err
	}
	defer stream.Free()
	blocks := stream.Geometry().Blocks
	for block := range blocks + p.heads {
		if block == blocks {
			if err := stream.EnterHead(ctx, model, engine.AfterNorm, nil); err != nil {
				return err
			}
		}
		watcher.key, watcher.value = 0, 0
		if err := stream.Through(ctx, model, engine.BlockLayers(block, block+1), nil, nil); err != nil {
			return err
		}
		if err := p.setCacheScales(block, watcher.key, watcher.value); err != nil {
			return err
		}
	}
	return nil
}

// setCacheScales does nothing for a block without attention.
func (p *Plan) setCacheScales(block int, key, value float32) error {
	i := slices.IndexFunc(p.modules, func(m *module) bool { return m.GGUF == tensor.BlockName(block, "attn_k.weight") })
	if i < 0 {
		return nil
	}
	attention := strings.TrimSuffix(p.modules[i].Parts[0].Name, "k_proj.weight")
	for name, largest := range map[string]float32{"k_scale": key, "v_scale": value} {
		// The margin covers rounding the scale down to BF16; the floor keeps it above 0.
		scale := max(largest*1.01/largestFP8, 1e-4)
		data := make([]byte, p.floats.Bytes(1))
		if _, err := codec.Encode(p.floats, []float32{scale}, 1, data, codec.Options{}); err != nil {
			return engine.ErrNotFinite
		}
		p.cacheScales[attention+name] = tensor.InMemory(attention+name, p.floats, []int64{1}, data)
	}
	return nil
}
