package cpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
)

const (
	deltaSize   = backend.DeltaHeadSize
	stateValues = deltaSize * deltaSize
	// pastRows is the number of earlier inputs that the convolution reads.
	pastRows = backend.DeltaConvTaps - 1
)

// deltaNet is one layer's states. A slot holds each value head's matrix, in
// strips of columns, then the last pastRows inputs of each band: the
// deltaSize channels of one head of q, k or v.
type deltaNet struct {
	*allocation
	backend.DeltaNetConfig
	slots int
	// taps is [band][tap][channel].
	taps []float32
}

// NewDeltaNet implements backend.Mixers.
func (b *Backend) NewDeltaNet(config backend.DeltaNetConfig, slots int) backend.DeltaNet {
	d := &deltaNet{b.allocate(slots * int(config.SlotBytes())), config, slots, aligned[float32](len(config.Conv))}
	for i, weight := range config.Conv {
		channel, tap := i/backend.DeltaConvTaps, i%backend.DeltaConvTaps
		d.taps[(channel/deltaSize*backend.DeltaConvTaps+tap)*deltaSize+channel%deltaSize] = weight
	}
	return d
}

func (d *deltaNet) slot(slot int32) []float32 {
	return matrix.View[float32](d.bytes[int64(slot)*d.SlotBytes():])
}

func (d *deltaNet) strip(slot int32, head, col int) []float32 {
	return d.slot(slot)[head*stateValues+col*deltaSize:]
}

func (d *deltaNet) past(slot int32, band int) []float32 {
	return d.slot(slot)[d.ValueHeads*stateValues+band*pastRows*deltaSize:][:pastRows*deltaSize]
}

// DeltaNet implements backend.Mixers.
func (b *Backend) DeltaNet(dst, projected backend.Matrix, layer backend.DeltaNet) {
	d := layer.(*deltaNet)
	if !b.hasShape("DeltaNet's input", projected, b.batchRows, d.Channels()+d.ValueHeads*(deltaSize+2)) ||
		!b.hasShape("DeltaNet's output", dst, b.batchRows, d.ValueHeads*deltaSize) || !b.hasSlots(d) {
		return
	}
	firstRows := make([]int, len(b.spans)+1)
	for i, span := range b.spans {
		firstRows[i+1] = firstRows[i] + span.Rows
	}
	b.pool.run(len(b.spans)*d.KeyHeads, func(w *worker, job int) {
		i := job / d.KeyHeads
		if span := &b.spans[i]; span.Rows > 0 {
			out, in := dst.RowRange(firstRows[i], span.Rows), projected.RowRange(firstRows[i], span.Rows)
			b.runKeyHead(w, d, viewOf(out), viewOf(in), span, job%d.KeyHeads)
		}
	})
}

func (b *Backend) hasSlots(d *deltaNet) bool {
	missing := func(slot int32) bool { return slot < 0 || int(slot) >= d.slots }
	for _, span := range b.spans {
		if span.Position > 0 && missing(span.Load) || slices.ContainsFunc(span.Store, missing) || len(span.Store) > span.Rows {
			b.fail(fmt.Errorf("%d rows cannot load slot %d and store %v with %d slots", span.Rows, span.Load, span.Store, d.slots))
		}
	}
	return b.err == nil
}

// runKeyHead runs a span through one key head and the value heads that read it.
func (b *Backend) runKeyHead(w *worker, d *deltaNet, out, in view, span *backend.Span, keyHead int) {
	size := span.Rows * deltaSize
	space := w.floats[0].take(3*size + 2*span.Rows)
	t := deltaTokens{space[:size], space[size:], space[2*size:], space[3*size:], space[3*size+span.Rows:]}
	b.convolve(w, t.queries, d, in, span, keyHead)
	b.convolve(w, t.keys, d, in, span, d.KeyHeads+keyHead)
	for at := 0; at < size; at += deltaSize {
		b.scaleToLength(t.queries[at:][:deltaSize], 1/math.Sqrt(deltaSize), d.Epsilon)
		b.scaleToLength(t.keys[at:][:deltaSize], 1, d.Epsilon)
	}
	for head := keyHead; head < d.ValueHeads; head += d.KeyHeads {
		b.convolve(w, t.values, d, in, span, 2*d.KeyHeads+head)
		for row := range span.Rows {
			gates := in.row(row)[d.Channels()+d.ValueHeads*deltaSize:]
			t.betas[row] = matrix.Sigmoid(gates[head])
			t.decays[row] = float32(math.Exp(float64(d.A[head]) * softplus(float64(gates[d.ValueHeads+head]+d.TimeBias[head]))))
		}
		for col := 0; col < deltaSize; col += b.kernels.DeltaStrip {
			b.recur(w, d, &t, span, head, col)
		}
		for row := range span.Rows {
			result := t.values[row*deltaSize:][:deltaSize]
			b.kernels.Normalize(result, result, d.Norm, d.Epsilon)
			b.kernels.MulSiLU(out.row(row)[head*deltaSize:], in.row(row)[d.Channels()+head*deltaSize:][:deltaSize], result)
		}
	}
}

// deltaTokens is what one head takes from each row of a span.
type deltaTokens struct{ queries, keys, values, decays, betas []float32 }

// recur takes one strip of a head's state through all rows, which keeps it in the
// first cache. The outputs replace the values.
func (b *Backend) recur(w *worker, d *deltaNet, t *deltaTokens, span *backend.Span, head, col int) {
	working := w.floats[1].take(b.kernels.DeltaStrip * deltaSize)
	state := working
	if span.Position == 0 {
		clear(state)
	} else {
		state = d.strip(span.Load, head, col)
	}
	for row := range span.Rows {
		next, at := working, row*deltaSize
		if slot, ok := storedAfter(span, row); ok {
			next = d.strip(slot, head, col)
		}
		b.kernels.DeltaStep(t.values[at+col:], next, state, t.queries[at:], t.keys[at:], t.values[at+col:], t.decays[row], t.betas[row], row == 0)
		state = next
	}
}

// storedAfter returns the slot that takes the state after a row, if one does.
func storedAfter(span *backend.Span, row int) (slot int32, ok bool) {
	if i := row - (span.Rows - len(span.Store)); i >= 0 {
		return span.Store[i], true
	}
	return 0, false
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func (b *Backend) scaleToLength(x []float32, length float64, epsilon float32) {
	b.kernels.Scale(x, x, float32(length/math.Sqrt(float64(b.kernels.Dot(x, x)+epsilon))))
}

// convolve writes one band of each of a span's rows, and stores the band's past.
func (b *Backend) convolve(w *worker, dst []float32, d *deltaNet, in view, span *backend.Span, band int) {
	past := w.floats[2].take(pastRows * deltaSize)
	if span.Position == 0 {
		clear(past)
	} else {
		copy(past, d.past(span.Load, band))
	}
	window := [backend.DeltaConvTaps][]float32{nil, past, past[deltaSize:], past[2*deltaSize:]}
	taps := d.taps[band*backend.DeltaConvTaps*deltaSize:]
	for row := range span.Rows {
		window = [...][]float32{window[1], window[2], window[3], in.row(row)[band*deltaSize:]}
		b.kernels.Convolve(dst[row*deltaSize:][:deltaSize], taps, window)
		if slot, ok := storedAfter(span, row); ok {
			for age, x := range window[1:] {
				copy(d.past(slot, band)[age*deltaSize:], x[:deltaSize])
			}
		}
	}
}
