package convert

import "math"

// The standard library's Exp and Log differ between processors. These use only
// single, correctly rounded operations, and are accurate far beyond float32.

func exp(x float64) float64 {
	if math.IsNaN(x) {
		return x
	}
	x = min(max(x, -800), 800)
	twos := math.Round(x / math.Ln2)
	rest := x - float64(twos*math.Ln2)
	sum := 1.0
	for n := 16.0; n > 0; n-- {
		sum = 1 + sum*rest/n
	}
	return math.Ldexp(sum, int(twos))
}

// log takes a positive x.
func log(x float64) float64 {
	fraction, twos := math.Frexp(x)
	z := (fraction - 1) / (fraction + 1)
	sum := 0.0
	for n := 37.0; n > 0; n -= 2 {
		sum = 1/n + float64(sum*z*z)
	}
	return float64(2*z*sum) + float64(float64(twos)*math.Ln2)
}
