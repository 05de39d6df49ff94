package convert

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/tensor"
)

// An order moves groups of rows or columns: group i of the result is group
// source(i) of the input.
type order struct {
	step   string
	group  int64
	source func(i int64) int64
}

func (o order) of(i int64) int64 { return o.source(i/o.group)*o.group + i%o.group }

func (o order) movesNothing(length int64) bool {
	for i := range length / o.group {
		if o.source(i) != i {
			return false
		}
	}
	return true
}

// pickRows returns the tensor of the given shape whose row i is row o.of(i) of t.
func pickRows(t tensor.Tensor, o order, shape []int64) tensor.Tensor {
	whole, rowBytes := t, t.RowBytes()
	t.Shape = shape
	if o.group == 1 {
		return t.Derive(o.step, tensor.RowsFunc(func(first, n int64, dst []byte) error {
			return readScattered(whole, o, first, n, dst)
		}))
	}
	return t.Derive(o.step, tensor.RowsFunc(func(first, n int64, dst []byte) error {
		for done := int64(0); done < n; {
			from := o.of(first + done)
			run := o.group - (first+done)%o.group
			for done+run < n && o.of(first+done+run) == from+run {
				run += o.group
			}
			run = min(run, n-done)
			if err := whole.Rows.ReadRows(from, run, dst[done*rowBytes:][:run*rowBytes]); err != nil {
				return err
			}
			done += run
		}
		return nil
	}))
}

// readScattered serves orders that move single rows a short way. It reads the
// range that they come from at once.
func readScattered(whole tensor.Tensor, o order, first, n int64, dst []byte) error {
	if n == 0 {
		return nil
	}
	low, high := o.source(first), o.source(first)
	for i := range n {
		low, high = min(low, o.source(first+i)), max(high, o.source(first+i))
	}
	rowBytes := whole.RowBytes()
	return whole.WithRows(low, high-low+1, func(rows []byte) error {
		for i := range n {
			copy(dst[i*rowBytes:][:rowBytes], rows[(o.source(first+i)-low)*rowBytes:])
		}
		return nil
	})
}

// reorderColumns needs groups that are whole blocks of t's type.
func reorderColumns(t tensor.Tensor, o order) tensor.Tensor {
	whole, rowBytes, groupBytes := t.Rows, t.RowBytes(), t.Type.Bytes(o.group)
	return t.Derive(o.step, tensor.RowsFunc(func(first, n int64, dst []byte) error {
		if err := whole.ReadRows(first, n, dst); err != nil {
			return err
		}
		return scratch.With(rowBytes, func(old []byte) error {
			for row := range slices.Chunk(dst[:n*rowBytes], int(rowBytes)) {
				copy(old, row)
				for i := range rowBytes / groupBytes {
					copy(row[i*groupBytes:][:groupBytes], old[o.source(i)*groupBytes:])
				}
			}
			return nil
		})
	}))
}

// squeeze drops an axis of length one.
func squeeze(axis int) func(tensor.Tensor) tensor.Tensor {
	return func(t tensor.Tensor) tensor.Tensor {
		t.Shape = slices.Delete(slices.Clone(t.Shape), axis, axis+1)
		return t
	}
}

// stack joins tensors of one type and shape along a new first axis.
func stack(parts []tensor.Tensor) tensor.Tensor {
	t := parts[0]
	rows, rowBytes := t.RowCount(), t.RowBytes()
	t.Shape = append([]int64{int64(len(parts))}, t.Shape...)
	t.Origin.Spans = spansOf(parts...)
	return t.Derive("stack experts", tensor.RowsFunc(func(first, n int64, dst []byte) error {
		for row, count := range tensor.Runs(first, n, rows) {
			if err := parts[row/rows].Rows.ReadRows(row%rows, count, dst[(row-first)*rowBytes:][:count*rowBytes]); err != nil {
				return err
			}
		}
		return nil
	}))
}

func spansOf(parts ...tensor.Tensor) (spans []tensor.Span) {
	for _, part := range parts {
		spans = append(spans, part.Origin.Spans...)
	}
	return spans
}

// half returns the first (0) or second (1) half of the rows of each expert in a stack.
func half(t tensor.Tensor, which int64) tensor.Tensor {
	rows := t.Shape[1] / 2
	step := fmt.Sprintf("rows %d to %d of each expert", which*rows, (which+1)*rows-1)
	return pickRows(t, order{step, rows, func(expert int64) int64 { return 2*expert + which }}, []int64{t.Shape[0], rows, t.Shape[2]})
}
