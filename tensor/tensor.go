package tensor

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/ingot-build/ingot/internal/scratch"
)

// A Tensor is planned first and streamed later, so no step holds a model in
// memory. It is a value: a stage copies it and changes the copy.
type Tensor struct {
	Name string
	Type Type
	// Shape lists the slowest axis first in both layouts: a matrix is
	// [outputs, inputs]. Only the GGUF reader and writer reverse it.
	Shape  []int64
	Rows   RowReader
	Origin Origin
}

// A RowReader fills dst with n rows from row first on, in the tensor's type.
// A row runs along the last axis. It is safe for concurrent use, and a row's
// bytes do not depend on which rows are read with it.
type RowReader interface {
	ReadRows(first, n int64, dst []byte) error
}

// RowsFunc makes a function a RowReader.
type RowsFunc func(first, n int64, dst []byte) error

// ReadRows calls f.
func (f RowsFunc) ReadRows(first, n int64, dst []byte) error { return f(first, n, dst) }

// A File is a source file, local or remote.
type File interface {
	io.ReaderAt
	// Name is the file's name as the user knows it, for messages.
	Name() string
	Size() int64
}

// A Span is one stored tensor: a range of a source file.
type Span struct {
	File         File
	Tensor       string
	Offset, Size int64
}

// An Origin says where a tensor's values come from. It feeds receipts, and lets
// the executor work in file order.
type Origin struct {
	Spans []Span
	// Steps names what was done to the stored values, in order, such as "+1".
	Steps []string
}

// Stored returns the tensor whose bytes lie in file from offset on.
func Stored(name string, typ Type, shape []int64, file File, offset int64) Tensor {
	t := Tensor{Name: name, Type: typ, Shape: shape}
	rowBytes := t.RowBytes()
	t.Origin.Spans = []Span{{File: file, Tensor: name, Offset: offset, Size: t.Bytes()}}
	t.Rows = RowsFunc(func(first, n int64, dst []byte) error {
		if got, err := file.ReadAt(dst[:n*rowBytes], offset+first*rowBytes); int64(got) < n*rowBytes {
			return fmt.Errorf("%s: reading tensor %q: %w", file.Name(), name, err)
		}
		return nil
	})
	return t
}

// InMemory returns the tensor whose bytes are data.
func InMemory(name string, typ Type, shape []int64, data []byte) Tensor {
	t := Tensor{Name: name, Type: typ, Shape: shape}
	rowBytes := t.RowBytes()
	t.Rows = RowsFunc(func(first, n int64, dst []byte) error {
		copy(dst, data[first*rowBytes:(first+n)*rowBytes])
		return nil
	})
	return t
}

// Derive returns t with new rows, and with step added to its origin.
func (t Tensor) Derive(step string, rows RowReader) Tensor {
	t.Rows = rows
	t.Origin.Steps = append(slices.Clip(t.Origin.Steps), step)
	return t
}

// Cols is the length of a row.
func (t Tensor) Cols() int64 {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[len(t.Shape)-1]
}

// RowCount is the product of all axes but the last.
func (t Tensor) RowCount() int64 {
	rows := int64(1)
	for _, size := range t.Shape[:max(len(t.Shape)-1, 0)] {
		rows *= size
	}
	return rows
}

// Values is the number of elements.
func (t Tensor) Values() int64 { return t.RowCount() * t.Cols() }

// RowBytes is the size of one row.
func (t Tensor) RowBytes() int64 { return t.Type.Bytes(t.Cols()) }

// Bytes is the size of the whole tensor.
func (t Tensor) Bytes() int64 { return t.RowCount() * t.RowBytes() }

// TotalBytes is the size of all the tensors.
func TotalBytes(tensors []Tensor) (total int64) {
	for _, t := range tensors {
		total += t.Bytes()
	}
	return total
}

// ReadAll returns all of the tensor's bytes.
func (t Tensor) ReadAll() ([]byte, error) {
	data := make([]byte, t.Bytes())
	return data, t.Rows.ReadRows(0, t.RowCount(), data)
}

// WithRows lends use the bytes of n rows from row first on.
func (t Tensor) WithRows(first, n int64, use func([]byte) error) error {
	return scratch.With(n*t.RowBytes(), func(rows []byte) error {
		if err := t.Rows.ReadRows(first, n, rows); err != nil {
			return err
		}
		return use(rows)
	})
}

// Slice returns the matrix made of n rows from row first on.
func (t Tensor) Slice(first, n int64) Tensor {
	whole := t.Rows
	t.Shape = []int64{n, t.Cols()}
	t.Rows = RowsFunc(func(at, count int64, dst []byte) error {
		return whole.ReadRows(first+at, count, dst)
	})
	return t
}

// Gather returns the matrix whose row i is row rows[i] of t.
func (t Tensor) Gather(rows []int32) Tensor {
	whole, rowBytes := t.Rows, t.RowBytes()
	t.Shape = []int64{int64(len(rows)), t.Cols()}
	t.Rows = RowsFunc(func(first, n int64, dst []byte) error {
		for i, row := range rows[first : first+n] {
			if err := whole.ReadRows(int64(row), 1, dst[int64(i)*rowBytes:][:rowBytes]); err != nil {
				return err
			}
		}
		return nil
	})
	return t
}

// ReadIDs returns the values of an I32 or I64 list of token ids.
func (t Tensor) ReadIDs() ([]int32, error) {
	if t.Type != I32 && t.Type != I64 || t.RowCount() != 1 {
		return nil, fmt.Errorf("tensor %s is %s %v, not a list of I32 or I64 token ids", t.Name, t.Type, t.Shape)
	}
	data, err := t.ReadAll()
	if err != nil {
		return nil, err
	}
	ids := make([]int32, t.Cols())
	for i := range ids {
		if t.Type == I32 {
			ids[i] = int32(binary.LittleEndian.Uint32(data[4*i:]))
			continue
		}
		id := int64(binary.LittleEndian.Uint64(data[8*i:]))
		if ids[i] = int32(id); int64(ids[i]) != id {
			return nil, fmt.Errorf("entry %d of tensor %s is %d, which is no token id", i, t.Name, id)
		}
	}
	return ids, nil
}

// SameShape compares shapes without their axes of length one, which GGUF
// writers keep or drop as they like.
func SameShape(a, b []int64) bool {
	isOne := func(size int64) bool { return size == 1 }
	return slices.Equal(slices.DeleteFunc(slices.Clone(a), isOne), slices.DeleteFunc(slices.Clone(b), isOne))
}
