// Package codec encodes and decodes every number format that ingot reads or
// writes. Results do not depend on the processor. All functions are safe for
// concurrent use, and work on the calling goroutine.
package codec

import (
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/tensor"
)

// ErrUnsupported marks a type that has no codec.
var ErrUnsupported = errors.New("ingot has no codec for this type")

// CanDecode reports whether Decode reads the type.
func CanDecode(typ tensor.Type) bool { return typ == tensor.F8E4M3 || CanEncode(typ) }

// Decode fills dst, a whole number of blocks, from the start of src.
func Decode(typ tensor.Type, src []byte, dst []float32) error {
	if !CanDecode(typ) {
		return fmt.Errorf("%s: %w", typ, ErrUnsupported)
	}
	if n := int64(len(dst)); n%typ.BlockValues() != 0 || typ.Bytes(n) > int64(len(src)) {
		return fmt.Errorf("%d bytes of %s do not hold %d values", len(src), typ, n)
	}
	if f := formats[typ]; f != nil {
		decodeBlocks(f, src, nil, dst)
	} else {
		decodeFloats(typ, src, dst)
	}
	return nil
}

func decodeFloats(typ tensor.Type, src []byte, dst []float32) {
	if typ == tensor.F32 {
		copy(cast[byte](dst), src)
		return
	}
	t, size := newTile(nil), int(typ.BlockBytes())
	defer t.release()
	for first := 0; first < len(dst); first += t.Lanes * t.values {
		t.loadFloats(typ, src[first*size:])
		t.scatter(cast[byte](dst[first:]), cast[byte](t.x), 4*t.values)
	}
}

// decodeBlocks takes scales if the format keeps them outside its blocks.
func decodeBlocks(f *Format, src, scales []byte, dst []float32) {
	t := newTile(f)
	defer t.release()
	for lane := 0; lane*t.values < len(dst); lane += t.Lanes {
		t.loadFields(src[lane*t.bytes:])
		if scales != nil {
			t.eachScale(scales[2*lane*t.groups:], readScale)
		}
		t.dequantize(1, t.x)
		t.scatter(cast[byte](dst[lane*t.values:]), cast[byte](t.x), 4*t.values)
	}
}

// ReadRows fills the start of dst with n rows of t from row first on. An NVFP4
// tensor scale is a tensor of its own, and is not applied.
func ReadRows(t tensor.Tensor, first, n int64, dst []float32) error {
	return t.WithRows(first, n, func(stored []byte) error {
		if err := Decode(t.Type, stored, dst[:n*t.Cols()]); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		return nil
	})
}

// ReadAll returns all of t's values.
func ReadAll(t tensor.Tensor) ([]float32, error) {
	values := make([]float32, t.Values())
	return values, ReadRows(t, 0, t.RowCount(), values)
}
