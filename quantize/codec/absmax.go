package codec

import (
	"encoding/binary"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

// AbsMax returns the largest magnitude in src. A NaN or an infinity is a *ValueError.
func AbsMax(typ tensor.Type, src []byte) (float32, error) {
	if !typ.IsFloat() {
		values, err := decodeAll(typ, src)
		if err != nil {
			return 0, err
		}
		return AbsMax(tensor.F32, cast[byte](values))
	}
	size := int(typ.BlockBytes())
	stored := binary.LittleEndian.AppendUint32(nil, largestBits(src, size))
	var largest [1]float32
	if err := Decode(typ, stored[4-size:], largest[:]); err != nil || finite(largest[0]) {
		return largest[0], err
	}
	values, err := decodeAll(typ, src)
	if err != nil {
		return 0, err
	}
	at := slices.IndexFunc(values, func(v float32) bool { return !finite(v) })
	return 0, &ValueError{int64(at), values[at]}
}

// largestBits compares floats of a size by their bits, which sort as magnitudes
// do, with NaNs last. The result is at the top of the word.
func largestBits(src []byte, size int) uint32 {
	top, last := make([]int32, kernels.Lanes), make([]int32, kernels.Lanes)
	whole := len(src) - len(src)%(4*kernels.Lanes)
	copy(cast[byte](last), src[whole:])
	for _, words := range [][]int32{cast[int32](src[:whole]), last} {
		kernels.LargestBits(words, uint32(32-8*size), top)
	}
	return uint32(slices.Max(top))
}

// TensorScale is the NVFP4 tensor scale for weights of at most that magnitude.
func TensorScale(absMax float32) float32 {
	if absMax < 1e-30 {
		return 1
	}
	return absMax / (6 * 448)
}
