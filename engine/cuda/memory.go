package cuda

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// A buffer is one allocation. Its address is 0 if that failed.
type buffer struct {
	owner   *Backend
	address gpu.Pointer
	size    int
}

// allocate returns size bytes of zeros.
func (b *Backend) allocate(size int) *buffer {
	memory := &buffer{owner: b, size: size}
	if b.err != nil {
		return memory
	}
	address, err := b.device.Allocate(size)
	if err != nil {
		b.err = fmt.Errorf("allocating %s on %s, which has %s free: %w; lower --memory or close other programs that use it",
			humanize.IBytes(uint64(size)), b.Name(), humanize.IBytes(uint64(b.FreeBytes())), err)
		return memory
	}
	memory.address, b.live[memory] = address, struct{}{}
	return memory
}

func (m *buffer) live() bool {
	_, live := m.owner.live[m]
	return live
}

// Free waits for the work that may use the memory, and frees it.
func (m *buffer) Free() {
	b := m.owner
	if !m.live() {
		return
	}
	delete(b.live, m)
	b.fail(b.device.Wait())
	b.forgetRecordings()
	b.fail(b.device.Free(m.address))
}

// A scratch is working memory that grows to the largest size asked of it.
type scratch struct{ *buffer }

// reserve returns at least size bytes. What the scratch held may be lost.
func (b *Backend) reserve(s *scratch, size int) gpu.Pointer {
	if s.buffer == nil || s.size < size {
		if s.buffer != nil {
			s.Free()
		}
		s.buffer = b.allocate(round.Up(size+size/8+1, 1<<16))
	}
	return s.address
}

func (b *Backend) scratchMatrix(s *scratch, rows, cols, stride int) backend.Matrix {
	b.reserve(s, 4*rows*stride)
	return backend.Matrix{Memory: s.buffer, Rows: rows, Cols: cols, Stride: stride}
}

// put copies data to the GPU and returns its address, which is 0 for no data.
func (b *Backend) put(dst gpu.Pointer, data []byte) gpu.Pointer {
	if len(data) == 0 || b.err != nil {
		return 0
	}
	b.justPacked = packKey{}
	b.err = b.device.Upload(dst, data)
	return dst
}

// putAll copies each of parts into the memory that get provides, and returns their addresses.
func (b *Backend) putAll(get func(size int) gpu.Pointer, parts ...[]byte) []gpu.Pointer {
	const alignment = 16
	var all []byte
	addresses := make([]gpu.Pointer, len(parts))
	for i, part := range parts {
		addresses[i] = gpu.Pointer(len(all))
		all = append(append(all, part...), make([]byte, round.Up(len(part), alignment)-len(part))...)
	}
	base := b.put(get(len(all)), all)
	for i, part := range parts {
		if addresses[i] += base; len(part) == 0 {
			addresses[i] = 0
		}
	}
	return addresses
}

// putLists copies short lists for the next kernel to read.
func (b *Backend) putLists(lists ...[]byte) []gpu.Pointer {
	return b.putAll(func(size int) gpu.Pointer { return b.reserve(&b.lists, size) }, lists...)
}

// newLayerMemory allocates a layer's constants followed by size bytes of state.
// It returns the constants' addresses and the state's.
func (b *Backend) newLayerMemory(size int, constants ...[]float32) (memory *buffer, addresses []gpu.Pointer, state gpu.Pointer) {
	parts := make([][]byte, len(constants))
	for i, values := range constants {
		parts[i] = gpu.Bytes(values)
	}
	addresses = b.putAll(func(used int) gpu.Pointer {
		memory = b.allocate(round.Up(used, 512) + size)
		return memory.address
	}, parts...)
	return memory, addresses, memory.address.Add(memory.size - size)
}

// NewMatrix returns a matrix of zeros.
func (b *Backend) NewMatrix(rows, cols int) backend.Matrix {
	return backend.Matrix{Memory: b.allocate(4 * rows * cols), Rows: rows, Cols: cols, Stride: cols}
}

// transferValues bounds the memory through which a matrix with gaps is moved.
const transferValues = 4 << 20

// inRuns calls move with views that have no gaps, and with the values for each.
func (b *Backend) inRuns(m backend.Matrix, values []float32, move func(rows, packed backend.Matrix, data []byte)) {
	if m.Stride == m.Cols || m.Rows <= 1 || m.Cols == 0 {
		move(m, m, gpu.Bytes(values[:m.Rows*m.Cols]))
		return
	}
	run := max(transferValues/m.Cols, 1)
	for first := 0; first < m.Rows; first += run {
		n := min(run, m.Rows-first)
		move(m.RowRange(first, n), b.scratchMatrix(&b.transfer, n, m.Cols, m.Cols), gpu.Bytes(values[first*m.Cols:][:n*m.Cols]))
	}
}

// Upload fills dst from src.
func (b *Backend) Upload(dst backend.Matrix, src []float32) {
	b.inRuns(dst, src, func(rows, packed backend.Matrix, data []byte) {
		b.putLarge(viewOf(packed).data, data)
		if packed != rows {
			b.Copy(rows, nil, packed, nil)
		}
	})
}

// Download waits for earlier operations and copies src's rows.
func (b *Backend) Download(dst []float32, src backend.Matrix) {
	b.inRuns(src, dst, func(rows, packed backend.Matrix, data []byte) {
		if packed != rows {
			b.Copy(packed, nil, rows, nil)
		}
		b.get(data, viewOf(packed).data)
	})
}

func (b *Backend) get(dst []byte, src gpu.Pointer) {
	if b.err == nil {
		b.err = b.device.Download(dst, src)
	}
}

// Copy sets row to[i] of dst to row from[i] of src.
func (b *Backend) Copy(dst backend.Matrix, to []int32, src backend.Matrix, from []int32) {
	rows := max(len(to), len(from))
	if to == nil && from == nil {
		rows = min(dst.Rows, src.Rows)
	}
	lists := b.putLists(gpu.Bytes(to), gpu.Bytes(from))
	b.launch("prepare.copy", gpu.Grid{X: rows, Y: min(round.Blocks(dst.Cols, 1024), 1024), Threads: 256}, dst, lists[0], src, lists[1])
}

// standIn returns m if kernels can use it 16 bytes at a time, and otherwise the
// i-th spare matrix.
func (b *Backend) standIn(m backend.Matrix, i int) backend.Matrix {
	if m.Offset%4 == 0 && m.Stride%4 == 0 {
		return m
	}
	return b.scratchMatrix(&b.stand[i], m.Rows, m.Cols, round.Up(m.Cols, 4))
}

// aligned is standIn for a matrix that is read.
func (b *Backend) aligned(m backend.Matrix, i int) backend.Matrix {
	spare := b.standIn(m, i)
	if spare != m {
		b.Copy(spare, nil, m, nil)
	}
	return spare
}

// writeAligned has write fill dst, through a stand-in if need be.
func (b *Backend) writeAligned(dst backend.Matrix, write func(dst backend.Matrix)) {
	spare := b.standIn(dst, 1)
	if write(spare); spare != dst {
		b.Copy(dst, nil, spare, nil)
	}
}
