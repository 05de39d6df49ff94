package encode

// Encodings of a single number.
const (
	F16 = iota
	BF16
	// E4M3 is a signed FP8 value.
	E4M3
	// UE4M3 and E8M0 are FP4 scales. They stand for half of their value,
	// because FP4 levels are doubled.
	UE4M3
	E8M0
)

func toBF16(v float32) int32 {
	bits := toBits(v)
	return int32(uint32(bits+0x7FFF+bits>>16&1) >> 16)
}

// e4m3Magnitude reads seven bits as the top of an F16, whose bias is 8 more.
func e4m3Magnitude(code int32) float32 { return float32(fromHalf(code&0x7F<<7) * 256) }

func fromE4M3(code int32) float32 {
	magnitude := e4m3Magnitude(code)
	if code&0x7F == 0x7F {
		magnitude = fromBits(0x7FC00000)
	}
	return withSign(magnitude, fromBits(code<<24))
}

// toUE4M3 rounds ties up.
func toUE4M3(v float32) int32 {
	code := (toBits(v)+1<<19)>>20 - 120<<3
	if v < 1.0/64 {
		code = int32(float32(v*512) + 0.5)
	}
	return min(code, 0x7E)
}

// toE8M0 is the scale that puts v between 4 and 8. It takes the floor of a
// float32 logarithm, which is whole just before v is a power of two.
func toE8M0(v float32) int32 {
	code := toBits(v) >> 23
	gap := 1 - fromBits(toBits(v)&0x7FFFFF|126<<23)
	if next := float32(code - 126); next-float32(gap*1.442695) == next {
		code++
	}
	return max(code-2, 0)
}

func toScale(encoding int, v float32) int32 {
	switch encoding {
	case F16:
		return toHalf(v)
	case BF16:
		return toBF16(v)
	case UE4M3:
		return toUE4M3(v)
	}
	return toE8M0(v)
}

func fromScale(encoding int, code int32) float32 {
	switch encoding {
	case F16:
		return fromHalf(code)
	case BF16:
		return fromBits(code << 16)
	case UE4M3:
		scale := float32(e4m3Magnitude(code) * 0.5)
		if code == 0x7F {
			scale = 0
		}
		return scale
	}
	bits := (code - 1) << 23
	if code < 2 {
		bits = (code + 1) << 21
	}
	return fromBits(bits)
}

// StoreScales encodes each scale divided by divisor.
func StoreScales(encoding int, scales []float32, divisor float32, codes []int32) {
	for g, scale := range scales {
		codes[g] = toScale(encoding, scale/divisor)
	}
}

// LoadScales decodes each scale and multiplies it by factor.
func LoadScales(encoding int, codes []int32, factor float32, scales []float32) {
	for g, code := range codes {
		scales[g] = float32(fromScale(encoding, code) * factor)
	}
}

// LoadMultiples decodes scales that are levels of grid times one F16 unit.
func LoadMultiples(grid *Grid, unit, codes []int32, scales []float32) {
	factor := fromHalf(unit[0])
	for g, code := range codes {
		scales[g] = float32(factor * grid.level(code))
	}
}

// Widen decodes words of F16, BF16 or E4M3 numbers.
func Widen(encoding int, words []int32, values []float32) {
	switch encoding {
	case F16:
		for i, word := range words {
			values[2*i], values[2*i+1] = fromHalf(word&0xFFFF), fromHalf(int32(uint32(word)>>16))
		}
	case BF16:
		for i, word := range words {
			values[2*i], values[2*i+1] = fromBits(word<<16), fromBits(word&-0x10000)
		}
	case E4M3:
		for i, word := range words {
			out := values[4*i:][:4]
			out[0], out[1] = fromE4M3(word), fromE4M3(word>>8)
			out[2], out[3] = fromE4M3(word>>16), fromE4M3(word>>24)
		}
	}
}

// Narrow encodes pairs of values as words of F16 or BF16 numbers.
func Narrow(encoding int, values []float32, words []int32) {
	if encoding == F16 {
		for i := range words {
			words[i] = toHalf(values[2*i]) | toHalf(values[2*i+1])<<16
		}
	} else {
		for i := range words {
			words[i] = toBF16(values[2*i]) | toBF16(values[2*i+1])<<16
		}
	}
}

// LargestBits raises top[0] to the largest magnitude among words of floats, as
// bits at the top of a word. Shift is 16 for pairs of floats, and 0 for F32.
func LargestBits(words []int32, shift uint32, top []int32) {
	high, low := top[0], top[0]
	for _, word := range words {
		high, low = max(high, word&0x7FFFFFFF), max(low, word<<shift&0x7FFFFFFF)
	}
	top[0] = max(high, low)
}

// A Move copies one run of bits from word From to word To.
type Move struct {
	From, To          int
	Right, Mask, Left uint32
}

// MoveBits packs or unpacks bit fields. It runs fastest when moves to the same
// word lie far apart.
func MoveBits(moves []Move, src, dst []int32) {
	for i := range dst {
		dst[i] = 0
	}
	for _, m := range moves {
		dst[m.To] |= int32(uint32(src[m.From]) >> m.Right & m.Mask << m.Left)
	}
}
