package export

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// countedMatrix has three slabs and a short one. read counts the source rows that it asks for.
func countedMatrix() (m *matrix, read *int64) {
	const rows, cols = 3*256 + 5, 1024
	data, random := make([]byte, 2*rows*cols), rand.New(rand.NewPCG(1, 2))
	for i := 0; i < len(data); i += 2 {
		data[i], data[i+1] = byte(random.Uint32()), 0x3C
	}
	stored := tensor.InMemory("weight", tensor.BF16, []int64{rows, cols}, data)
	read = new(int64)
	return newMatrix(stored.Derive("count", tensor.RowsFunc(func(first, n int64, dst []byte) error {
		*read += n
		return stored.Rows.ReadRows(first, n, dst)
	})), scheme{bits: 4, group: 128}), read
}

func TestHalvesShareAnEncodingAndAreLetGoOnceRead(t *testing.T) {
	m, read := countedMatrix()
	codes, err := m.tensors()[0].ReadAll()
	fixture.Must(t, err)
	for first, p := range m.pending {
		if p.halves[codesHalf] != nil {
			t.Errorf("the codes from row %d are still held", first)
		}
	}
	_, err = m.tensors()[1].ReadAll()
	if fixture.Must(t, err); *read != m.source.RowCount() || len(m.pending) > 0 {
		t.Errorf("%d of %d rows were encoded, and %d slabs are pending", *read, m.source.RowCount(), len(m.pending))
	}
	for range 2 {
		again, err := m.tensors()[0].ReadAll()
		if fixture.Must(t, err); !bytes.Equal(again, codes) {
			t.Error("the codes differ when they are read again")
		}
	}
}

func TestASpotCheckReadsOnlyItsRows(t *testing.T) {
	m, read := countedMatrix()
	for _, half := range m.tensors()[:2] {
		_, err := half.Slice(300, 2).ReadAll()
		fixture.Must(t, err)
	}
	if *read != 4 || len(m.pending) > 0 {
		t.Errorf("%d rows were read for 4, and %d slabs are pending", *read, len(m.pending))
	}
}
