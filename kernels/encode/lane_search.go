package encode

// peakOf returns the first value of the largest magnitude.
func peakOf(x []float32) float32 {
	var peak, top float32
	for _, v := range x {
		magnitude := abs(v)
		if magnitude > top {
			peak = v
		}
		top = greater(magnitude, top)
	}
	return peak
}

func rangeOf(x []float32) (low, high float32) {
	low, high = x[0], x[0]
	for _, v := range x {
		low, high = lesser(v, low), greater(v, high)
	}
	return low, high
}

// Peaks writes each group's first value of the largest magnitude.
func Peaks(grid *Grid, values, peaks []float32) {
	for g := range peaks {
		peaks[g] = peakOf(grid.group(values, g))
	}
}

// Reaches writes each group's largest magnitude, after multiplying its positive
// values by stretch, times sign.
func Reaches(grid *Grid, values []float32, stretch, sign float32, reaches []float32) {
	for g := range reaches {
		low, high := rangeOf(grid.group(values, g))
		reaches[g] = float32(abs(greater(float32(high*stretch), -low)) * sign)
	}
}

// Offsets writes a positive number for each group whose mean is more than twice
// its standard deviation. Size is the number of values in a group.
func Offsets(grid *Grid, size float32, values, offsets []float32) {
	for g := range offsets {
		var sum, squares float32
		for _, v := range grid.group(values, g) {
			sum += v
			squares += float32(v * v)
		}
		offsets[g] = float32(sum*sum) - float32(0.8*size*squares)
	}
}

// A Ratio proposes to put a group's peak at level Level * Divisor. It has two
// parts because llama.cpp divides twice in one place.
type Ratio struct{ Level, Divisor float32 }

// products rounds a group, and returns the weighted sums of level times value
// and of squared levels.
func (g *Grid) products(x, w []float32, inverse float32) (cross, square float32) {
	if g.Kind == IQ4 {
		for i, v := range x {
			scaled := float32(inverse * v)
			level := g.nearestIQ4(scaled, iq4Cell(scaled))
			cross += float32(w[i] * level * v)
			square += float32(w[i] * level * level)
		}
	} else {
		for i, v := range x {
			level := g.nearest(float32(inverse * v))
			cross += float32(w[i] * v * level)
			square += float32(w[i] * level * level)
		}
	}
	return cross, square
}

// FitScales replaces each group's peak in scales by the least-squares scale of
// the best trial rounding. That trial's factor goes to inverses.
func FitScales(grid *Grid, trials []Ratio, values, weights, scales, inverses []float32) {
	for g, peak := range scales {
		x, w := grid.group(values, g), grid.group(weights, g)
		var scale, chosen float32
		best := float32(-1)
		for _, trial := range trials {
			inverse := trial.Level / (peak / trial.Divisor)
			cross, square := grid.products(x, w, inverse)
			if best < 0 {
				chosen = inverse
			}
			if square > 0 && cross*cross > best*square {
				scale, chosen = cross/square, inverse
				best = float32(scale * cross)
			}
			best = greater(best, 0)
		}
		if abs(peak) < negligible {
			scale, chosen = 0, 0
		}
		scales[g], inverses[g] = scale, chosen
	}
}

// A Span proposes to put a group's least value at level First, and its greatest
// Width levels higher.
type Span struct{ First, Width float32 }

// center takes the weighted mean out of x. Spread is the weighted sum of the
// squares that remain.
func center(x, w, centered []float32) (total, mean, spread float32) {
	for i, v := range x {
		total += w[i]
		mean += float32(w[i] * v)
	}
	mean /= total
	for i, v := range x {
		offset := v - mean
		centered[i] = offset
		spread += float32(w[i] * offset * offset)
	}
	return total, mean, spread
}

// residuals rounds y * inverse + middle, and returns the weighted sums of the
// misses, of their squares and of their products with y. Unlike sums of levels,
// these do not cancel when one weight dwarfs the rest.
func (g *Grid) residuals(y, w []float32, inverse, middle float32) (sum, square, cross float32) {
	for i, v := range y {
		position := float32(v*inverse) + middle
		miss := g.nearest(position) - position
		weighted := float32(w[i] * miss)
		sum += weighted
		square += float32(weighted * miss)
		cross += float32(weighted * v)
	}
	return sum, square, cross
}

// FitRanges gives each group the least-squares scale and minimum of the best
// trial rounding, and its mean level. Level 0 stands for at most ceiling.
// Weights are positive, and scratch holds one group.
func FitRanges(grid *Grid, trials []Span, ceiling float32, values, weights, scratch, scales, mins, middles []float32) {
	for g := range scales {
		x, w := grid.group(values, g), grid.group(weights, g)
		low, high := rangeOf(x)
		low = lesser(low, ceiling)
		total, mean, spread := center(x, w, scratch)
		perRange, perTotal := reciprocal(high-low), 1/total
		scales[g], mins[g], middles[g] = (high-low)/grid.Highest, -low, 0
		best := float32(largest)
		for _, trial := range trials {
			inverse := float32(trial.Width * perRange)
			middle := float32((mean-low)*inverse) + trial.First
			sum, square, cross := grid.residuals(grid.group(scratch, 0), w, inverse, middle)
			middle += float32(sum * perTotal)
			square -= float32(sum * sum * perTotal)
			covariance := float32(inverse*spread) + cross
			variance := float32(inverse*(covariance+cross)) + square
			scale := covariance / variance
			loss := (float32(spread*square) - float32(cross*cross)) / variance
			origin := mean - float32(scale*middle)
			if excess := origin - ceiling; excess > 0 {
				share := total / (variance + float32(total*middle*middle))
				loss += float32(excess * excess * variance * share)
				scale, origin = scale+float32(excess*middle*share), ceiling
			}
			// When all values share one level, the variance is only noise.
			if variance > total*1e-6 && loss < best {
				// Of exact fits, the first has the numbers that F16 holds.
				best = loss - float32(spread*1e-8)
				scales[g], mins[g], middles[g] = scale, -origin, middle
			}
		}
	}
}

// ChooseUnit writes the F16 unit that puts the peak of scales at a level. It
// rounds a unit of few bits up, so that the peak stays in reach.
func ChooseUnit(scales []float32, level float32, unit []int32) {
	exact := peakOf(scales) / level
	if abs(exact) < 0x1p-18 {
		exact += withSign(0x1p-25, exact)
	}
	unit[0] = toHalf(exact)
}

// A Step proposes a stored scale so far from the fitted one.
type Step struct{ Multiples float32 }

// SearchMultiples stores each group's scale and minimum as the multiples of two
// F16 units that leave the least error. Multiples is their grid.
func SearchMultiples(grid, multiples *Grid, steps []Step, values, weights, scales, mins, middles []float32, units, scaleCodes, minCodes []int32) {
	unit, minUnit := fromHalf(units[0]), fromHalf(units[1])
	perUnit, perMinUnit := reciprocal(unit), reciprocal(minUnit)
	for g, fitted := range scales {
		best := float32(largest)
		var bestScale, bestMin float32
		for _, step := range steps {
			multiple := multiples.nearest(float32(fitted*perUnit) + step.Multiples)
			scale := float32(multiple * unit)
			// The grid turns about the group's mean as its scale changes.
			minimum := mins[g] + float32((scale-fitted)*middles[g])
			minMultiple := multiples.nearest(float32(minimum * perMinUnit))
			loss := grid.squaredError(grid.group(values, g), grid.group(weights, g), scale, float32(minMultiple*minUnit))
			if loss < best {
				best, bestScale, bestMin = loss, multiple, minMultiple
			}
		}
		scaleCodes[g], minCodes[g] = multiples.code(bestScale), multiples.code(bestMin)
	}
}

// A Window is a run of Count scale codes from First beside a guess, kept
// between Least and Most.
type Window struct {
	Count              int
	First, Least, Most int32
}

// SearchScaleCodes replaces each positive scale code by the one in its window
// that leaves the least error. Scales are multiplied by factor.
func SearchScaleCodes(grid *Grid, encoding int, window *Window, factor float32, values, weights []float32, codes []int32) {
	for g, guess := range codes {
		best, chosen, next := float32(largest), guess, guess+window.First
		for range window.Count {
			code := min(max(next, window.Least), window.Most)
			scale := float32(fromScale(encoding, code) * factor)
			if loss := grid.squaredError(grid.group(values, g), grid.group(weights, g), scale, 0); loss < best {
				best, chosen = loss, code
			}
			next++
		}
		codes[g] = chosen
	}
}
