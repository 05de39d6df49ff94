// Package cpu is the back end that runs on the processor's vector units.
package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
)

// A Backend implements backend.Backend. Each operation is finished when it returns.
type Backend struct {
	kernels *matrix.Set
	pool    *pool
	err     error
	live    map[*allocation]struct{}

	spans     []backend.Span
	batchRows int
	rotations rotations
	product   product
	// shared is working space that the jobs of one operation share.
	shared buffer[float32]
}

var _ backend.Backend = (*Backend)(nil)

// New returns a back end that works on GOMAXPROCS threads.
func New() *Backend { return newBackend(matrix.Best(), runtime.GOMAXPROCS(0)) }

func newBackend(kernels *matrix.Set, threads int) *Backend {
	return &Backend{kernels: kernels, pool: newPool(threads), live: map[*allocation]struct{}{}}
}

// Name names the instruction set, on which the bits of results depend.
func (b *Backend) Name() string {
	if b.kernels.Name == "portable" {
		return "cpu (portable " + runtime.GOARCH + ")"
	}
	return "cpu (" + b.kernels.Name + ")"
}

// FreeBytes is the memory that the system can still give without swapping.
func (b *Backend) FreeBytes() int64 { return availableMemory() }

// Err returns the first failure.
func (b *Backend) Err() error { return b.err }

// Close frees all memory and ends the threads.
func (b *Backend) Close() error {
	for a := range b.live {
		a.Free()
	}
	b.pool.close()
	b.fail(errors.New("the back end is closed"))
	return nil
}

// Repeat runs ops: there is nothing to gain from a recording.
func (b *Backend) Repeat(_ any, ops func()) { ops() }

// SetBatch implements backend.Mixers.
func (b *Backend) SetBatch(spans []backend.Span) {
	b.spans, b.batchRows = b.spans[:0], 0
	for _, span := range spans {
		span.Pages, span.Store = append([]int32(nil), span.Pages...), append([]int32(nil), span.Store...)
		b.spans = append(b.spans, span)
		b.batchRows += span.Rows
	}
	b.rotations.frequencies = nil
}

func (b *Backend) fail(err error) {
	if b.err == nil && err != nil {
		b.err = fmt.Errorf("cpu: %w", err)
	}
}

// hasShape reports whether an operation may go on, and fails it if m is not rows×cols.
func (b *Backend) hasShape(what string, m backend.Matrix, rows, cols int) bool {
	if b.err == nil && (m.Rows != rows || m.Cols != cols) {
		b.fail(fmt.Errorf("%s is %d×%d, not %d×%d", what, m.Rows, m.Cols, rows, cols))
	}
	return b.err == nil
}
