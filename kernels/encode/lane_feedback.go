package encode

// Multiple is the encoding of a scale that is a whole number of units.
const Multiple = E8M0 + 1

// A Storage says which scales and minimums a format can write: a unit times a
// number between Least and Most, in an encoding.
type Storage struct {
	Encoding    int
	Least, Most float32
	// Lead multiplies the number before it is encoded.
	Lead float32
}

// nearest returns the storable value nearest to wanted, and its code.
func (s *Storage) nearest(wanted, unit, perUnit float32) (float32, int32) {
	number := lesser(greater(float32(wanted*perUnit), s.Least), s.Most)
	if s.Encoding == Multiple {
		return float32(round(number) * unit), int32(round(number))
	}
	code := toScale(s.Encoding, float32(number*s.Lead))
	return float32(fromScale(s.Encoding, code) * unit), code
}

// Ways in which levels can cover a group.
const (
	// Unsigned scales are positive.
	Unsigned = iota
	// Signed scales may be negative, to give either peak the level that is largest in size.
	Signed
	// Shifted levels have a minimum.
	Shifted
)

// Cover writes the tightest scale with which the levels reach zero and all of one
// group's values, then the minimum that goes with it.
func Cover(grid *Grid, way int, values, tightest []float32) {
	low, high := rangeOf(values)
	low, high = lesser(low, 0), greater(high, 0)
	tightest[0], tightest[1] = lesser(low, -high)/grid.Lowest, 0
	switch way {
	case Signed:
		if high > -low {
			tightest[0] = high / grid.Lowest
		}
	case Shifted:
		tightest[0], tightest[1] = (high-low)/grid.Highest, -low
	}
}

// A Trial proposes the tightest scale times Stretch, and with a minimum, to move the
// middle of the levels by Shift scales.
type Trial struct{ Stretch, Shift float32 }

// ChooseStep replaces what Cover wrote in step by the storable scale and minimum that
// leave one group the least weighted error. Units and codes hold theirs, in that order.
func ChooseStep(grid *Grid, storage *Storage, trials []Trial, values, weights, units, step []float32, codes []int32) {
	half := float32(grid.Highest * 0.5)
	tightest, middle := step[0], float32(step[0]*half)-step[1]
	perUnit, perMinUnit := reciprocal(units[0]), reciprocal(units[1])
	best := float32(largest)
	for _, trial := range trials {
		scale, scaleCode := storage.nearest(float32(tightest*trial.Stretch), units[0], perUnit)
		minimum, minCode := storage.nearest(float32(scale*(half+trial.Shift))-middle, units[1], perMinUnit)
		if loss := grid.squaredError(values, weights, scale, minimum); loss < best {
			best = loss
			step[0], step[1], codes[0], codes[1] = scale, minimum, scaleCode, minCode
		}
	}
}

// A Column lists the shares that it takes of each earlier column's miss.
type Column struct{ Shares []Share }

// A Share is a number that all lanes have in common.
type Share struct{ Of float32 }

// place returns the level nearest to v, and its code.
func (g *Grid) place(v float32) (float32, int32) {
	switch g.Kind {
	case Linear:
		return g.nearest(v), g.code(g.nearest(v))
	case IQ4:
		return g.nearestIQ4(v, iq4Cell(v)), g.codeIQ4(v)
	}
	code := g.codeFP4(v, 1)
	return g.Levels[code&15], code
}

// FeedForward rounds one group's values in order, each after it has taken its shares
// of the misses before it. The misses replace the values.
func FeedForward(grid *Grid, columns []Column, step, values []float32, codes []int32) {
	scale, minimum, inverse := step[0], step[1], reciprocal(step[0])
	for k, column := range columns {
		target := values[k] + minimum
		for j, share := range column.Shares {
			target += float32(values[j] * share.Of)
		}
		level, code := grid.place(float32(target * inverse))
		values[k], codes[k] = values[k]+minimum-float32(scale*level), code
	}
}
