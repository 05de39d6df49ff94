package cpu

import (
	"fmt"
	"unsafe"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
)

const cacheLine = 64

// An allocation is zeroed memory that starts on a cache line.
type allocation struct {
	owner   *Backend
	bytes   []byte
	release func() error
}

func (b *Backend) allocate(size int) *allocation {
	a := &allocation{owner: b}
	if b.err != nil {
		return a
	}
	var err error
	if a.bytes, a.release, err = reserve(size); err != nil {
		b.fail(fmt.Errorf("allocating %d bytes with %d free: %w", size, b.FreeBytes(), err))
		return a
	}
	b.live[a] = struct{}{}
	return a
}

// Free gives the memory back. A second call does nothing.
func (a *allocation) Free() {
	if a.release != nil {
		a.owner.fail(a.release())
	}
	a.bytes, a.release = nil, nil
	delete(a.owner.live, a)
}

// aligned returns n zeros on Go's heap that start on a cache line.
func aligned[T any](n int) []T {
	var zero T
	bytes := make([]byte, n*int(unsafe.Sizeof(zero))+2*cacheLine)
	skip := -uintptr(unsafe.Pointer(&bytes[0])) % cacheLine
	return unsafe.Slice((*T)(unsafe.Pointer(&bytes[skip])), n)
}

// A buffer is working space that grows as needed. T holds no pointers.
type buffer[T any] []T

// take returns n values, with whatever an earlier use left in them.
func (b *buffer[T]) take(n int) []T {
	if len(*b) < n {
		*b = aligned[T](n + n/4)
	}
	return (*b)[:n]
}

// A view is a backend.Matrix with its memory at hand.
type view struct {
	matrix.Rows
	cols int
}

func viewOf(m backend.Matrix) view {
	if m.Empty() || m.Rows == 0 {
		return view{}
	}
	values := matrix.View[float32](m.Memory.(*allocation).bytes)
	return view{matrix.Rows{Values: values[m.Offset:], Stride: m.Stride}, m.Cols}
}

func (v view) row(i int) []float32 { return v.Values[i*v.Stride:][:v.cols] }

// NewMatrix implements backend.Memory.
func (b *Backend) NewMatrix(rows, cols int) backend.Matrix {
	return backend.Matrix{Memory: b.allocate(4 * rows * cols), Rows: rows, Cols: cols, Stride: cols}
}

// Upload implements backend.Memory.
func (b *Backend) Upload(dst backend.Matrix, src []float32) {
	b.eachRow(dst, len(src), func(row []float32, at int) { copy(row, src[at:]) })
}

// Download implements backend.Memory.
func (b *Backend) Download(dst []float32, src backend.Matrix) {
	b.eachRow(src, len(dst), func(row []float32, at int) { copy(dst[at:], row) })
}

// eachRow visits m's rows with their places in a slice of that many values.
func (b *Backend) eachRow(m backend.Matrix, values int, visit func(row []float32, at int)) {
	if values < m.Rows*m.Cols {
		b.fail(fmt.Errorf("%d values do not fill a %d×%d matrix", values, m.Rows, m.Cols))
	}
	if b.err != nil {
		return
	}
	v := viewOf(m)
	b.pool.runRows(m.Rows, m.Cols, func(_ *worker, i int) { visit(v.row(i), i*m.Cols) })
}

// Copy implements backend.Memory.
func (b *Backend) Copy(dst backend.Matrix, to []int32, src backend.Matrix, from []int32) {
	if !b.hasShape("a copy's destination", dst, dst.Rows, src.Cols) {
		return
	}
	n := max(len(to), len(from))
	if to == nil && from == nil {
		n = min(dst.Rows, src.Rows)
	}
	out, in := viewOf(dst), viewOf(src)
	for i := range n {
		if row := out.row(pick(to, i)); pick(from, i) < 0 {
			clear(row)
		} else {
			copy(row, in.row(pick(from, i)))
		}
	}
}

// pick reads a list of rows in which nil means 0, 1, 2 and so on.
func pick(rows []int32, i int) int {
	if rows == nil {
		return i
	}
	return int(rows[i])
}
