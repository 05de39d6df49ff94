package calibrate

import (
	"context"
	"errors"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// narrowed returns model in a mix, or as it is if it is quantized already.
func narrowed(model *tensor.Model, mix string) (*tensor.Model, error) {
	plan, err := quantize.New(model, quantize.Options{Type: mix})
	if errors.Is(err, quantize.ErrQuantized) {
		return model, nil
	} else if err != nil {
		return nil, err
	}
	return plan.Model, nil
}

// A sight is an activation, and where in the model and the text it arose.
type sight struct {
	engine.Activation
	stream *engine.Stream
	// attention is set if the products make queries, keys and values. hidden is then
	// their input before its norm.
	attention *backend.AttentionConfig
	hidden    backend.Matrix
}

// walk shows observe the input of every product: the trunk's, the output head's, then
// the MTP block's. It calls finish whenever some products have seen all of the text.
func (r Run) walk(ctx context.Context, observe func(sight), finish func() error) error {
	// Eight bits change the statistics by far less than other text would, and a CPU
	// multiplies them more than twice as fast.
	model, err := narrowed(r.Model, "q8_0")
	if err != nil {
		return err
	}
	stream, err := r.newStream(ctx, r.Model)
	if err != nil {
		return err
	}
	defer stream.Free()
	show := func(a engine.Activation) { observe(sight{Activation: a, stream: stream}) }
	layer := func(id engine.LayerID) func() error {
		return func() error {
			return r.eachChunk(ctx, stream, model, id, func(layer *engine.Layer, chunk int) {
				stream.Advance(layer, chunk, func(a engine.Activation) {
					s := sight{Activation: a, stream: stream}
					if c := stream.Chunks[chunk]; a.Residual.Empty() {
						s.attention, s.hidden = layer.Attention(), stream.Hidden.RowRange(c.First, c.Rows)
					}
					observe(s)
				})
			})
		}
	}

	var steps []func() error
	g := stream.Geometry()
	for _, id := range engine.BlockLayers(0, g.Blocks) {
		steps = append(steps, layer(id))
	}
	steps = append(steps, func() error { return stream.ObserveOutput(model, show) })
	if g.HasHead {
		steps = append(steps, func() error { return stream.EnterHead(ctx, model, "", show) })
		for _, id := range engine.BlockLayers(g.Blocks, g.Blocks+1) {
			steps = append(steps, layer(id))
		}
	}
	done := r.counter(len(steps))
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
		if err := finish(); err != nil {
			return err
		}
		done()
	}
	return ctx.Err()
}
