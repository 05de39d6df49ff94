// Package layout describes a planned file of tensors, in any format.
package layout

import (
	"io"
	"sort"

	"github.com/ingot-build/ingot/tensor"
)

// A File is Header at byte 0, each tensor at its offset, and zeros elsewhere.
type File struct {
	Header  []byte
	Tensors []tensor.Tensor
	// Offsets holds where each of Tensors starts in the file, in rising order.
	Offsets []int64
	Size    int64
}

// Data returns the file that holds data and no tensors.
func Data(data []byte) *File { return &File{Header: data, Size: int64(len(data))} }

// ReadAt computes a range of the file's bytes, so a planned file can stand in
// for a written one.
func (f *File) ReadAt(dst []byte, offset int64) (int, error) {
	var short error
	if rest := max(f.Size-offset, 0); int64(len(dst)) > rest {
		dst, short = dst[:rest], io.EOF
	}
	done := int64(copy(dst, f.Header[min(offset, int64(len(f.Header))):]))
	i := sort.Search(len(f.Tensors), func(i int) bool { return f.Offsets[i]+f.Tensors[i].Bytes() > offset })
	for ; i < len(f.Tensors) && f.Offsets[i] < offset+int64(len(dst)); i++ {
		start := max(f.Offsets[i]-offset, 0)
		end := min(f.Offsets[i]+f.Tensors[i].Bytes()-offset, int64(len(dst)))
		clear(dst[done:start])
		if err := readBytes(f.Tensors[i], offset+start-f.Offsets[i], dst[start:end]); err != nil {
			return int(start), err
		}
		done = end
	}
	clear(dst[done:])
	return len(dst), short
}

// readBytes reads from byte at of t on, where neither end need fall on a row's.
func readBytes(t tensor.Tensor, at int64, dst []byte) error {
	rowBytes := t.RowBytes()
	for len(dst) > 0 {
		row, skip, rows := at/rowBytes, at%rowBytes, int64(len(dst))/rowBytes
		var n int64
		var err error
		if skip == 0 && rows > 0 {
			n = rows * rowBytes
			err = t.Rows.ReadRows(row, rows, dst[:n])
		} else {
			err = t.WithRows(row, 1, func(whole []byte) error {
				n = int64(copy(dst, whole[skip:]))
				return nil
			})
		}
		if err != nil {
			return err
		}
		at, dst = at+n, dst[n:]
	}
	return nil
}

// WriteTo writes the file from start to end, on one goroutine.
func (f *File) WriteTo(w io.Writer) (int64, error) {
	// Hiding ReadFrom makes the copy use this buffer.
	return io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(f, 0, f.Size), make([]byte, min(f.Size, 4<<20)))
}
