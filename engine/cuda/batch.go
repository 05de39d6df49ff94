package cuda

import (
	"math/bits"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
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
	// spansOf counts the spans of each number of rows that may be called short.
	spansOf [shortRows + 1]int32
}

// upTo counts the spans of at most limit rows, and their rows.
func (s batchShape) upTo(limit int) (spans, rows int) {
	for n, count := range s.spansOf[:limit+1] {
		spans, rows = spans+int(count), rows+n*int(count)
	}
	return spans, rows
}

// batchView is batch.cuh's Batch.
type batchView struct {
	table                  gpu.Pointer
	spans, rows, firstLong int32
}

func (b *batch) view(shortSpans int) batchView {
	return batchView{b.memory.address, int32(b.spans), int32(b.rows), int32(shortSpans)}
}

// SetBatch says which sequences the rows of the following calls belong to.
func (b *Backend) SetBatch(spans []backend.Span) {
	type placed struct {
		*backend.Span
		firstRow int
	}
	shape, end, sorted := batchShape{}, 1, make([]placed, 0, len(spans))
	for i, span := range spans {
		if span.Rows == 0 {
			continue
		}
		sorted = append(sorted, placed{&spans[i], shape.rows})
		shape.spans, shape.rows, end = shape.spans+1, shape.rows+span.Rows, max(end, span.Position+span.Rows)
		if span.Rows <= shortRows {
			shape.spansOf[span.Rows]++
		}
	}
	shape.splits = 1 << bits.Len(uint((end-1)/splitKeys))
	slices.SortStableFunc(sorted, func(a, b placed) int { return a.Rows - b.Rows })

	const spanWords = 8 // the size of batch.cuh's Span
	table, rowsBefore := append(b.batch.table[:0], make([]int32, spanWords*shape.spans+shape.rows)...), 0
	for i, span := range sorted {
		pages := span.Pages[:min(len(span.Pages), round.Blocks(span.Position+span.Rows, backend.PageTokens))]
		copy(table[spanWords*i:], []int32{
			int32(span.firstRow), int32(span.Rows), int32(span.Position), int32(len(table)),
			span.Load, int32(len(table) + len(pages)), int32(len(span.Store)), int32(rowsBefore),
		})
		for row := range span.Rows {
			table[spanWords*shape.spans+span.firstRow+row] = int32(i)
		}
		table, rowsBefore = append(append(table, pages...), span.Store...), rowsBefore+span.Rows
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
