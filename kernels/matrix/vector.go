package matrix

import (
	"math"

	"github.com/x448/float16"
)

// Vector kernels take a multiple of vectorStep values.
// Their portable twins take any number, and so finish the rest.
const vectorStep = 16

type vectorKernels struct {
	dot        func(x, y []float32) float32
	scale      func(dst, x []float32, factor float32)
	addScaled  func(dst, x []float32, factor float32)
	mulScaled  func(dst, x, y []float32, factor float32)
	largest    func(x []float32) (value, nanIfAny float32)
	find       func(x []float32, floor float32) int
	exp        func(dst, x []float32, shift, factor float32) float32
	mulSigmoid func(dst, x, y []float32)
	mulSiLU    func(dst, x, y []float32)
	convolve   func(dst, taps, x0, x1, x2, x3 []float32)
	toHalf     func(dst []uint16, x []float32)
}

var portableVectors = vectorKernels{
	dot: dot, scale: scale, addScaled: addScaled, mulScaled: mulScaled, largest: largest, find: find,
	exp: exp, mulSigmoid: mulSigmoid, mulSiLU: mulSiLU, convolve: convolve, toHalf: toHalf,
}

func whole(x []float32) int { return len(x) &^ (vectorStep - 1) }

// Dot returns the sum of x[i]·y[i].
func (s *Set) Dot(x, y []float32) float32 {
	n := whole(x)
	return s.dot(x[:n], y[:n]) + dot(x[n:], y[n:])
}

// Scale sets dst to factor·x.
func (s *Set) Scale(dst, x []float32, factor float32) {
	n := whole(x)
	s.scale(dst[:n], x[:n], factor)
	scale(dst[n:], x[n:], factor)
}

// AddScaled adds factor·x to dst.
func (s *Set) AddScaled(dst, x []float32, factor float32) {
	n := whole(x)
	s.addScaled(dst[:n], x[:n], factor)
	addScaled(dst[n:], x[n:], factor)
}

// MulScaled sets dst to factor·x ⊙ y.
func (s *Set) MulScaled(dst, x, y []float32, factor float32) {
	n := whole(x)
	s.mulScaled(dst[:n], x[:n], y[:n], factor)
	mulScaled(dst[n:], x[n:], y[n:], factor)
}

// Normalize sets dst to weight ⊙ x / √(mean(x²) + epsilon).
func (s *Set) Normalize(dst, x, weight []float32, epsilon float32) {
	meanSquare := s.Dot(x, x) / float32(len(x))
	s.MulScaled(dst, x, weight, float32(1/math.Sqrt(float64(meanSquare+epsilon))))
}

// Max returns the largest value: NaN if x holds one, and -Inf if it is empty.
func (s *Set) Max(x []float32) float32 {
	n := whole(x)
	head, nanIfAny := s.largest(x[:n])
	if math.IsNaN(float64(nanIfAny)) {
		return nanIfAny
	}
	tail, _ := largest(x[n:])
	return max(head, tail)
}

// Find returns the index of the first value that is at least floor, or len(x).
func (s *Set) Find(x []float32, floor float32) int {
	n := whole(x)
	start := s.find(x[:n], floor)
	return start + find(x[start:], floor)
}

// Exp sets dst to exp(factor·(x - shift)) and returns its sum. Exponents must be
// below 88; those below -88 give 0. The relative error is below 3e-7 plus what
// rounding the exponent to float32 costs.
func (s *Set) Exp(dst, x []float32, shift, factor float32) float64 {
	const longestFloat32Sum = 1024
	n := whole(x)
	sum := float64(exp(dst[n:], x[n:], shift, factor))
	for at := 0; at < n; at += longestFloat32Sum {
		end := min(at+longestFloat32Sum, n)
		sum += float64(s.exp(dst[at:end], x[at:end], shift, factor))
	}
	return sum
}

// MulSigmoid sets dst to sigmoid(x) ⊙ y.
func (s *Set) MulSigmoid(dst, x, y []float32) {
	n := whole(x)
	s.mulSigmoid(dst[:n], x[:n], y[:n])
	mulSigmoid(dst[n:], x[n:], y[n:])
}

// MulSiLU sets dst to SiLU(x) ⊙ y.
func (s *Set) MulSiLU(dst, x, y []float32) {
	n := whole(x)
	s.mulSiLU(dst[:n], x[:n], y[:n])
	mulSiLU(dst[n:], x[n:], y[n:])
}

// Convolve sets dst, a multiple of 16 long, to the SiLU of the sum of x[t] ⊙ tap t.
// The four taps lie one after another.
func (s *Set) Convolve(dst, taps []float32, x [4][]float32) {
	n := len(dst)
	s.convolve(dst, taps[:4*n], x[0][:n], x[1][:n], x[2][:n], x[3][:n])
}

// ToHalf rounds x to F16.
func (s *Set) ToHalf(dst []uint16, x []float32) {
	n := whole(x)
	s.toHalf(dst[:n], x[:n])
	toHalf(dst[n:], x[n:])
}

// Sigmoid returns 1 / (1 + exp(-x)).
func Sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(float64(-x)))) }

func dot(x, y []float32) float32 {
	var sum float64
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return float32(sum)
}

func scale(dst, x []float32, factor float32) {
	for i, v := range x {
		dst[i] = factor * v
	}
}

func addScaled(dst, x []float32, factor float32) {
	for i, v := range x {
		dst[i] += factor * v
	}
}

func mulScaled(dst, x, y []float32, factor float32) {
	for i, v := range x {
		dst[i] = factor * v * y[i]
	}
}

func largest(x []float32) (value, nanIfAny float32) {
	value = float32(math.Inf(-1))
	for _, v := range x {
		value = max(value, v)
	}
	return value, value
}

// find's vector twins return the start of the step that holds the value.
func find(x []float32, floor float32) int {
	for i, v := range x {
		if v >= floor {
			return i
		}
	}
	return len(x)
}

func exp(dst, x []float32, shift, factor float32) float32 {
	const lowestExponent = -87
	var sum float64
	for i, v := range x {
		exponent := (v - shift) * factor
		if exponent < lowestExponent {
			dst[i] = 0
			continue
		}
		dst[i] = float32(math.Exp(float64(exponent)))
		sum += float64(dst[i])
	}
	return float32(sum)
}

func mulSigmoid(dst, x, y []float32) {
	for i, v := range x {
		dst[i] = Sigmoid(v) * y[i]
	}
}

func mulSiLU(dst, x, y []float32) {
	for i, v := range x {
		dst[i] = v * Sigmoid(v) * y[i]
	}
}

func convolve(dst, taps, x0, x1, x2, x3 []float32) {
	n := len(dst)
	for i := range dst {
		v := taps[i]*x0[i] + taps[n+i]*x1[i] + taps[2*n+i]*x2[i] + taps[3*n+i]*x3[i]
		dst[i] = v * Sigmoid(v)
	}
}

func toHalf(dst []uint16, x []float32) {
	for i, v := range x {
		dst[i] = float16.Fromfloat32(v).Bits()
	}
}
