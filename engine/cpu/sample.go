package cpu

import (
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
)

var minusInfinity = float32(math.Inf(-1))

// Sample implements backend.Sampling.
func (b *Backend) Sample(tokens []int32, logits backend.Matrix, draws []backend.Draw) {
	if !b.hasShape("the logits", logits, min(logits.Rows, len(tokens), len(draws)), logits.Cols) {
		return
	}
	rows := viewOf(logits)
	b.pool.runRows(logits.Rows, logits.Cols, func(w *worker, i int) { tokens[i] = int32(b.sample(w, rows.row(i), draws[i])) })
}

func (b *Backend) sample(w *worker, logits []float32, draw backend.Draw) int {
	top := b.kernels.Max(logits)
	switch {
	case math.IsNaN(float64(top)) || math.IsInf(float64(top), 0):
		return -1
	case draw.Temperature <= 0:
		return b.kernels.Find(logits, top)
	}
	c := candidates{b, w, logits, top, min(1/draw.Temperature, math.MaxFloat32)}
	floor := minusInfinity
	if k := int(draw.TopK); k > 0 && k < len(logits) {
		floor = c.kthLargest(k)
	}
	if draw.TopP > 0 && draw.TopP < 1 {
		floor = c.nucleus(floor, float64(draw.TopP))
	}
	weights, total := c.weigh(c.atLeast(floor))
	chosen := 0
	for i, sum := 0, 0.0; i < len(weights) && sum <= float64(draw.Uniform)*total; i++ {
		if weights[i] > 0 {
			chosen, sum = i, sum+float64(weights[i])
		}
	}
	if len(weights) == len(logits) {
		return chosen
	}
	id := -1
	for range chosen + 1 {
		id = c.next(id, floor)
	}
	return id
}

// candidates narrows down one row of logits. A set of candidates is all logits
// from some floor up.
type candidates struct {
	*Backend
	worker *worker
	logits []float32
	// top is the largest logit, and coldness 1/temperature.
	top, coldness float32
}

// next returns the first candidate after id, or the number of logits.
func (c candidates) next(id int, floor float32) int {
	return id + 1 + c.kernels.Find(c.logits[id+1:], floor)
}

// atLeast returns the candidates in order of id, until it is called again.
func (c candidates) atLeast(floor float32) []float32 {
	if floor == minusInfinity {
		return c.logits
	}
	kept := c.worker.floats[0].take(len(c.logits))[:0]
	for id := c.next(-1, floor); id < len(c.logits); id = c.next(id, floor) {
		kept = append(kept, c.logits[id])
	}
	return kept
}

// weigh returns unnormalized probabilities, until it is called again.
func (c candidates) weigh(logits []float32) (weights []float32, total float64) {
	weights = c.worker.floats[1].take(len(logits))
	return weights, c.kernels.Exp(weights, logits, c.top, c.coldness)
}

// kthLargest collects the logits above a floor, and raises the floor whenever it has 2k.
func (c candidates) kthLargest(k int) float32 {
	kept := c.worker.floats[0].take(2 * k)[:0]
	trim := func() float32 {
		slices.Sort(kept)
		kept = append(kept[:0], kept[len(kept)-k:]...)
		return kept[0]
	}
	floor := minusInfinity
	for id := c.next(-1, floor); id < len(c.logits); id = c.next(id, floor) {
		if kept = append(kept, c.logits[id]); len(kept) == 2*k {
			floor = math.Nextafter32(trim(), c.top)
		}
	}
	return trim()
}

// nucleus raises floor as far as leaves that share of the candidates' probability.
// It sorts only the logits in the narrow band where that point lies.
func (c candidates) nucleus(floor float32, share float64) float32 {
	_, total := c.weigh(c.atLeast(floor))
	low, high, above := floor, float32(math.Inf(1)), 0.0
	for depth := float32(1); depth < 64; depth *= 1.5 {
		trial := max(c.top-depth/c.coldness, floor)
		_, mass := c.weigh(c.atLeast(trial))
		if mass >= share*total {
			low = trial
			break
		}
		high, above = trial, mass
	}
	band := c.worker.floats[2].take(len(c.logits))[:0]
	for _, logit := range c.atLeast(low) {
		if logit < high {
			band = append(band, logit)
		}
	}
	slices.Sort(band)
	weights, _ := c.weigh(band)
	for i, weight := range slices.Backward(weights) {
		if above += float64(weight); above >= share*total {
			return band[i]
		}
	}
	return low
}

// AddSoftmax implements backend.Sampling.
func (b *Backend) AddSoftmax(dst backend.Matrix, to []int32, logits backend.Matrix, temperature float32) {
	if !b.hasShape("the logits", logits, min(logits.Rows, len(to)), dst.Cols) {
		return
	}
	out, in := viewOf(dst), viewOf(logits)
	b.pool.runRows(logits.Rows, logits.Cols, func(w *worker, i int) {
		if to[i] >= 0 {
			weights := w.floats[0].take(logits.Cols)
			total := b.kernels.Exp(weights, in.row(i), b.kernels.Max(in.row(i)), 1/temperature)
			b.kernels.AddScaled(out.row(int(to[i])), weights, float32(1/total))
		}
	})
}
