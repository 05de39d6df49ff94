// Package codec encodes and decodes every number format that ingot reads or
// writes. Results do not depend on the processor. All functions are safe for
// concurrent use, and work on the calling goroutine.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"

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
	switch typ {
	case tensor.F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case tensor.F16:
		for i := range dst {
			dst[i] = float16.Frombits(binary.LittleEndian.Uint16(src[2*i:])).Float32()
		}
	case tensor.BF16:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	case tensor.F8E4M3:
		for i := range dst {
			dst[i] = e4m3(src[i])
		}
	default:
		f, _ := FormatOf(typ)
		var b Block
		for ; len(dst) > 0; src = src[typ.BlockBytes():] {
			f.Unpack(src, &b)
			for g := range f.Groups() {
				scale, minimum := f.Grid(&b, g)
				for i, code := range b.Codes[g*f.GroupValues:][:f.GroupValues] {
					dst[i] = float32(scale*float32(f.Levels[code])) - minimum
				}
				dst = dst[f.GroupValues:]
			}
		}
	}
	return nil
}

// ReadRows fills the start of dst with n rows of t from row first on. An NVFP4
// tensor scale is a tensor of its own, and is not applied.
func ReadRows(t tensor.Tensor, first, n int64, dst []float32) error {
	stored := make([]byte, n*t.RowBytes())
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

func e4m3(code uint8) float32 {
	bits := uint32(code&0x7F)<<20 + 120<<23
	switch {
	case code&0x7F == 0x7F:
		bits = 0x7FC00000
	case code&0x78 == 0:
		bits = math.Float32bits(float32(code&7) / 512)
	}
	return math.Float32frombits(bits | uint32(code&0x80)<<24)
}

func halfE8M0(code uint8) float32 { return float32(math.Ldexp(1, int(code)-128)) }
