package convert

import (
	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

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
		return scratch.With(min(n, stretch)*cols, func(values []float32) error {
			for at := int64(0); at < n; at += stretch {
				rows := min(stretch, n-at)
				if err := read(first+at, rows, values[:rows*cols]); err != nil {
					return err
				}
				if _, err := codec.Encode(typ, values[:rows*cols], cols, dst[at*rowBytes:], codec.Options{}); err != nil {
					return quantize.Locate(t, first+at, err)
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
			dst[i] = f(value)
		}
		return err
	})
}

// byExpert makes a reader that needs rows of one expert serve any range.
func byExpert(expertRows, cols int64, read valueReader) valueReader {
	return func(first, n int64, dst []float32) error {
		for row, count := range tensor.Runs(first, n, expertRows) {
			if err := read(row, count, dst[(row-first)*cols:][:count*cols]); err != nil {
				return err
			}
		}
		return nil
	}
}
