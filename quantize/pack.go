package quantize

import (
	"slices"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/quantize/solver"
)

func checkFinite(weights []float32) error {
	if i := slices.IndexFunc(weights, func(x float32) bool { return x-x != 0 }); i >= 0 {
		return &codec.ValueError{Index: int64(i), Value: weights[i]}
	}
	return nil
}

// pack returns the bytes of n values from number first on.
func pack(format *codec.Format, rounded solver.Rounded, first, n int64) []byte {
	typ, groups := format.Type, int64(format.Groups())
	dst := make([]byte, typ.Bytes(n))
	var b codec.Block
	for at := first; at < first+n; at += typ.BlockValues() {
		block := at / typ.BlockValues()
		steps := rounded.Steps[block*groups:][:groups]
		copy(b.Codes[:], rounded.Codes[at:][:typ.BlockValues()])
		for i, step := range steps {
			b.GroupScales[i], b.GroupMins[i] = step.Scale.Code, step.Min.Code
		}
		if rounded.Units != nil {
			b.Scale, b.Min = rounded.Units[block].Scale, rounded.Units[block].Min
		} else {
			// Formats of one group add their minimum.
			b.Scale, b.Min = steps[0].Scale.Value, -steps[0].Min.Value
		}
		format.Pack(&b, dst[typ.Bytes(at-first):])
	}
	return dst
}
