package quantize

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// legacyReader reads counted fields, and never allocates more than the file holds.
type legacyReader struct {
	file   tensor.File
	offset int64
	err    error
}

func (r *legacyReader) bytes(n int64) []byte {
	if r.err == nil && (n < 0 || n > r.file.Size()-r.offset) {
		r.err = fmt.Errorf("a field of %d bytes at byte %d does not fit in its %d bytes", n, r.offset, r.file.Size())
	}
	if r.err != nil {
		return nil
	}
	data := make([]byte, n)
	_, r.err = io.ReadFull(io.NewSectionReader(r.file, r.offset, n), data)
	r.offset += n
	return data
}

func (r *legacyReader) int() int64 {
	if data := r.bytes(4); r.err == nil {
		return int64(int32(binary.LittleEndian.Uint32(data)))
	}
	return 0
}

func readLegacyImatrix(file tensor.File) (*Imatrix, error) {
	r := &legacyReader{file: file, err: checkImatrixSize(file)}
	m := &Imatrix{Entries: map[string]ImatrixEntry{}}
	for range r.int() {
		name := string(r.bytes(r.int()))
		calls := r.int()
		data := r.bytes(4 * r.int())
		if r.err != nil {
			return nil, r.err
		}
		if _, repeated := m.Entries[name]; repeated {
			return nil, fmt.Errorf("entry %.80q occurs twice", name)
		}
		entry := ImatrixEntry{Sums: make([]float32, len(data)/4), Counts: []float32{float32(max(calls, 1))}}
		r.err = codec.Decode(tensor.F32, data, entry.Sums)
		m.Entries[name] = entry
	}
	// The oldest files end here; later ones go on with the chunk count and a path.
	if r.offset < file.Size() {
		m.Chunks = int(max(r.int(), 0))
	}
	return m, r.err
}

// WriteLegacy writes the form that came before GGUF, which some forks still need.
func (m *Imatrix) WriteLegacy(w io.Writer) (err error) {
	put := func(fields ...any) {
		for _, field := range fields {
			err = errors.Join(err, binary.Write(w, binary.LittleEndian, field))
		}
	}
	put(int32(len(m.Entries)))
	for _, name := range m.names() {
		// Readers divide the values by the number of calls, here 1.
		entry := m.Entries[name]
		put(int32(len(name)), []byte(name), int32(1), int32(len(entry.Sums)))
		for expert := range entry.Counts {
			means, _ := entry.means(expert, len(entry.Sums)/len(entry.Counts))
			put(means)
		}
	}
	put(int32(m.Chunks), int32(len(imatrixDataset)), []byte(imatrixDataset))
	return err
}
