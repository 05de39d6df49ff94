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

var windows = map[tensor.Type]*encode.Window{
	tensor.NVFP4: {First: -2, Count: 9, Limit: 0x7E},
	tensor.MXFP4: {First: -1, Count: 3, Limit: 0xFE},
}

// search fills the fields for the least weighted squared error.
func (j *job) search() {
	f := j.format
	if f.grid.Kind != encode.FP4 {
		j.encodeReference()
		return
	}
	j.guessFP4()
	j.SearchScaleCodes(f.grid, f.encoding, windows[f.Type], j.TensorScale, j.x, j.importance, j.scaleCodes)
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
