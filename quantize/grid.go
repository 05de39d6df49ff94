package quantize

import (
	"cmp"
	"slices"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/quantize/solver"
	"github.com/ingot-build/ingot/tensor"
)

// A blockGrid shows a block format to the solver. Where groups have small integer
// scales, their block's factors are fixed first, so that groups can be rounded in
// any order.
type blockGrid struct {
	solver.Grid
	format *codec.Format
	// scales and mins hold each block's factors, in formats with integer scales.
	scales, mins []float32
	least, most  int
}

// headroom is the largest scale of a block over what its widest group needs at first.
// Feedback widens groups, but with four or eight levels the best scales clip.
func (g *blockGrid) headroom() float32 {
	switch len(g.Levels) {
	case 4:
		return 0.9
	case 8:
		return 1
	}
	return 1.04
}

func newBlockGrid(format *codec.Format, values int, tensorScale float32) *blockGrid {
	g := &blockGrid{Grid: solver.Grid{Levels: format.Levels}, format: format}
	var integers bool
	g.least, g.most, integers = format.Multiples()
	switch {
	case format.Type == tensor.NVFP4 || format.Type == tensor.MXFP4:
		g.FloatLevels, g.Scale = true, byteScales(format, cmp.Or(tensorScale, 1))
	case integers:
		blocks := values / int(format.Type.BlockValues())
		g.scales, g.mins = make([]float32, blocks), make([]float32, blocks)
		g.Scale = g.integers(g.scales)
		if format.HasMin {
			g.Min = g.integers(g.mins)
		}
	default:
		g.Scale = func(_ int, wanted float32) solver.Stored { return solver.Stored{Value: toF16(wanted), Code: 1} }
		if format.HasMin {
			g.Min = g.Scale
		}
	}
	g.Signed = !format.HasMin && !g.FloatLevels
	return g
}

func toF16(x float32) float32 {
	const largest = 65504
	return float16.Fromfloat32(min(max(x, -largest), largest)).Float32()
}

func (g *blockGrid) integers(factors []float32) func(int, float32) solver.Stored {
	groups, least, most := uint32(g.format.Groups()), g.least, g.most
	return func(group int, wanted float32) solver.Stored {
		factor := factors[uint32(group)/groups]
		if factor == 0 {
			return solver.Stored{}
		}
		code := min(max(int(wanted/factor+float32(-least)+0.5)+least, least), most)
		return solver.Stored{Value: factor * float32(code), Code: int16(code)}
	}
}

// byteScales serves the formats whose scale is a float of one byte.
func byteScales(format *codec.Format, tensorScale float32) func(int, float32) solver.Stored {
	var values [256]float32
	for code := range values {
		scale, _ := format.Grid(&codec.Block{GroupScales: [16]int16{int16(code)}}, 0)
		values[code] = scale * tensorScale
	}
	return func(_ int, wanted float32) solver.Stored {
		code := format.ScaleByte(max(wanted, -wanted) / tensorScale)
		return solver.Stored{Value: values[code], Code: code}
	}
}

// fit checks the weights from value number first on, and fixes their blocks' factors.
func (g *blockGrid) fit(first int, weights []float32) error {
	if i := slices.IndexFunc(weights, func(x float32) bool { return x-x != 0 }); i >= 0 {
		return &codec.ValueError{Index: int64(i), Value: weights[i]}
	}
	if g.scales == nil {
		return nil
	}
	block, room := first/int(g.format.Type.BlockValues()), g.headroom()/float32(g.most)
	for values := range slices.Chunk(weights, int(g.format.Type.BlockValues())) {
		var widest, lowest float32
		for group := range slices.Chunk(values, g.format.GroupValues) {
			scale, minimum := g.Span(group)
			widest, lowest = max(widest, scale, -scale), max(lowest, minimum)
		}
		g.scales[block], g.mins[block] = toF16(widest*room), toF16(lowest*room)
		block++
	}
	return nil
}

// pack returns the bytes of n values from number first on.
func (g *blockGrid) pack(rounded solver.Rounded, first, n int64) []byte {
	typ, groups := g.format.Type, int64(g.format.Groups())
	dst := make([]byte, typ.Bytes(n))
	var b codec.Block
	for at := first; at < first+n; at += typ.BlockValues() {
		block := at / typ.BlockValues()
		steps := rounded.Steps[block*groups:][:groups]
		copy(b.Codes[:], rounded.Codes[at:][:typ.BlockValues()])
		for i, step := range steps {
			b.GroupScales[i], b.GroupMins[i] = step.Scale.Code, step.Min.Code
		}
		if g.scales != nil {
			b.Scale, b.Min = g.scales[block], g.mins[block]
		} else {
			// Formats of one group add their minimum.
			b.Scale, b.Min = steps[0].Scale.Value, -steps[0].Min.Value
		}
		g.format.Pack(&b, dst[typ.Bytes(at-first):])
	}
	return dst
}
