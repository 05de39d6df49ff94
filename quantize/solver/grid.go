package solver

import (
	"math"
	"slices"
)

// A Grid is the values that a format can store: in each group, a scale times one of
// the levels, less a minimum. Its functions are called concurrently.
type Grid struct {
	Levels []int8
	// Scale returns the storable scale nearest to wanted, for the group with that
	// index in row-major order.
	Scale func(group int, wanted float32) Stored
	// Min does the same for minimums. It is nil in formats without them.
	Min func(group int, wanted float32) Stored
	// Signed means that scales may be negative.
	Signed bool
	// FloatLevels means that the levels thin out as floats do, so that scales far
	// above the tightest are worth trying.
	FloatLevels bool
}

// Stored is a number, and whatever code the format needs to write it.
type Stored struct {
	Value float32
	Code  int16
}

// A Step is one group's place on the grid.
type Step struct{ Scale, Min Stored }

// Span returns the tightest scale and the minimum with which the levels cover values.
func (g *Grid) Span(values []float32) (scale, minimum float32) {
	return span(values, float32(slices.Min(g.Levels)), float32(slices.Max(g.Levels)), g)
}

func span(values []float32, lowest, highest float32, g *Grid) (scale, minimum float32) {
	var lo, hi float32
	for _, x := range values {
		lo, hi = min(lo, x), max(hi, x)
	}
	if g.Min != nil {
		return (hi - lo) / (highest - lowest), -lo
	}
	// The lowest level is the largest in size, so a signed scale gives it the peak.
	if g.Signed && hi > -lo {
		return hi / lowest, 0
	}
	return min(lo, -hi) / lowest, 0
}

// Levels are integers, so twice a value, rounded down, decides which is nearest.
const (
	slots      = 1024
	middleSlot = slots / 2
)

// A searcher picks each group's step.
type searcher struct {
	grid            *Grid
	levels          [slots]float32
	codes           [slots]uint8
	lowest, highest float32
	// The tightest scale is tried times each stretch, likeliest first. Skewed groups
	// try more, to put their costly columns right on a level.
	stretches, skewedStretches []float32
	// shifts move the middle of a grid that has a minimum, in units of its scale.
	shifts []float32
}

func newSearcher(grid *Grid) *searcher {
	s := &searcher{grid: grid, lowest: float32(slices.Min(grid.Levels)), highest: float32(slices.Max(grid.Levels))}
	for slot := range slots {
		x, best := (float64(slot-middleSlot)+0.5)/2, math.Inf(1)
		for code, level := range grid.Levels {
			if distance := math.Abs(float64(level) - x); distance < best {
				best, s.levels[slot], s.codes[slot] = distance, float32(level), uint8(code)
			}
		}
	}
	gaps := float32(len(grid.Levels) - 1)
	switch {
	case grid.FloatLevels:
		s.stretches, s.skewedStretches = stretches(0.06, 3, 10), stretches(0.06, 14, 12)
	case grid.Min != nil:
		s.stretches, s.skewedStretches = stretches(0.3/gaps, 4, 1), stretches(0.3/gaps, 12, 5)
		s.shifts = []float32{0, -0.2, 0.2, -0.4, 0.4}
	default:
		s.stretches, s.skewedStretches = stretches(0.4/gaps, 5, 6), stretches(0.4/gaps, 16, 12)
	}
	return s
}

// stretches lists the powers of 1+step from 0 down, and then from 1 up.
func stretches(step float32, down, up int) []float32 {
	list := []float32{1}
	for range down {
		list = append(list, list[len(list)-1]/(1+step))
	}
	for factor := 1 + step; len(list) <= down+up; factor *= 1 + step {
		list = append(list, factor)
	}
	return list
}

// search returns the step that leaves targets the least weighted error.
func (s *searcher) search(index int, targets []float32, g *group) (best Step) {
	tightest, minimum := span(targets, s.lowest, s.highest, s.grid)
	middle, least := tightest*s.highest/2-minimum, float32(math.Inf(1))
	try := func(step Step) {
		if cost := s.cost(newLine(step), targets, g.costs, least); cost < least {
			best, least = step, cost
		}
	}
	list := s.stretches
	if g.skewed {
		list = s.skewedStretches
	}
	previous := Stored{Value: least}
	for _, stretch := range list {
		scale := s.grid.Scale(index, tightest*stretch)
		if scale == previous {
			continue
		}
		previous = scale
		for _, shift := range s.shifts {
			try(Step{scale, s.grid.Min(index, scale.Value*(s.highest/2+shift)-middle)})
		}
		if s.grid.Min == nil {
			try(Step{Scale: scale})
		}
		if s.grid.Signed {
			try(Step{Scale: s.grid.Scale(index, tightest*stretch*s.lowest/s.highest)})
		}
	}
	return best
}

// cost may stop early once it is over limit, which it is for most candidates.
func (s *searcher) cost(l line, targets, costs []float32, limit float32) (sum float32) {
	for len(targets) >= 4 && len(costs) >= 4 && sum < limit {
		a, b, c, d := s.miss(l, targets[0]), s.miss(l, targets[1]), s.miss(l, targets[2]), s.miss(l, targets[3])
		sum += (costs[0]*a*a + costs[1]*b*b) + (costs[2]*c*c + costs[3]*d*d)
		targets, costs = targets[4:], costs[4:]
	}
	return sum
}

func (s *searcher) miss(l line, x float32) float32 { return x - l.value(s.levels[l.slot(x)]) }

// A line maps between weights and levels for one step.
type line struct{ scale, minimum, slope, offset float32 }

func newLine(step Step) line {
	l := line{scale: step.Scale.Value, minimum: step.Min.Value, offset: middleSlot}
	if l.scale != 0 {
		l.slope = 2 / l.scale
		l.offset += l.minimum * l.slope
	}
	return l
}

func (l line) slot(x float32) int { return min(max(int(x*l.slope+l.offset), 0), slots-1) }

func (l line) value(level float32) float32 { return l.scale*level - l.minimum }
