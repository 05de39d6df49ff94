package cpu

import (
	"cmp"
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
	coldness := min(1/draw.Temperature, math.MaxFloat32)
	var ids []int32
	if k := int(draw.TopK); k > 0 && k < len(logits) {
		ids, logits = b.keep(w, nil, logits, b.kthLargest(w, logits, k))
	}
	weights := w.floats[1].take(len(logits))
	total := b.kernels.Exp(weights, logits, top, coldness)
	if draw.TopP > 0 && draw.TopP < 1 {
		// Tokens below this weight cannot make up the excluded share between them.
		negligible := (1 - float64(draw.TopP)) * total / float64(2*len(logits))
		ids, logits = b.keep(w, ids, logits, top+float32(math.Log(negligible))/coldness)
		b.kernels.Exp(weights, logits, top, coldness)
		ids, logits = b.keep(w, ids, logits, nucleusFloor(logits, weights, float64(draw.TopP)*total))
		total = b.kernels.Exp(weights, logits, top, coldness)
	}
	chosen, target := 0, float64(draw.Uniform)*total
	for i, sum := 0, 0.0; i < len(logits) && sum <= target; i++ {
		if weights[i] > 0 {
			chosen, sum = i, sum+float64(weights[i])
		}
	}
	return pick(ids, chosen)
}

// keep returns the candidates from floor up, in order. It may overwrite an earlier result.
func (b *Backend) keep(w *worker, ids []int32, logits []float32, floor float32) ([]int32, []float32) {
	const burst = 32
	keptIDs, kept, n := w.ids.take(len(logits)), w.floats[0].take(len(logits)), 0
	for i := b.kernels.Find(logits, floor); i < len(logits); i += b.kernels.Find(logits[i:], floor) {
		// Where candidates are dense, a loop without branches beats searching.
		for end := min(i+burst, len(logits)); i < end; i++ {
			keptIDs[n], kept[n] = int32(pick(ids, i)), logits[i]
			n += oneIf(logits[i] >= floor)
		}
	}
	return keptIDs[:n], kept[:n]
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// kthLargest collects the logits above a floor, and raises the floor whenever it has 2k.
func (b *Backend) kthLargest(w *worker, logits []float32, k int) float32 {
	kept := w.floats[0].take(2 * k)[:0]
	trim := func() float32 {
		slices.Sort(kept)
		kept = append(kept[:0], kept[len(kept)-k:]...)
		return kept[0]
	}
	floor := minusInfinity
	for i := 0; i < len(logits); i += 1 + b.kernels.Find(logits[i+1:], floor) {
		if kept = append(kept, logits[i]); len(kept) == 2*k {
			floor = math.Nextafter32(trim(), math.MaxFloat32)
		}
	}
	return trim()
}

// nucleusFloor returns the highest logit from which up the weights reach mass. A
// histogram finds the narrow band that it lies in, so only that band is sorted.
func nucleusFloor(logits, weights []float32, mass float64) float32 {
	// A bin is an exponent and five bits of a weight, which is at most 1.
	const shift, lastBin = 18, 1023
	binOf := func(weight float32) uint32 { return min((0x3F800000-math.Float32bits(weight))>>shift, lastBin) }
	var bins [lastBin + 1]float64
	for _, weight := range weights[:len(logits)] {
		bins[binOf(weight)] += float64(weight)
	}
	bin := uint32(0)
	for ; bin < lastBin && bins[bin] < mass; bin++ {
		mass -= bins[bin]
	}
	var band []int
	for i, weight := range weights[:len(logits)] {
		if binOf(weight) == bin {
			band = append(band, i)
		}
	}
	slices.SortFunc(band, func(i, j int) int { return cmp.Compare(logits[j], logits[i]) })
	floor := minusInfinity
	for i := 0; i < len(band) && mass > 0; i++ {
		floor, mass = logits[band[i]], mass-float64(weights[band[i]])
	}
	return floor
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
