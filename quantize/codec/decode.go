// Package codec encodes and decodes every number format that ingot reads or
// writes. Results do not depend on the processor. All functions are safe for
// concurrent use, and work on the calling goroutine.
package codec

import (
	"errors"
	"fmt"
	"slices"
	"sync"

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
	if typ == tensor.F32 {
		copy(cast[byte](dst), src)
	} else {
		decode(formats[typ], typ, src, dst)
	}
	return nil
}

// decode reads blocks of format f, or floats of a type if f is nil.
func decode(f *Format, typ tensor.Type, src []byte, dst []float32) {
	t := newTile(f)
	defer t.release()
	step := t.Lanes * t.values
	stepBytes := t.Lanes * t.bytes
	if f == nil {
		stepBytes = int(typ.Bytes(int64(step)))
	}
	for i := 0; i*step < len(dst); i++ {
		if f == nil {
			t.loadFloats(typ, src[i*stepBytes:])
		} else {
			t.loadFields(src[i*stepBytes:])
			t.dequantize(1, t.x)
		}
		t.scatter(cast[byte](dst[i*step:]), cast[byte](t.x), 4*t.values)
	}
}

var storedRows = sync.Pool{New: func() any { return new([]byte) }}

// ReadRows fills the start of dst with n rows of t from row first on. An NVFP4
// tensor scale is a tensor of its own, and is not applied.
func ReadRows(t tensor.Tensor, first, n int64, dst []float32) error {
	buffer := storedRows.Get().(*[]byte)
	defer storedRows.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(n*t.RowBytes()))
	stored := (*buffer)[:n*t.RowBytes()]
	if err := t.Rows.ReadRows(first, n, stored); err != nil {
		return err
	}
	if err := Decode(t.Type, stored, dst[:n*t.Cols()]); err != nil {
		return fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	return nil
}

// ReadAll returns all of t's values.
func ReadAll(t tensor.Tensor) ([]float32, error) {
	values := make([]float32, t.Values())
	return values, ReadRows(t, 0, t.RowCount(), values)
}

