package cpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
)

const (
	pageTokens = backend.PageTokens
	// attentionRows is about how many queries pass over a page together.
	attentionRows = 24
)

// attention is one layer's cache. For each page and key-value head it holds the
// keys as [HeadSize][pageTokens], then the values as [pageTokens][HeadSize], so
// that both are panels for the float kernels.
type attention struct {
	*allocation
	backend.AttentionConfig
	pages int
}

// NewAttention implements backend.Mixers.
func (b *Backend) NewAttention(config backend.AttentionConfig, pages int) backend.Attention {
	if config.HeadSize%pageTokens != 0 || config.KVHeads <= 0 || config.Heads%config.KVHeads != 0 {
		b.fail(fmt.Errorf("attention with %d and %d heads of size %d is not supported", config.Heads, config.KVHeads, config.HeadSize))
	}
	return &attention{b.allocate(pages * int(config.PageBytes())), config, pages}
}

// halfBytes is the size of one head's keys, or values, in one page.
func (a *attention) halfBytes() int { return 2 * pageTokens * a.HeadSize }

func (a *attention) keysAt(page int32, head int) int {
	return (int(page)*a.KVHeads + head) * 2 * a.halfBytes()
}

func (a *attention) valuesAt(page int32, head int) int { return a.keysAt(page, head) + a.halfBytes() }

// rotations holds the cosines, then the sines, for each row of the batch.
type rotations struct {
	frequencies []float32
	values      buffer[float32]
}

func (b *Backend) computeRotations(frequencies []float32) {
	r, n := &b.rotations, len(frequencies)
	if r.frequencies != nil && slices.Equal(r.frequencies, frequencies) {
		return
	}
	r.frequencies = frequencies
	values := r.values.take(2 * n * b.batchRows)
	for _, span := range b.spans {
		for position := span.Position; position < span.Position+span.Rows; position++ {
			for i, frequency := range frequencies {
				sin, cos := math.Sincos(float64(float32(position) * frequency))
				values[i], values[n+i] = float32(cos), float32(sin)
			}
			values = values[2*n:]
		}
	}
}

// A stretch is some consecutive tokens of one span.
type stretch struct {
	pages               []int32
	row, position, rows int
}

// stretches cuts the spans into pieces of at most size tokens.
func (b *Backend) stretches(size int) []stretch {
	all, row := make([]stretch, 0, len(b.spans)), 0
	for _, span := range b.spans {
		for at := 0; at < span.Rows; at += size {
			all = append(all, stretch{span.Pages, row + at, span.Position + at, min(size, span.Rows-at)})
		}
		row += span.Rows
	}
	return all
}

// Attend implements backend.Mixers.
func (b *Backend) Attend(dst, qkv backend.Matrix, layer backend.Attention) {
	a := layer.(*attention)
	if !b.hasShape("attention's input", qkv, b.batchRows, a.QueryCols()+2*a.KVHeads*a.HeadSize) ||
		!b.hasShape("attention's output", dst, b.batchRows, a.Heads*a.HeadSize) || !b.hasPages(a) {
		return
	}
	b.computeRotations(a.Frequencies)
	out, in := viewOf(dst), viewOf(qkv)
	pieces := b.stretches(round.Blocks(attentionRows, a.Heads/a.KVHeads))
	// While each span is one piece, no job reads what another stores.
	storeFirst := slices.ContainsFunc(b.spans, func(span backend.Span) bool { return span.Rows > round.Blocks(attentionRows, a.Heads/a.KVHeads) })
	if storeFirst {
		b.pool.run(len(pieces)*a.KVHeads, func(w *worker, job int) {
			b.store(w, a, in, pieces[job%len(pieces)], job/len(pieces))
		})
	}
	b.pool.run(len(pieces)*a.KVHeads, func(w *worker, job int) {
		piece, head := pieces[job/a.KVHeads], job%a.KVHeads
		if storeFirst {
			piece, head = pieces[job%len(pieces)], job/len(pieces)
		} else {
			b.store(w, a, in, piece, head)
		}
		b.attend(w, a, out, in, piece, head)
	})
}

func (b *Backend) hasPages(a *attention) bool {
	for _, span := range b.spans {
		needed := round.Blocks(span.Position+span.Rows, pageTokens)
		if len(span.Pages) < needed || slices.ContainsFunc(span.Pages[:needed], func(page int32) bool { return page < 0 || int(page) >= a.pages }) {
			b.fail(fmt.Errorf("%d positions need %d of the cache's %d pages, and have %v", span.Position+span.Rows, needed, a.pages, span.Pages))
		}
	}
	return b.err == nil
}

// position writes a query or key of one row of the batch, normalized and rotated.
func (b *Backend) position(dst, x, norm []float32, a *attention, row int) {
	if len(norm) > 0 {
		b.kernels.Normalize(dst, x, norm, a.Epsilon)
	} else {
		copy(dst, x)
	}
	n := len(a.Frequencies)
	cosines, sines := b.rotations.values[2*n*row:][:n], b.rotations.values[2*n*row+n:][:n]
	step, gap := 1, n
	if a.AdjacentPairs {
		step, gap = 2, 1
	}
	for i, cos := range cosines {
		u, v := dst[i*step], dst[i*step+gap]
		dst[i*step], dst[i*step+gap] = u*cos-v*sines[i], u*sines[i]+v*cos
	}
}

func (b *Backend) store(w *worker, a *attention, in view, s stretch, head int) {
	size := a.HeadSize
	key, halves, cache := w.floats[0].take(size), w.halves.take(size), matrix.View[uint16](a.bytes)
	for i := range s.rows {
		row := in.row(s.row + i)[a.QueryCols():]
		page, token := s.pages[(s.position+i)/pageTokens], (s.position+i)%pageTokens
		b.position(key, row[head*size:][:size], a.KeyNorm, a, s.row+i)
		b.kernels.ToHalf(halves, key)
		scatter(cache[a.keysAt(page, head)/2+token:], pageTokens, halves)
		b.kernels.ToHalf(cache[a.valuesAt(page, head)/2+token*size:], row[(a.KVHeads+head)*size:][:size])
	}
}

// attend runs the queries of a stretch that share one key-value head. Later
// tokens get a weight of zero, which leaves a chain of multiply-adds as it is.
func (b *Backend) attend(w *worker, a *attention, out, in view, s stretch, head int) {
	size, sharing := a.HeadSize, a.Heads/a.KVHeads
	rows, seen, queryCols := s.rows*sharing, s.position+s.rows, a.QueryCols()/a.Heads
	vectors := matrix.Rows{Values: w.floats[0].take(rows * size), Stride: size}
	scores := w.rows(1, rows, round.Up(seen, pageTokens))
	totals := w.floats[2].take(rows)
	query := func(i int) []float32 { return in.row(s.row + i/sharing)[(head*sharing+i%sharing)*queryCols:] }

	for i := range rows {
		b.position(vectors.Values[i*size:][:size], query(i)[:size], a.QueryNorm, a, s.row+i/sharing)
	}
	b.scoreKeys(scores, vectors, rows, a, s, head)
	factor := float32(1 / math.Sqrt(float64(size)))
	for i := range rows {
		row, visible := scores.From(i, 0).Values, s.position+i/sharing+1
		padded := row[:round.Up(visible, rowPadding)]
		for j := visible; j < len(padded); j++ {
			padded[j] = minusInfinity
		}
		totals[i] = float32(b.kernels.Exp(padded, padded, b.kernels.Max(padded), factor))
		clear(row[visible:seen])
	}
	b.mixValues(vectors, scores, rows, a, s, head)
	for i := range rows {
		result := out.row(s.row + i/sharing)[(head*sharing+i%sharing)*size:][:size]
		b.kernels.Scale(result, vectors.Values[i*size:][:size], 1/totals[i])
		if a.Gated {
			b.kernels.MulSigmoid(result, query(i)[size:][:size], result)
		}
	}
}

func (b *Backend) scoreKeys(scores, queries matrix.Rows, rows int, a *attention, s stretch, head int) {
	seen := s.position + s.rows
	pages := s.pages[:round.Blocks(seen, pageTokens)]
	for i, page := range pages {
		at, next := a.keysAt(page, head), a.valuesAt(pages[0], head)
		if i+1 < len(pages) {
			next = a.keysAt(pages[i+1], head)
		}
		for token := 0; token < min(pageTokens, seen-i*pageTokens); token += b.kernels.FloatPanel {
			keys := matrix.Panel{Element: matrix.Half, Data: a.bytes[at+2*token:], Stride: 2 * pageTokens, Depth: a.HeadSize, Ahead: next - at}
			b.kernels.MulPanel(scores.From(0, i*pageTokens+token), queries, rows, keys, false)
		}
	}
}

func (b *Backend) mixValues(sums, weights matrix.Rows, rows int, a *attention, s stretch, head int) {
	seen := s.position + s.rows
	pages := s.pages[:round.Blocks(seen, pageTokens)]
	for i, page := range pages {
		at, next := a.valuesAt(page, head), a.keysAt(pages[0], head+1)
		if i+1 < len(pages) {
			next = a.valuesAt(pages[i+1], head)
		}
		for col := 0; col < a.HeadSize; col += b.kernels.FloatPanel {
			values := matrix.Panel{
				Element: matrix.Half, Data: a.bytes[at+2*col:], Stride: 2 * a.HeadSize,
				Depth: min(pageTokens, seen-i*pageTokens), Ahead: next - at,
			}
			b.kernels.MulPanel(sums.From(0, col), weights.From(0, i*pageTokens), rows, values, i > 0)
		}
	}
}
