package convert

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// withFloats lends use a buffer of n values.
func withFloats(n int64, use func([]float32) error) error {
	return withScratch(4*max(n, 4), func(buffer []byte) error {
		return use(unsafe.Slice((*float32)(unsafe.Pointer(&buffer[0])), n))
	})
}

// A valueReader fills dst with n rows from row first on.
type valueReader func(first, n int64, dst []float32) error

// stretchValues is the size of the pieces that are decoded and encoded while
// they are still in cache.
const stretchValues = 1 << 16

// computed returns t as type typ, with the values that read yields.
func computed(t tensor.Tensor, step string, typ tensor.Type, read valueReader) tensor.Tensor {
	t.Type = typ
	cols, rowBytes := t.Cols(), t.RowBytes()
	stretch := max(stretchValues/cols, 1)
	return t.Derive(step, tensor.RowsFunc(func(first, n int64, dst []byte) error {
		return withFloats(min(n, stretch)*cols, func(values []float32) error {
			for at := int64(0); at < n; at += stretch {
				rows := min(stretch, n-at)
				if err := read(first+at, rows, values[:rows*cols]); err != nil {
					return err
				}
				if _, err := codec.Encode(typ, values[:rows*cols], cols, dst[at*rowBytes:], codec.Options{}); err != nil {
					return locate(t, first+at, err)
				}
			}
			return nil
		})
	}))
}

// cast returns t's values as the float type typ.
func cast(t tensor.Tensor, typ tensor.Type) tensor.Tensor {
	if t.Type == typ {
		return t
	}
	return computed(t, "to "+typ.String(), typ, func(first, n int64, dst []float32) error {
		return codec.ReadRows(t, first, n, dst)
	})
}

// mapValues applies f to each value, in F32.
func mapValues(t tensor.Tensor, step string, f func(float32) float32) tensor.Tensor {
	return computed(t, step, tensor.F32, func(first, n int64, dst []float32) error {
		err := codec.ReadRows(t, first, n, dst)
		for i, value := range dst {
			// A value that is not finite must reach the encoder, which reports it.
			if math.Abs(float64(value)) <= math.MaxFloat32 {
				dst[i] = f(value)
			}
		}
		return err
	})
}

// Finite returns a model whose float tensors fail to read where they hold a NaN
// or an infinity. Quantizing makes that check itself; copying does not.
func Finite(model *tensor.Model) *tensor.Model {
	model = model.Clone()
	for i, t := range model.Tensors {
		if !t.Type.IsFloat() {
			continue
		}
		model.Tensors[i].Rows = tensor.RowsFunc(func(first, n int64, dst []byte) error {
			if err := t.Rows.ReadRows(first, n, dst); err != nil {
				return err
			}
			_, err := codec.AbsMax(t.Type, dst[:n*t.RowBytes()])
			return locate(t, first, err)
		})
	}
	return model
}

// locate adds the tensor and the position to a codec's error about rows from first on.
func locate(t tensor.Tensor, first int64, err error) error {
	bad, ok := errors.AsType[*codec.ValueError](err)
	if !ok {
		return err
	}
	name := fmt.Sprintf("%q", t.Name)
	if spans := t.Origin.Spans; len(spans) == 1 && spans[0].Tensor != t.Name {
		name += fmt.Sprintf(" (%s in %s)", spans[0].Tensor, spans[0].File.Name())
	}
	remedy := "the source is damaged; download or export it again"
	if math.Abs(float64(bad.Value)) <= math.MaxFloat32 {
		remedy = fmt.Sprintf("%v cannot hold that; choose a wider type", t.Type)
	}
	return fmt.Errorf("tensor %s has %v at row %d, column %d: %s", name, bad.Value, first+bad.Index/t.Cols(), bad.Index%t.Cols(), remedy)
}
