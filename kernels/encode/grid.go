package encode

import "slices"

// NewGrid returns the grid of a group of so many values, whose levels are
// listed by code.
func NewGrid(kind, values int, levels []int8) *Grid {
	g := &Grid{Kind: kind, Values: values, Lowest: float32(slices.Min(levels)), Highest: float32(slices.Max(levels))}
	if kind == Linear {
		g.Bias = -int32(levels[0])
		if g.Lowest < float32(levels[0]) {
			g.Spare = 24
		}
		return g
	}
	for code, level := range levels {
		g.Levels[code] = float32(level)
	}
	midpoint := func(code int) float32 { return (g.Levels[code] + g.Levels[code+1]) / 2 }
	codeAt := func(v float32, last int) (code int) {
		for code < last && midpoint(code) <= v {
			code++
		}
		return code
	}
	for cell := range 16 {
		if kind == IQ4 {
			code := codeAt(iq4FirstCell+iq4CellWidth*(float32(cell)-0.5), 14)
			if cell == 0 {
				code = 0
			}
			g.codeBelow[cell], g.edge[cell] = int32(code), midpoint(code)
			g.below[cell], g.above[cell] = g.Levels[code], g.Levels[code+1]
			continue
		}
		// The first eight cells have an even exponent, which puts them from 8 on.
		start := fromBits(toBits(fp4Offset) + int32(cell^8)<<20)
		g.below[cell], g.edge[cell] = g.Levels[codeAt(start-fp4Offset, 7)], midpoint(cell%8)
	}
	return g
}

// ScaleOf decodes one scale.
func ScaleOf(encoding int, code int32) float32 { return fromScale(encoding, code) }

// Level returns the level that a code stands for.
func (g *Grid) Level(code uint8) float32 {
	if g.Kind == Linear {
		return g.level(int32(code))
	}
	return g.Levels[code]
}
