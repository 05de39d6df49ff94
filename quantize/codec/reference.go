package codec

import (
	"math"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// tenths lists level, then level plus each tenth up to reach tenths away.
func tenths(level float32, reach int) []encode.Ratio {
	trials := []encode.Ratio{{Level: level, Divisor: 1}}
	step := float32(math.Copysign(0.1, float64(level)))
	for i := -reach; i <= reach; i++ {
		if i != 0 {
			trials = append(trials, encode.Ratio{Level: level + float32(step*float32(i)), Divisor: 1})
		}
	}
	return trials
}

// widths lists count widths around the top level.
func widths(top, first, step float32, count int) (trials []encode.Span) {
	for i := range count {
		trials = append(trials, encode.Span{Width: first + float32(step*float32(i)) + top})
	}
	return trials
}

// The trials of llama.cpp, by the magnitude of a grid's outermost level.
var (
	signedTrials   = map[float32][]encode.Ratio{4: tenths(-4, 9), 8: tenths(-8, 9), 16: tenths(-16, 9), 32: tenths(-32, 9)}
	unsignedTrials = map[float32][]encode.Ratio{15: tenths(15, 4), 63: tenths(63, 4)}
	plainWidths    = map[float32][]encode.Span{3: widths(3, -0.5, 0.1, 16), 15: widths(15, -1, 0.1, 21), 31: widths(31, -0.5, 0.1, 16)}
	weightedWidths = map[float32][]encode.Span{3: widths(3, -0.9, 0.05, 37), 15: widths(15, -0.9, 0.05, 37), 31: widths(31, -0.9, 0.05, 37)}
	iq4Trials      = func() []encode.Ratio {
		trials := []encode.Ratio{{Level: 1, Divisor: 127}}
		for level := -134; level <= -120; level++ {
			trials = append(trials, encode.Ratio{Level: float32(level), Divisor: 1})
		}
		return trials
	}()
)

// encodeReference fills the fields as llama.cpp does.
func (j *job) encodeReference() {
	switch f := j.format; {
	case f.grid.Kind == encode.FP4:
		j.guessFP4()
		if f.Type == tensor.NVFP4 {
			j.SkewUE4M3(j.scales, j.scaleCodes)
		}
		j.round()
	case f.grid.Kind == encode.IQ4:
		j.referenceIQ4()
	case f.multiples == nil:
		j.referenceSmall()
	case f.HasMin:
		j.referenceWithMins()
		j.reround()
	case f.Type == tensor.Q3K:
		j.referenceQ3K()
		j.reround()
	default:
		j.referenceQ6K()
		j.reround()
	}
}

// weigh fills weights by a rule, with factor times the mean square of each run
// of size values.
func (j *job) weigh(rule, size int, factor float32) {
	means := part(j.tile, j.spare, 0, j.values/size)
	if rule != encode.BySquare {
		j.MeanSquares(size, j.x, factor/float32(size), means)
	}
	j.Weigh(rule, size, j.x, means, j.importance, j.weights)
}

// weighByRow is weigh by importance, with the mean square of whole rows.
func (j *job) weighByRow() {
	if j.rowMeans == nil {
		j.rowMeans = meanSquares(j.from, j.src, j.cols)
	}
	for l := range j.Lanes {
		for g := range j.groups {
			row := (j.first + l*j.values + g*j.format.GroupValues) / j.cols
			j.spare[g*j.Lanes+l] = j.rowMeans[min(row, len(j.rowMeans)-1)]
		}
	}
	j.Weigh(encode.ByImportance, j.format.GroupValues, j.x, j.spare, j.importance, j.weights)
}

func meanSquares(typ tensor.Type, src []byte, cols int) (means []float32) {
	row := make([]float32, cols)
	for ; len(src) > 0; src = src[typ.Bytes(int64(cols)):] {
		decodeFloats(typ, src, row)
		var sum float32
		for _, v := range row {
			sum += float32(v * v)
		}
		means = append(means, sum/float32(cols))
	}
	return means
}

func (j *job) fitScales(trials []encode.Ratio, weights []float32) {
	j.Peaks(j.format.grid, j.x, j.scales)
	j.FitScales(j.format.grid, trials, j.x, weights, j.scales, j.inverses)
}

func (j *job) roundByInverses() { j.Round(j.format.grid, j.x, j.inverses, j.zeros, j.codes) }

func (j *job) reround() {
	j.loadGrids(1)
	j.Reround(j.format.grid, j.x, j.scales, j.mins, j.codes)
}

// storeGrids encodes scales and mins in a type without units.
func (j *job) storeGrids() {
	j.StoreScales(j.format.encoding, j.scales, 1, j.scaleCodes)
	if j.format.HasMin {
		j.StoreScales(j.format.encoding, j.mins, -1, j.minCodes)
	}
}

// referenceSmall encodes Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0.
func (j *job) referenceSmall() {
	switch f, grid := j.format, j.format.grid; {
	case f.Type == tensor.Q8_0:
		j.RoundToReach(grid, j.x, j.scales, j.codes)
	case j.Importance == nil && f.HasMin:
		j.RoundToRange(grid, j.x, j.scales, j.mins, j.codes)
	case j.Importance == nil:
		j.RoundToPeak(grid, j.x, j.scales, j.codes)
	case f.HasMin:
		j.weighByRow()
		j.WalkRanges(grid, weightedWidths[grid.Highest], 2, j.x, j.weights, j.scratch, j.scales, j.mins, j.codes)
	default:
		j.weighByRow()
		j.fitScales(signedTrials[-grid.Lowest], j.weights)
		j.roundByInverses()
	}
	j.storeGrids()
}

// weighBlocks is the weighting of Q3_K and the IQ4 types.
func (j *job) weighBlocks() {
	rule := encode.BySquare
	if j.Importance != nil {
		rule = encode.ByImportance
	}
	j.weigh(rule, j.format.blockValues, 2)
}

func (j *job) referenceIQ4() {
	j.weighBlocks()
	j.fitScales(iq4Trials, j.weights)
	if multiples := j.format.multiples; multiples != nil {
		j.StoreIQ4(multiples, j.scales, j.inverses, j.units, j.scaleCodes)
	} else {
		j.storeGrids()
		j.Invert(j.scales, j.inverses)
	}
	j.roundByInverses()
}

// referenceWithMins encodes Q2_K, Q4_K and Q5_K.
func (j *job) referenceWithMins() {
	f, grid := j.format, j.format.grid
	trials, power, factor := plainWidths[grid.Highest], 2, float32(1)
	if j.Importance == nil {
		if f.Type == tensor.Q2K {
			power, factor = 1, 0
		}
		j.weigh(encode.ByMagnitude, f.GroupValues, factor)
		j.WalkRanges(grid, trials, power, j.x, j.weights, j.scratch, j.scales, j.mins, j.codes)
		j.StoreUnsigned(f.multiples, j.scales, j.units, j.scaleCodes)
		j.StoreUnsigned(f.multiples, j.mins, j.minUnit(), j.minCodes)
		return
	}
	if f.Type != tensor.Q2K {
		factor = 2
	}
	j.weigh(encode.ByImportance, f.blockValues, factor)
	j.WalkRanges(grid, weightedWidths[grid.Highest], power, j.x, j.weights, j.scratch, j.scales, j.mins, j.codes)
	j.SumGroups(grid, j.weights, j.spare)
	j.fitUnsigned(j.scales, j.units, j.scaleCodes)
	j.fitUnsigned(j.mins, j.minUnit(), j.minCodes)
}

// unitScratch is room for one unit and its inverse.
func (j *job) unitScratch() (unit, inverse []float32) {
	return part(j.tile, j.scratch, 0, 1), part(j.tile, j.scratch, 1, 1)
}

// fitUnsigned stores values as multiples of a unit, weighted by spare.
func (j *job) fitUnsigned(values []float32, unitCode, codes []int32) {
	multiples := j.format.multiples
	unit, inverse := j.unitScratch()
	j.ChooseInverses(multiples, unsignedTrials[multiples.Highest], values, j.spare, inverse)
	j.Round(multiples, values, inverse, j.zeros, codes)
	j.Descend(multiples, 0, values, j.spare, inverse, unit, codes)
	j.StoreScales(encode.F16, unit, 1, unitCode)
}

func (j *job) referenceQ3K() {
	grid, multiples := j.format.grid, j.format.multiples
	j.weighBlocks()
	if j.Importance == nil {
		j.fitScales(signedTrials[4][:1], j.weights)
		j.roundByInverses()
		j.Descend(grid, -math.MaxFloat32, j.x, j.weights, j.inverses, j.scales, j.codes)
		j.StoreSigned(multiples, math.SmallestNonzeroFloat32, j.scales, j.inverses, j.units, j.scaleCodes)
		return
	}
	j.fitScales(signedTrials[4], j.weights)
	j.roundByInverses()
	j.SumGroups(grid, j.weights, j.spare)
	unit, inverse := j.unitScratch()
	j.Peaks(multiples, j.scales, unit)
	j.FitScales(multiples, signedTrials[32], j.scales, j.spare, unit, inverse)
	j.Round(multiples, j.scales, inverse, j.zeros, j.scaleCodes)
	j.StoreScales(encode.F16, unit, 1, j.units)
}

func (j *job) referenceQ6K() {
	weights := j.importance
	if j.Importance == nil {
		j.weighBlocks()
		weights = j.weights
	}
	j.fitScales(signedTrials[32], weights)
	j.StoreSigned(j.format.multiples, 1e-15, j.scales, j.inverses, j.units, j.scaleCodes)
	j.roundByInverses()
}
