package solver

import (
	"cmp"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/quantize/codec"
)

// A Grid is the values that a format can store: in each group, a scale times one of
// the levels, less a minimum.
type Grid struct {
	Levels *encode.Grid
	// Way is encode.Unsigned, Signed or Shifted.
	Way    int
	Scales encode.Storage
	// Scales and minimums are stored in units of Unit, or with BlockValues, in two F16
	// units that the solver chooses for each run of so many weights.
	Unit        float32
	BlockValues int
}

// GridOf describes a block format, under a tensor scale if there is one.
func GridOf(format *codec.Format, tensorScale float32) *Grid {
	g := &Grid{Way: encode.Signed, Unit: cmp.Or(tensorScale, 1)}
	g.Levels, g.Scales = format.Kernel()
	if g.Scales.Encoding == encode.Multiple {
		g.BlockValues = int(format.Type.BlockValues())
	}
	if format.HasMin {
		g.Way = encode.Shifted
	} else if g.Levels.Kind == encode.FP4 {
		g.Way = encode.Unsigned
	}
	return g
}

// Stored is a number, and the code that the format writes for it.
type Stored struct {
	Value float32
	Code  int16
}

// A Step is one group's place on the grid.
type Step struct{ Scale, Min Stored }

// Units are what the codes of scales and of minimums count.
type Units struct{ Scale, Min float32 }

// unitsOf fixes a block's units before it is rounded, so that its groups can come in
// any order.
func (g *Grid) unitsOf(block []float32) Units {
	var widest, lowest float32
	var tightest [2]float32
	for group := range slices.Chunk(block, g.Levels.Values) {
		encode.Cover(g.Levels, g.Way, group, tightest[:])
		widest, lowest = max(widest, tightest[0], -tightest[0]), max(lowest, tightest[1])
	}
	// Feedback widens groups, but with four or eight levels the best scales clip.
	headroom := float32(1.06)
	switch g.gaps() {
	case 3:
		headroom = 0.9
	case 7:
		headroom = 1
	}
	toUnit := func(x float32) float32 {
		const largestF16 = 65504
		return float16.Fromfloat32(min(x*headroom/g.Scales.Most, largestF16)).Float32()
	}
	return Units{toUnit(widest), toUnit(lowest)}
}

// gaps is the number of spaces between levels.
func (g *Grid) gaps() float64 {
	if g.Levels.Kind != encode.Linear {
		return 15
	}
	return float64(g.Levels.Highest - g.Levels.Lowest)
}

// trials lists the steps to try. Skewed groups try more, to put their costly columns
// right on a level.
func (g *Grid) trials(skewed bool) (trials []encode.Trial) {
	// The tightest scale is tried times powers of 1+step, from -down to up.
	step, down, up, shifts := 0.3/g.gaps(), 7, 8, 0
	switch {
	case g.Levels.Kind == encode.FP4:
		// Its levels thin out, so scales far above the tightest can fit.
		step, down, up = 0.06, 4, 11
	case g.Way == encode.Shifted:
		step, down, up, shifts = 0.24/g.gaps(), 7, 2, 3
	}
	if skewed {
		down, up = 3*down, 2*up
	}
	for power := -down; power <= up; power++ {
		stretch := float32(math.Pow(1+step, float64(power)))
		for shift := -shifts; shift <= shifts; shift++ {
			trials = append(trials, encode.Trial{Stretch: stretch, Shift: 0.14 * float32(shift)})
		}
		if g.Way == encode.Signed {
			trials = append(trials, encode.Trial{Stretch: stretch * g.Levels.Lowest / g.Levels.Highest})
		}
	}
	return trials
}
