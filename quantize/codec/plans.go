package codec

import (
	"slices"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// A plan lists what the search tries for each group: ratios, or spans in a type
// with minimums, and then steps in a type with units.
type plan struct {
	ratios []encode.Ratio
	spans  []encode.Span
	steps  []encode.Step
}

// peakAt lists trials that put a group's peak at each level.
func peakAt(levels ...float32) (trials []encode.Ratio) {
	for _, level := range levels {
		trials = append(trials, encode.Ratio{Level: level, Divisor: 1})
	}
	return trials
}

// beyond lists trials whose ends lie so far below level 0 and above level top.
func beyond(top float32, ends [][2]float32) (trials []encode.Span) {
	for _, end := range ends {
		trials = append(trials, encode.Span{First: -end[0], Width: top + end[0] + end[1]})
	}
	return trials
}

// The trials were picked greedily, for the least error on real, normal,
// Student's and uniform weights. Uneven importance pays for more of them, and
// for wider ones.
var (
	nearEnds = [][2]float32{{0, 0}, {-0.3, 0.3}, {0.3, -0.3}, {0.3, 0.3}, {0.3, -0.6}, {-0.6, 0}}
	farEnds  = [][2]float32{
		{0, 0}, {0.4, -0.4}, {0, 0.8}, {0.8, 0.4}, {-0.8, 0}, {0.4, 0.8},
		{-0.8, -0.8}, {1.2, 0.4}, {0, -0.8}, {0, 1.2}, {-0.4, 0.4}, {0.8, 0},
	}
	// A width of 30 fits weights that once had four bits.
	near5   = slices.Insert(beyond(31, nearEnds[:4]), 1, encode.Span{Width: 30})
	far5    = slices.Insert(beyond(31, farEnds), 1, encode.Span{Width: 30})
	iq4Near = peakAt(-127, 113, -137, -112, 123, -122)
	iq4Far  = peakAt(-127, 113, -142, -107, 133, 93, -162, -87, -117, 123, 153, -132)

	// Steps of exactly a half would skip a scale that is already a multiple.
	eitherSide = []encode.Step{{Multiples: -0.45}, {Multiples: 0.45}}
	twoASide   = append([]encode.Step{{Multiples: -1.45}, {Multiples: 1.45}}, eitherSide...)
)

// plainPlans are for equal importance. The types left out take the reference's
// single pass: people choose them for speed, which a search would halve.
var plainPlans = map[tensor.Type]plan{
	tensor.IQ4NL: {ratios: iq4Near},
	tensor.IQ4XS: {ratios: iq4Near, steps: eitherSide},
	tensor.Q2K:   {spans: beyond(3, [][2]float32{{0, 0}, {0.6, 0.6}, {0.6, 0}, {0, 0.6}}), steps: eitherSide},
	tensor.Q3K:   {ratios: peakAt(-4, -4.5, -3.25), steps: eitherSide},
	tensor.Q4K:   {spans: beyond(15, nearEnds[:5]), steps: eitherSide},
	tensor.Q5K:   {spans: near5, steps: eitherSide},
	tensor.Q6K:   {ratios: peakAt(-32, -31, 30, -29), steps: eitherSide},
}

var weightedPlans = map[tensor.Type]plan{
	tensor.Q4_0:  {ratios: peakAt(-8, -9.5, -7, -6.25, -10, -8.5, 9, -7.5)},
	tensor.Q5_0:  {ratios: peakAt(-16, -14, -18, -15, -16.66, 13, 17, -15.66)},
	tensor.Q4_1:  {spans: beyond(15, farEnds)},
	tensor.Q5_1:  {spans: far5},
	tensor.IQ4NL: {ratios: iq4Far},
	tensor.IQ4XS: {ratios: iq4Far, steps: eitherSide},
	tensor.Q2K:   {spans: beyond(3, [][2]float32{{0, 0}, {0.9, 0.3}, {0.3, 0.9}, {0.9, -0.3}, {0, 0.9}, {0.9, 0.6}, {0.6, -0.6}, {-0.3, 0.9}}), steps: twoASide},
	tensor.Q3K:   {ratios: peakAt(-4, -5.25, -3.25, 5, -4.5, 3), steps: eitherSide},
	tensor.Q4K:   {spans: beyond(15, farEnds), steps: twoASide},
	tensor.Q5K:   {spans: far5, steps: twoASide},
	tensor.Q6K:   {ratios: peakAt(-32, 30, -28, -31, -34, 27, 29, -32.5), steps: twoASide},
}

// integerRatios are listed by the lowest level.
var integerRatios = map[float32][]encode.Ratio{
	-8:   peakAt(-8, -8.57, -7.6, -7.2),
	-128: peakAt(-128, -127, -126, -129.5),
}

// windows are listed by the encoding of the scale. NVFP4's comes within 0.02%
// of the error that trying every scale leaves.
var windows = []encode.Window{
	encode.UE4M3: {First: -2, Count: 9, Least: 1, Most: 0x7E},
	encode.E8M0:  {First: -1, Count: 3, Least: 2, Most: 0xFE},
	encode.F16:   {First: -1, Count: 3, Least: 1, Most: 0x7C00},
	encode.BF16:  {First: -1, Count: 4, Least: 0x0080, Most: 0x7F80},
}
