package codec

import (
	"math"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// leastImportance, relative to the mean, keeps columns that calibration never
// reached from being thrown away.
const leastImportance = 1e-5

// normalize gives importance a mean of about 1.
func normalize(importance []float32) {
	var sum float64
	for _, w := range importance {
		sum += float64(w)
	}
	factor := float64(len(importance)) / max(sum, math.SmallestNonzeroFloat32)
	for i, w := range importance {
		importance[i] = float32(float64(w)*factor) + leastImportance
	}
}

// plan returns the format's plan, if it has one.
func (j *job) plan() (p plan, planned bool) {
	plans := plainPlans
	if j.Importance != nil {
		plans = weightedPlans
	}
	p, planned = plans[j.format.Type]
	return p, planned
}

// search fills the fields for the least weighted squared error.
func (j *job) search(p plan) {
	f := j.format
	w := j.importance
	if j.Importance == nil {
		// Without an imatrix, favouring large weights a little lowers a model's
		// divergence by more than it raises the squared error.
		j.weigh(encode.ByMagnitude, f.GroupValues, 4)
		w = j.weights
	}
	middles := j.zeros
	switch {
	case !f.HasMin:
		j.fitScales(p.ratios, w)
		clear(j.mins)
	case f.multiples == nil:
		j.FitRanges(f.grid, p.spans, math.MaxFloat32, j.x, w, j.scratch, j.scales, j.mins, j.spare)
	default:
		// Minimums that are multiples of a unit cannot be negative.
		middles = j.spare
		j.FitRanges(f.grid, p.spans, 0, j.x, w, j.scratch, j.scales, j.mins, middles)
	}
	if f.multiples == nil {
		j.storeGrids()
	} else {
		outermost := f.multiples.Lowest
		if f.HasMin {
			outermost = f.multiples.Highest
		}
		j.ChooseUnit(j.scales, outermost, j.units)
		j.ChooseUnit(j.mins, outermost, j.minUnit())
		j.SearchMultiples(f.grid, f.multiples, p.steps, j.x, w, j.scales, j.mins, middles, j.units, j.scaleCodes, j.minCodes)
	}
	j.round()
}

// searchIntegers keeps scales positive, as vLLM's kernels may expect. It
// searches the stored scales too, because BF16 moves INT8's top by half a level.
func (j *job) searchIntegers() {
	f, w := j.format, j.importance
	if j.Importance == nil && f.grid.Lowest == -8 {
		// The least squared error clips a long group's peak, and the model pays for
		// that: on SmolLM2-1.7B it had 2.5 times the divergence.
		j.weigh(encode.BySquare, f.GroupValues, 1)
		w = j.weights
	}
	j.Reaches(f.grid, j.x, -f.grid.Lowest/f.grid.Highest, -1, j.scales)
	j.FitScales(f.grid, integerRatios[f.grid.Lowest], j.x, w, j.scales, j.inverses)
	j.storeGrids()
	j.searchScaleCodes(w)
}

func (j *job) searchScaleCodes(w []float32) {
	f := j.format
	j.SearchScaleCodes(f.grid, f.encoding, &windows[f.encoding], j.TensorScale, j.x, w, j.scaleCodes)
	j.round()
}

// guessFP4 stores the scales that put each group's peak near the top level.
func (j *job) guessFP4() {
	f := j.format
	j.Reaches(f.grid, j.x, 1, 1, j.scales)
	divisor := float32(1)
	if f.Type == tensor.NVFP4 {
		divisor = 6 * j.TensorScale
	}
	j.StoreScales(f.encoding, j.scales, divisor, j.scaleCodes)
}

// round gives each value its nearest code on the stored grids.
func (j *job) round() {
	j.loadGrids(j.TensorScale)
	if grid := j.format.grid; grid.Kind == encode.FP4 {
		j.RoundFP4(grid, j.x, j.scales, j.codes)
	} else {
		j.Invert(j.scales, j.inverses)
		j.Round(grid, j.x, j.inverses, j.mins, j.codes)
	}
}
