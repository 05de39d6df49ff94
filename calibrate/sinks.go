package calibrate

import (
	"context"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/solver"
)

// Most heads put much of their attention on a few tokens, the sinks, so an error in a
// sink's key or value reaches every later token. A sink shows by the size of its hidden
// state. It is often a sequence's first token, but not in every layer.
const (
	// sinkSquares is a sink's least sum of squares, over that of the median token.
	sinkSquares = 16
	// The sinks together weigh so many times as much as all tokens.
	keySinkWeight, valueSinkWeight = 0.25, 8
)

func (in *inputs) observeSinks(p *product, a sight) {
	if a.attention == nil {
		return
	}
	if p.sinks == nil {
		p.sinks = solver.NewCovariance(in.Device, a.Values.Cols)
	}
	if sinks := in.sinksOf(a.hidden); len(sinks) > 0 {
		picked := in.pick(a.Values, sinks)
		defer picked.Free()
		p.sinks.Add(picked)
	}
}

func (in *inputs) sinksOf(hidden backend.Matrix) (sinks []int32) {
	var squares []float32
	for row := range slices.Chunk(in.host.of(in.Device, hidden), hidden.Cols) {
		squares = append(squares, matrix.Best().Dot(row, row))
	}
	limit := sinkSquares * median(squares)
	for row, sum := range squares {
		if sum > limit {
			sinks = append(sinks, int32(row))
		}
	}
	return sinks
}

// roundAttention rounds queries and keys, then values.
func (in *inputs) roundAttention(ctx context.Context, p *product) error {
	values := len(p.names)
	if strings.Contains(p.names[values-1], "attn_v") {
		values--
	}
	p.covariance.Emphasize(p.sinks, keySinkWeight)
	if err := in.roundAll(ctx, p.names[:values], 0, p.covariance); err != nil {
		return err
	}
	p.covariance.Emphasize(p.sinks, valueSinkWeight-keySinkWeight)
	return in.roundAll(ctx, p.names[values:], 0, p.covariance)
}

func median(values []float32) float32 { return slices.Sorted(slices.Values(values))[len(values)/2] }
