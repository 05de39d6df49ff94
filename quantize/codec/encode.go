package codec

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/tensor"
)

// Version numbers the encoders. A change that moves their bytes raises it.
const Version = 1

// Options choose how block types are encoded. Float types ignore them.
type Options struct {
	// Reference asks for llama.cpp's bytes.
	Reference bool
	// Importance weighs each column's error, as an imatrix does. It is nil
	// or as long as a row.
	Importance []float32
	// TensorScale is the factor that a reader applies to NVFP4 values. Zero
	// means none. Other types ignore it.
	TensorScale float32
}

// Stats are the unweighted sums from which a relative error follows. They
// depend on how rows are split between calls, and on nothing else.
type Stats struct{ SquaredError, SquaredNorm float64 }

// Add adds other's sums to s.
func (s *Stats) Add(other Stats) {
	s.SquaredError += other.SquaredError
	s.SquaredNorm += other.SquaredNorm
}

// RelativeError is the RMS error over the RMS value, or 0 if all values are 0.
func (s Stats) RelativeError() float64 {
	if s.SquaredNorm == 0 {
		return 0
	}
	return math.Sqrt(s.SquaredError / s.SquaredNorm)
}

// A ValueError reports a NaN, an infinity, or a value too large for a type.
type ValueError struct {
	// Index counts values from the start of the call's input.
	Index int64
	Value float32
}

func (e *ValueError) Error() string {
	return fmt.Sprintf("value %d is %g, which cannot be encoded", e.Index, e.Value)
}

// CanEncode reports whether Encode writes the type.
func CanEncode(typ tensor.Type) bool {
	_, err := FormatOf(typ)
	return typ.IsFloat() || err == nil
}

// Encode writes src, whole rows of cols values, at the start of dst. Floats
// round to nearest, ties to even. A value that cannot be stored is a *ValueError.
func Encode(typ tensor.Type, src []float32, cols int64, dst []byte, opts Options) (Stats, error) {
	if !CanEncode(typ) {
		return Stats{}, fmt.Errorf("%s: %w", typ, ErrUnsupported)
	}
	if cols <= 0 || cols%typ.BlockValues() != 0 || int64(len(src))%cols != 0 || typ.Bytes(int64(len(src))) > int64(len(dst)) {
		return Stats{}, fmt.Errorf("%d values in rows of %d do not make %d bytes of %s", len(src), cols, len(dst), typ)
	}
	if _, err := absMax(src); err != nil {
		return Stats{}, err
	}
	factor := float32(1)
	if typ == tensor.NVFP4 && opts.TensorScale != 0 {
		factor = opts.TensorScale
	}
	if f, err := FormatOf(typ); err == nil {
		for i := int64(0); i < int64(len(src)); i += typ.BlockValues() {
			f.encodePlainly(src[i:][:typ.BlockValues()], factor, dst[typ.Bytes(i):])
		}
	} else {
		narrow(typ, src, dst)
	}
	decoded := make([]float32, len(src))
	err := Decode(typ, dst, decoded)
	var stats Stats
	for i, x := range src {
		d := float64(float32(decoded[i]*factor) - x)
		stats.Add(Stats{float64(d * d), float64(float64(x) * float64(x))})
	}
	return stats, err
}

// Transcode is Encode for rows that are stored as type from.
func Transcode(typ, from tensor.Type, src []byte, cols int64, dst []byte, opts Options) (Stats, error) {
	values, err := decodeAll(from, src)
	if err != nil {
		return Stats{}, err
	}
	return Encode(typ, values, cols, dst, opts)
}

// AbsMax returns the largest magnitude in src. A NaN or an infinity is a *ValueError.
func AbsMax(typ tensor.Type, src []byte) (float32, error) {
	values, err := decodeAll(typ, src)
	if err != nil {
		return 0, err
	}
	return absMax(values)
}

// TensorScale is the NVFP4 tensor scale for weights of at most that magnitude.
func TensorScale(absMax float32) float32 {
	if absMax < 1e-30 {
		return 1
	}
	return absMax / (6 * 448)
}

func decodeAll(typ tensor.Type, src []byte) ([]float32, error) {
	values := make([]float32, int64(len(src))/max(typ.BlockBytes(), 1)*typ.BlockValues())
	return values, Decode(typ, src, values)
}

func absMax(values []float32) (largest float32, err error) {
	for i, x := range values {
		if x-x != 0 {
			return 0, &ValueError{int64(i), x}
		}
		largest = max(largest, x, -x)
	}
	return largest, nil
}

func narrow(typ tensor.Type, src []float32, dst []byte) {
	for i, x := range src {
		switch bits := math.Float32bits(x); typ {
		case tensor.F32:
			binary.LittleEndian.PutUint32(dst[4*i:], bits)
		case tensor.F16:
			binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(x).Bits())
		default:
			binary.LittleEndian.PutUint16(dst[2*i:], uint16((bits+0x7FFF+bits>>16&1)>>16))
		}
	}
}

// encodePlainly scales each block by its largest magnitude.
func (f *Format) encodePlainly(x []float32, factor float32, dst []byte) {
	var b Block
	lo, hi := f.Levels[0], f.Levels[0]
	for _, l := range f.Levels {
		lo, hi = min(lo, l), max(hi, l)
	}
	largest, _ := absMax(x)
	b.Scale = float16.Fromfloat32(largest / float32(hi)).Float32()
	if f.HasMin {
		b.Scale, b.Min = 2*b.Scale, float16.Fromfloat32(largest).Float32()
	}
	for g := range f.Groups() {
		group := x[g*f.GroupValues:][:f.GroupValues]
		b.GroupScales[g], b.GroupMins[g] = 1, 1
		if f.HasMin && f.Groups() == 1 {
			b.Min, b.GroupMins[g] = -b.Min, -1
		}
		scale, minimum := f.Grid(&b, g)
		largest, _ = absMax(group)
		for f.scaleAt < 0 && scale*12*factor < largest && (b.GroupScales[g] < 0x7E || f.Type == tensor.MXFP4) {
			b.GroupScales[g]++
			scale, _ = f.Grid(&b, g)
		}
		for i, v := range group {
			best := float32(math.MaxFloat32)
			for code, level := range f.Levels {
				if d := (scale*float32(level)-minimum)*factor - v; d*d < best {
					best, b.Codes[g*f.GroupValues+i] = d*d, uint8(code)
				}
			}
		}
	}
	f.Pack(&b, dst)
}
