// Package cuda is the engine's back end for NVIDIA GPUs. The kernels that it
// launches are in kernels/cuda.
package cuda

import (
	"cmp"
	"errors"

	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// A Backend runs on one GPU.
type Backend struct {
	device *gpu.Device
	err    error
	live   map[*buffer]struct{}

	// Working memory: prepared inputs and their scales, a second operand, lists
	// that kernels read, and rows on their way to or from the host.
	inputs, scales, operand, lists, transfer scratch
	// stand holds aligned copies of views that vector loads cannot use.
	stand [3]scratch

	batch       batch
	lastWeights *weights
	staging     staging
	kept        kept
	// justPacked is the left operand of a Gemm, until anything else runs.
	justPacked packKey
	recordings map[recordingKey]*recording
}

var _ backend.Backend = (*Backend)(nil)

// Count returns the number of GPUs, or an error that says why there is none.
func Count() (int, error) { return gpu.Count() }

// New opens the GPU with the given number, counted from 0.
func New(ordinal int) (*Backend, error) { return open(ordinal, false) }

func open(ordinal int, portable bool) (*Backend, error) {
	device, err := gpu.Open(ordinal, portable)
	if err != nil {
		return nil, err
	}
	device.Prepare("repack", "prepare", "slices", "sample")
	return &Backend{device: device, live: map[*buffer]struct{}{}, recordings: map[recordingKey]*recording{}}, nil
}

// Name is the GPU's model.
func (b *Backend) Name() string { return b.device.Name }

// FreeBytes is the GPU's unallocated memory.
func (b *Backend) FreeBytes() int64 {
	free, err := b.device.FreeBytes()
	b.fail(err)
	return free
}

// Err waits for all operations and returns the first failure.
func (b *Backend) Err() error {
	if b.err == nil {
		b.err = b.device.Wait()
	}
	return b.err
}

var errClosed = errors.New("the GPU back end is closed")

// Close frees everything that the back end allocated.
func (b *Backend) Close() error {
	if b.live == nil {
		return nil
	}
	b.err = nil
	b.forgetRecordings()
	for memory := range b.live {
		memory.Free()
	}
	// After a fault every call fails alike, so one error tells all.
	err := cmp.Or(b.err, b.staging.free(b.device), b.device.Close())
	b.live, b.err = nil, errClosed
	return err
}

func (b *Backend) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// A view is the kernels' View: a matrix, or none if data is 0.
type view struct {
	data               gpu.Pointer
	rows, cols, stride int32
}

func viewOf(m backend.Matrix) view {
	if m.Empty() {
		return view{}
	}
	return view{m.Memory.(*buffer).address.Add(4 * m.Offset), int32(m.Rows), int32(m.Cols), int32(m.Stride)}
}

// launch queues the kernel "file.entry" of kernels/cuda. A backend.Matrix is passed
// as a View, and other arguments as gpu.Device.Launch says.
func (b *Backend) launch(kernel string, grid gpu.Grid, args ...any) {
	if b.err != nil {
		return
	}
	for i, arg := range args {
		if m, ok := arg.(backend.Matrix); ok {
			args[i] = viewOf(m)
		}
	}
	b.justPacked = packKey{}
	b.err = b.device.Launch(kernel, grid, args...)
}
