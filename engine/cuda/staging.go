package cuda

import (
	"context"
	"errors"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

const (
	stagingBytes = 32 << 20
	// fillBytes is what one goroutine fills at a time.
	fillBytes = 512 << 10
)

// staging is two pinned buffers: one is filled while the other uploads.
type staging struct {
	buffers [2]struct {
		memory   []byte
		uploaded gpu.Event
	}
	turn int
}

func (s *staging) free(device *gpu.Device) (err error) {
	for i := range s.buffers {
		if buffer := &s.buffers[i]; buffer.memory != nil {
			err = errors.Join(err, buffer.uploaded.Wait(), device.FreePinned(buffer.memory))
			buffer.memory = nil
		}
	}
	return err
}

// putPinned uploads count items, which fill provides on all cores, a run at a time.
func (b *Backend) putPinned(dst gpu.Pointer, count, itemBytes int, fill func(first int, items []byte) error) {
	b.staging.turn ^= 1
	pinned, size := &b.staging.buffers[b.staging.turn], count*itemBytes
	b.fail(pinned.uploaded.Wait())
	if len(pinned.memory) < size && b.err == nil {
		b.fail(b.staging.free(b.device))
		for i := range b.staging.buffers {
			memory, err := b.device.AllocatePinned(max(size, stagingBytes))
			b.staging.buffers[i].memory = memory
			b.fail(err)
		}
	}
	if b.err != nil {
		return
	}
	run := max(fillBytes/itemBytes, 1)
	b.err = parallel.For(context.Background(), round.Blocks(count, run), func(i int) error {
		return fill(i*run, pinned.memory[i*run*itemBytes:min((i+1)*run, count)*itemBytes])
	})
	if b.put(dst, pinned.memory[:size]); b.err == nil {
		pinned.uploaded, b.err = b.device.Mark()
	}
}

// putLarge is put for data that may be too large for the driver to copy quickly.
func (b *Backend) putLarge(dst gpu.Pointer, data []byte) {
	if len(data) <= fillBytes {
		b.put(dst, data)
		return
	}
	for at := 0; at < len(data); at += stagingBytes {
		b.putPinned(dst.Add(at), min(stagingBytes, len(data)-at), 1, func(first int, items []byte) error {
			copy(items, data[at+first:])
			return nil
		})
	}
}
