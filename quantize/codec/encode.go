package codec

import (
	"fmt"
	"math"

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
func CanEncode(typ tensor.Type) bool { return typ.IsFloat() || formats[typ] != nil }

// Encode writes src, whole rows of cols values, at the start of dst. Floats
// round to nearest, ties to even. A value that cannot be stored is a *ValueError.
func Encode(typ tensor.Type, src []float32, cols int64, dst []byte, opts Options) (Stats, error) {
	return Transcode(typ, tensor.F32, cast[byte](src), cols, dst, opts)
}

// Transcode is Encode for rows that are stored as type from. Src and dst must
// not overlap.
func Transcode(typ, from tensor.Type, src []byte, cols int64, dst []byte, opts Options) (Stats, error) {
	if !CanEncode(typ) {
		return Stats{}, fmt.Errorf("%s: %w", typ, ErrUnsupported)
	}
	j, err := newJob(from, src, cols, int(typ.BlockValues()), opts)
	if err != nil {
		return Stats{}, err
	}
	size := typ.Bytes(int64(j.count))
	if size > int64(len(dst)) {
		return Stats{}, fmt.Errorf("%d values of %s do not fit in %d bytes", j.count, typ, len(dst))
	}
	j.typ, j.dst = typ, dst[:size]
	return j.run(formats[typ])
}

func decodeAll(typ tensor.Type, src []byte) ([]float32, error) {
	values := make([]float32, int64(len(src))/max(typ.BlockBytes(), 1)*typ.BlockValues())
	return values, Decode(typ, src, values)
}
