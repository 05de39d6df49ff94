package train

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
)

// An arena hands out a step's matrices from slabs that later steps use again, so
// that no step waits for the device's allocator.
type arena struct {
	device backend.Backend
	slabs  []backend.Matrix
	arenaMark
}

// An arenaMark is a place in an arena.
type arenaMark struct{ slab, used int }

const (
	slabValues = 1 << 26
	// alignValues keeps every matrix on a 256-byte boundary.
	alignValues = 64
)

// take returns a matrix that holds whatever was there before.
func (a *arena) take(rows, cols int) backend.Matrix {
	size := round.Up(rows*cols, alignValues)
	for a.slab < len(a.slabs) && a.used+size > a.slabs[a.slab].Cols {
		a.arenaMark = arenaMark{slab: a.slab + 1}
	}
	if a.slab == len(a.slabs) {
		a.slabs = append(a.slabs, a.device.NewMatrix(1, max(size, slabValues)))
	}
	a.used += size
	return a.slabs[a.slab].ColRange(a.used-size, size).Reshape(rows, cols)
}

// release gives back all that was taken since the mark. Use it as
// "defer a.release(a.arenaMark)".
func (a *arena) release(mark arenaMark) { a.arenaMark = mark }

func (a *arena) freeSlabs() {
	for _, slab := range a.slabs {
		slab.Free()
	}
}

func (a *arena) upload(rows, cols int, values []float32) backend.Matrix {
	m := a.take(rows, cols)
	a.device.Upload(m, values)
	return m
}

// gather returns the listed rows of src; -1 gives zeros and nil every row.
func (a *arena) gather(src backend.Matrix, rows []int32) backend.Matrix {
	n := len(rows)
	if rows == nil {
		n = src.Rows
	}
	m := a.take(n, src.Cols)
	a.device.Copy(m, nil, src, rows)
	return m
}

// takePadded is take with every row aligned.
func (a *arena) takePadded(rows, cols int) backend.Matrix {
	return a.take(rows, round.Up(cols, alignValues)).ColRange(0, cols)
}
