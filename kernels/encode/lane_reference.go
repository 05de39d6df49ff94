package encode

// These kernels reproduce llama.cpp's results, so the order of every sum and
// product is fixed.

// unlessOverflown is v, or 0 if inverse is infinite. Rows of about 1e-37, which
// some models have for unused tokens, get code 0 from llama.cpp on x86.
func unlessOverflown(inverse, v float32) float32 {
	kept := v
	if abs(inverse) > largest {
		kept = 0
	}
	return kept
}

// MeanSquares writes factor times the sum of squares of each run of size values.
func MeanSquares(size int, values []float32, factor float32, means []float32) {
	for g := range means {
		var sum float32
		for _, v := range values[g*size:][:size] {
			sum += float32(v * v)
		}
		means[g] = float32(sum * factor)
	}
}

// Ways to weigh a value x, given the mean square s of its surroundings.
const (
	// BySquare is x².
	BySquare = iota
	// ByMagnitude is √s + |x|.
	ByMagnitude
	// ByImportance is importance times √(s + x²).
	ByImportance
)

// Weigh writes the weights for runs of size values that share a mean square.
func Weigh(rule, size int, values, means, importance, weights []float32) {
	for g, mean := range means {
		x, given, w := values[g*size:][:size], importance[g*size:][:size], weights[g*size:][:size]
		switch rule {
		case BySquare:
			for i, v := range x {
				w[i] = float32(v * v)
			}
		case ByMagnitude:
			root := sqrt(mean)
			for i, v := range x {
				w[i] = root + abs(v)
			}
		case ByImportance:
			for i, v := range x {
				w[i] = float32(given[i] * sqrt(mean+float32(v*v)))
			}
		}
	}
}

// SumGroups adds up each group.
func SumGroups(grid *Grid, values, sums []float32) {
	for g := range sums {
		var sum float32
		for _, v := range grid.group(values, g) {
			sum += v
		}
		sums[g] = sum
	}
}

// RoundToPeak puts each group's peak at the lowest level, and rounds ties up.
func RoundToPeak(grid *Grid, values, scales []float32, codes []int32) {
	for g := range scales {
		x, out := grid.group(values, g), grid.codeGroup(codes, g)
		scales[g] = peakOf(x) / grid.Lowest
		inverse, offset := reciprocal(scales[g]), 0.5-grid.Lowest
		top := unlessOverflown(inverse, grid.Highest-grid.Lowest)
		for i, v := range x {
			out[i] = int32(lesser(greater(float32(v*inverse)+offset, 0), top))
		}
	}
}

// RoundToRange spreads the levels over each group's range, and rounds ties up.
func RoundToRange(grid *Grid, values, scales, mins []float32, codes []int32) {
	for g := range scales {
		x, out := grid.group(values, g), grid.codeGroup(codes, g)
		low, high := rangeOf(x)
		scales[g], mins[g] = (high-low)/grid.Highest, -low
		inverse := reciprocal(scales[g])
		inverse = unlessOverflown(inverse, inverse)
		for i, v := range x {
			out[i] = int32(grid.clamp(float32((v-low)*inverse) + 0.5))
		}
	}
}

// RoundToReach puts each group's largest magnitude at the highest level, and
// rounds ties away from zero.
func RoundToReach(grid *Grid, values, scales []float32, codes []int32) {
	const belowHalf = 0.5 - 0x1p-25
	for g := range scales {
		x, out := grid.group(values, g), grid.codeGroup(codes, g)
		low, high := rangeOf(x)
		scales[g] = abs(greater(high, -low)) / grid.Highest
		inverse := reciprocal(scales[g])
		inverse = unlessOverflown(inverse, inverse)
		for i, v := range x {
			out[i] = int32(grid.clamp(float32(v*inverse) + withSign(belowHalf, v)))
		}
	}
}

// Reround rounds by division, and keeps the codes of a group whose scale is zero.
func Reround(grid *Grid, values, scales, mins []float32, codes []int32) {
	for g, scale := range scales {
		out, minimum := grid.codeGroup(codes, g), mins[g]
		for i, v := range grid.group(values, g) {
			// Beyond 2^22 llama.cpp's rounding wraps around.
			level := toBits((v+minimum)/scale+roundingBias)&0x7FFFFF - 0x400000
			if scale != 0 {
				out[i] = grid.code(grid.clamp(float32(level)))
			}
		}
	}
}

// SkewUE4M3 takes the codes of a sixth of each reach. It undoes a rounding from
// a subnormal to a normal number, and turns scales of 256 and more into 448.
func SkewUE4M3(reaches []float32, codes []int32) {
	for g, code := range codes {
		if reaches[g]/6 < 1.0/64 {
			codes[g] = min(code, 7)
		}
		if code > 0x77 {
			codes[g] = 0x7E
		}
	}
}

// levelSums rounds a group into levels, and returns the weighted sums of the
// levels, of their squares and of their products with the values.
func (g *Grid) levelSums(x, w, levels []float32, inverse, origin float32) (sum, square, cross float32) {
	for i, v := range x {
		level := g.nearest(float32(inverse * (v - origin)))
		levels[i] = level
		weighted := float32(w[i] * level)
		sum += weighted
		square += float32(weighted * level)
		cross += float32(weighted * v)
	}
	return sum, square, cross
}

// deviation sums weighted misses raised to a power, 1 or 2.
func deviation(power int, x, w, levels []float32, scale, origin float32) float32 {
	var sum float32
	if power == 1 {
		for i, v := range x {
			sum += float32(w[i] * abs(float32(scale*levels[i])+origin-v))
		}
	} else {
		for i, v := range x {
			miss := float32(scale*levels[i]) + origin - v
			sum += float32(w[i] * (miss * miss))
		}
	}
	return sum
}

// WalkRanges fits each group's scale and minimum, starting every trial from the
// best minimum so far, and writes the best trial's codes. Scratch holds a group.
func WalkRanges(grid *Grid, trials []Span, power int, values, weights, scratch, scales, mins []float32, codes []int32) {
	for g := range scales {
		x, w, out := grid.group(values, g), grid.group(weights, g), grid.codeGroup(codes, g)
		var total, moment float32
		for i, v := range x {
			total += w[i]
			moment += float32(w[i] * v)
		}
		origin, high := rangeOf(x)
		origin = lesser(0, origin)
		chosenInverse, chosenOrigin := grid.Highest/(high-origin), origin
		scale := 1 / chosenInverse
		grid.levelSums(x, w, scratch, chosenInverse, origin)
		best := deviation(power, x, w, scratch, scale, origin)
		for _, trial := range trials {
			inverse := trial.Width / (high - origin)
			sum, square, cross := grid.levelSums(x, w, scratch, inverse, origin)
			determinant := float32(total*square) - float32(sum*sum)
			newScale := (float32(total*cross) - float32(moment*sum)) / determinant
			newOrigin := (float32(square*moment) - float32(sum*cross)) / determinant
			if newOrigin > 0 {
				newScale, newOrigin = cross/square, 0
			}
			if loss := deviation(power, x, w, scratch, newScale, newOrigin); determinant > 0 && loss < best {
				chosenInverse, chosenOrigin = inverse, origin
				best, scale, origin = loss, newScale, newOrigin
			}
		}
		scales[g], mins[g] = scale, -origin
		chosenInverse = unlessOverflown(chosenInverse, chosenInverse)
		for i, v := range x {
			out[i] = grid.code(grid.nearest(float32(chosenInverse * (v - chosenOrigin))))
		}
	}
}

// Descend starts from the codes that Round gave, and five times over moves each
// one where that improves the least-squares fit, whose scale it writes. It skips
// a value if the weighted squares of the other levels are not above floor.
func Descend(grid *Grid, floor float32, values, weights, inverses, scales []float32, codes []int32) {
	for g, inverse := range inverses {
		x, w, out := grid.group(values, g), grid.group(weights, g), grid.codeGroup(codes, g)
		cross, square := grid.products(x, w, inverse)
		for range 5 {
			for i, v := range x {
				level := grid.level(out[i])
				restCross, restSquare := cross-float32(w[i]*v*level), square-float32(w[i]*level*level)
				moved := grid.nearest(v * restSquare / restCross)
				newCross, newSquare := restCross+float32(w[i]*v*moved), restSquare+float32(w[i]*moved*moved)
				if restCross > 0 && restSquare > floor && moved != level && newSquare > 0 &&
					newCross*newCross*square > cross*cross*newSquare {
					out[i], cross, square = grid.code(moved), newCross, newSquare
				}
			}
		}
		scales[g] = 0
		if square > 0 {
			scales[g] = cross / square
		}
	}
}

// ChooseInverses writes, for each group of values that are not negative, the
// trial factor that leaves the least error without a refit.
func ChooseInverses(grid *Grid, trials []Ratio, values, weights, inverses []float32) {
	for g := range inverses {
		x, w := grid.group(values, g), grid.group(weights, g)
		_, high := rangeOf(x)
		var chosen float32
		best := float32(largest)
		for _, trial := range trials {
			inverse := trial.Level / high
			scale := 1 / inverse
			var loss float32
			for i, v := range x {
				miss := v - float32(scale*grid.nearest(float32(inverse*v)))
				loss += float32(w[i] * miss * miss)
			}
			if loss < best && high >= negligible {
				best, chosen = loss, inverse
			}
		}
		inverses[g] = chosen
	}
}

// StoreUnsigned stores scales as multiples of an F16 unit, the greatest at the
// highest level.
func StoreUnsigned(multiples *Grid, scales []float32, unit, codes []int32) {
	_, high := rangeOf(scales)
	high = greater(high, 0)
	inverse := multiples.Highest / high
	inverse = unlessOverflown(inverse, inverse)
	unit[0] = toHalf(high / multiples.Highest)
	for g, scale := range scales {
		codes[g] = multiples.code(multiples.nearest(float32(inverse * scale)))
	}
}

// StoreSigned stores scales as multiples of an F16 unit, the peak at the lowest
// level. If the peak is below least, it zeroes the unit, codes and inverses.
func StoreSigned(multiples *Grid, least float32, scales, inverses []float32, unit, codes []int32) {
	peak := peakOf(scales)
	inverse := multiples.Lowest / peak
	unit[0] = toHalf(1 / inverse)
	for g, scale := range scales {
		codes[g] = multiples.code(multiples.nearest(float32(inverse * scale)))
		if abs(peak) < least {
			unit[0], codes[g], inverses[g] = 0, 0, 0
		}
	}
}

// StoreIQ4 is StoreSigned for IQ4_XS, whose inverses ignore the unit's rounding.
func StoreIQ4(multiples *Grid, scales, inverses []float32, unit, codes []int32) {
	exact := peakOf(scales) / multiples.Lowest
	inverse := reciprocal(exact)
	unit[0] = toHalf(exact)
	for g, scale := range scales {
		multiple := multiples.nearest(float32(inverse * scale))
		codes[g], inverses[g] = multiples.code(multiple), reciprocal(float32(exact*multiple))
	}
}
