package cuda

import (
	"math/bits"

	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// A batch is the current spans. Kernels read them from the GPU's memory, so a
// recording serves every batch of the same shape.
type batch struct {
	batchShape
	memory scratch
	table  []int32
}

// A batchShape is all that launches depend on.
type batchShape struct {
	spans, rows int
	// splits is a power of two of attention's splits that covers every position.
	splits int
	// longest is the most rows of a span, or shortRows+1 if that is more.
	longest int
}

// batchView is batch.cuh's Batch.
type batchView struct {
	table       gpu.Pointer
	spans, rows int32
}

func (b *batch) view() batchView { return batchView{b.memory.address, int32(b.spans), int32(b.rows)} }

// SetBatch says which sequences the rows of the following calls belong to.
func (b *Backend) SetBatch(spans []backend.Span) {
	const spanWords = 8 // the size of batch.cuh's Span
	shape, end := batchShape{}, 1
	for _, span := range spans {
		if span.Rows > 0 {
			shape.spans, shape.rows, end = shape.spans+1, shape.rows+span.Rows, max(end, span.Position+span.Rows)
			shape.longest = min(max(shape.longest, span.Rows), shortRows+1)
		}
	}
	shape.splits = 1 << bits.Len(uint((end-1)/splitKeys))

	table := append(b.batch.table[:0], make([]int32, spanWords*shape.spans+shape.rows)...)
	index, row := 0, 0
	for _, span := range spans {
		if span.Rows == 0 {
			continue
		}
		pages := span.Pages[:min(len(span.Pages), ceilDiv(span.Position+span.Rows, backend.PageTokens))]
		copy(table[spanWords*index:], []int32{
			int32(row), int32(span.Rows), int32(span.Position), int32(len(table)),
			span.Load, int32(len(table) + len(pages)), int32(len(span.Store)),
		})
		for range span.Rows {
			table[spanWords*shape.spans+row] = int32(index)
			row++
		}
		table = append(append(table, pages...), span.Store...)
		index++
	}
	b.batch.batchShape, b.batch.table = shape, table
	b.put(b.reserve(&b.batch.memory, 4*len(table)), gpu.Bytes(table))
}

// recordedRows is the size above which a GPU takes longer over a kernel than the
// host takes to launch it.
const recordedRows = 128

const (
	// rehearsals is how often a shape runs plainly before it is recorded. That spares
	// rare shapes the cost, and lets working memory reach its size.
	rehearsals    = 2
	maxRecordings = 256
)

type recordingKey struct {
	key any
	batchShape
}

type recording struct {
	runs  int
	graph *gpu.Graph
}

// Repeat runs ops, or replays them as a graph.
func (b *Backend) Repeat(key any, ops func()) {
	if b.err != nil || b.batch.rows > recordedRows {
		ops()
		return
	}
	full := recordingKey{key, b.batch.batchShape}
	r := b.recordings[full]
	if r == nil {
		if len(b.recordings) == maxRecordings {
			b.forgetRecordings()
		}
		r = &recording{}
		b.recordings[full] = r
	}
	if r.runs++; r.runs <= rehearsals {
		ops()
		return
	}
	if r.graph == nil {
		graph, err := b.device.Record(ops)
		if b.fail(err); err != nil {
			return
		}
		r.graph = &graph
	}
	if b.err == nil {
		b.justPacked = packKey{}
		b.err = r.graph.Launch()
	}
}

func (b *Backend) forgetRecordings() {
	for _, r := range b.recordings {
		if r.graph != nil {
			b.fail(r.graph.Free())
		}
	}
	clear(b.recordings)
}
