package encode

// Kinds of grid.
const (
	// Linear levels are the integers from Lowest to Highest.
	Linear = iota
	// IQ4 has the 16 uneven levels of IQ4_NL and IQ4_XS.
	IQ4
	// FP4 has twice the E2M1 values.
	FP4
)

// A Grid is the set of levels that the values of a group can take.
type Grid struct {
	Kind int
	// Values is the size of a group.
	Values          int
	Lowest, Highest float32
	// A linear code is its level plus Bias. It is signed if Spare, the number
	// of bits that it leaves of a word, is not zero.
	Bias  int32
	Spare uint32
	// Levels is indexed by code.
	Levels [16]float32

	// Uneven levels are found by cutting the axis into 16 cells. A cell has
	// one level below its edge and the next one above.
	edge, below, above [16]float32
	codeBelow          [16]int32
}

const (
	// Adding roundingBias leaves no bits for a fraction.
	roundingBias = 3 << 22
	// Groups whose values are all below negligible count as zero.
	negligible = 1e-15
	largest    = 0x1.fffffep127

	// Cells of this width hold at most one midpoint between IQ4 levels.
	iq4CellWidth = 13
	iq4FirstCell = -107
	// With fp4Offset added, magnitudes change level only where their leading
	// four bits change.
	fp4Offset = 4
)

func abs(v float32) float32 { return fromBits(toBits(v) & 0x7FFFFFFF) }

func withSign(magnitude, sign float32) float32 {
	return fromBits(toBits(magnitude) | toBits(sign)&-0x80000000)
}

// round takes ties to even, for magnitudes below 2^22.
func round(v float32) float32 { return v + roundingBias - roundingBias }

// reciprocal is 1/v, or 0 for 0.
func reciprocal(v float32) float32 {
	var inverse float32
	if v != 0 {
		inverse = 1 / v
	}
	return inverse
}

func (g *Grid) group(x []float32, index int) []float32 { return x[index*g.Values:][:g.Values] }

func (g *Grid) codeGroup(codes []int32, index int) []int32 {
	return codes[index*g.Values:][:g.Values]
}

// clamp turns a NaN into the lowest level.
func (g *Grid) clamp(v float32) float32 { return lesser(greater(v, g.Lowest), g.Highest) }

func (g *Grid) nearest(v float32) float32 { return round(g.clamp(v)) }

func (g *Grid) code(level float32) int32 { return int32(level) + g.Bias }

func (g *Grid) level(code int32) float32 { return float32(code<<g.Spare>>g.Spare - g.Bias) }

func iq4Cell(v float32) int32 {
	position := float32(v*(1.0/iq4CellWidth)) - float32(iq4FirstCell)/iq4CellWidth
	return toBits(lesser(greater(position, 0), 15) + roundingBias)
}

func (g *Grid) nearestIQ4(v float32, cell int32) float32 {
	level := g.above[cell&15]
	if v < g.edge[cell&15] {
		level = g.below[cell&15]
	}
	return level
}

func (g *Grid) codeIQ4(v float32) int32 {
	cell := iq4Cell(v)
	code := g.codeBelow[cell&15]
	if v >= g.edge[cell&15] {
		code++
	}
	return code
}

// nearestFP4 takes a magnitude, and may break a tie either way.
func (g *Grid) nearestFP4(v float32) float32 {
	return g.below[toBits(lesser(v+fp4Offset, 15))>>20&15]
}

// codeFP4 compares with exact midpoints, and breaks ties towards zero.
func (g *Grid) codeFP4(v, scale float32) int32 {
	var code int32
	magnitude := abs(v)
	if magnitude > g.edge[(code+3)&15]*scale {
		code = 4
	}
	if magnitude > g.edge[(code+1)&15]*scale {
		code += 2
	}
	if magnitude > g.edge[code&15]*scale {
		code++
	}
	if v < 0 && code > 0 {
		code += 8
	}
	return code
}

// squaredError is the weighted error of a group after rounding it.
func (g *Grid) squaredError(x, w []float32, scale, minimum float32) float32 {
	step := scale
	if scale == 0 {
		step = 1e-12
	}
	inverse := 1 / step
	var sum float32
	switch g.Kind {
	case Linear:
		for i, v := range x {
			position := float32((v + minimum) * inverse)
			miss := g.nearest(position) - position
			sum += float32(miss * miss * w[i])
		}
	case IQ4:
		for i, v := range x {
			position := float32(v * inverse)
			miss := g.nearestIQ4(position, iq4Cell(position)) - position
			sum += float32(miss * miss * w[i])
		}
	case FP4:
		for i, v := range x {
			position := float32(abs(v) * inverse)
			miss := g.nearestFP4(position) - position
			sum += float32(miss * miss * w[i])
		}
	}
	return float32(sum * step * step)
}

// Invert turns scales into the factors that Round takes.
func Invert(scales, inverses []float32) {
	for g, scale := range scales {
		inverses[g] = reciprocal(scale)
	}
}

// Round gives each value the code nearest to (value + minimum) * inverse. IQ4
// has no minimums. A linear group whose inverse is zero gets the lowest code.
func Round(grid *Grid, values, inverses, mins []float32, codes []int32) {
	for g, inverse := range inverses {
		x, out := grid.group(values, g), grid.codeGroup(codes, g)
		if grid.Kind == IQ4 {
			for i, v := range x {
				out[i] = grid.codeIQ4(float32(v * inverse))
			}
		} else {
			factor, minimum := inverse, mins[g]
			if inverse == 0 {
				factor, minimum = 1, -largest
			}
			for i, v := range x {
				out[i] = grid.code(grid.nearest(float32((v + minimum) * factor)))
			}
		}
	}
}

// RoundFP4 gives each value its nearest code.
func RoundFP4(grid *Grid, values, scales []float32, codes []int32) {
	for g, scale := range scales {
		out, step := grid.codeGroup(codes, g), scale
		if scale == 0 {
			step = largest
		}
		for i, v := range grid.group(values, g) {
			out[i] = grid.codeFP4(v, step)
		}
	}
}

// Dequantize computes scale * level - minimum for each code.
func Dequantize(grid *Grid, codes []int32, scales, mins, values []float32) {
	for g, scale := range scales {
		in, out, minimum := grid.codeGroup(codes, g), grid.group(values, g), mins[g]
		if grid.Kind == Linear {
			for i, code := range in {
				out[i] = float32(scale*grid.level(code)) - minimum
			}
		} else {
			for i, code := range in {
				out[i] = float32(scale * grid.Levels[code&15])
			}
		}
	}
}

// Compare writes the squared distance from x to y, then the squared norm of x.
func Compare(x, y, sums []float32) {
	var distance, norm float32
	for i := 0; i < len(x); i += 2 {
		a, b := x[i]-y[i], x[i+1]-y[i+1]
		distance += float32(a*a) + float32(b*b)
		norm += float32(x[i]*x[i]) + float32(x[i+1]*x[i+1])
	}
	sums[0], sums[1] = distance, norm
}
