package matrix

import "math"

// RunValues is the number of activations that share a scale.
const RunValues = 32

// A Run is RunValues activations, rounded to 8 bits.
type Run struct {
	codes [RunValues]int8
	scale float32
	// sums holds one word for each group of weights. With minimums it is the
	// group's sum, as a float. Otherwise it is the integer that cancels the offset
	// which makes the weights' levels unsigned.
	sums [2]uint32
	_    uint32
}

// A correction says how to fill Run.sums.
type correction struct {
	// factor multiplies an integer sum.
	factor int32
	// joined is all ones if the run is one group, and float if sums are floats.
	joined, float int32
}

// A Rounding turns activations into Runs. Layouts with equal Roundings can share them.
type Rounding struct {
	set        *Set
	correction correction
}

// Quantize writes x's runs to every stride-th element of dst. A run that holds a
// NaN or an infinity gets a scale that is not finite.
func (r *Rounding) Quantize(dst []Run, stride int, x []float32) {
	r.set.quantize(dst[:(len(x)/RunValues-1)*stride+1], stride, x, &r.correction)
}

// smallestPeak keeps 127/peak finite.
const smallestPeak = 1e-30

func quantize(dst []Run, stride int, x []float32, c *correction) {
	for at := 0; at*RunValues < len(x); at++ {
		run, values := &dst[at*stride], x[at*RunValues:][:RunValues]
		peakBits := math.Float32bits(smallestPeak)
		for _, v := range values {
			peakBits = max(peakBits, math.Float32bits(v)&math.MaxInt32)
		}
		peak := math.Float32frombits(peakBits)
		run.scale = peak / 127
		var sums [2]int32
		for i, v := range values {
			run.codes[i] = int8(math.RoundToEven(float64(v * (127 / peak))))
			sums[i/16] += int32(run.codes[i])
		}
		sums[0] += sums[1] & c.joined
		for g, sum := range sums {
			run.sums[g] = uint32(sum * c.factor)
			if c.float != 0 {
				run.sums[g] = math.Float32bits(float32(sum) * run.scale)
			}
		}
	}
}
