package solver

import (
	"errors"
	"math"
)

var errPivot = errors.New("the covariance is not positive definite")

// A triangle is a small upper triangular matrix on the host.
type triangle struct {
	n      int
	values []float64
}

// choleskyUpper finds R with R·Rᵀ = a, of which it reads the upper triangle.
func choleskyUpper(a []float32, n int) (triangle, error) {
	r := make([]float64, n*n)
	for k := n - 1; k >= 0; k-- {
		tail := r[k*n+k+1 : (k+1)*n]
		pivot := float64(a[k*n+k]) - dot(tail, tail)
		if !(pivot > 0) {
			return triangle{}, errPivot
		}
		r[k*n+k] = math.Sqrt(pivot)
		for i := range k {
			r[i*n+k] = (float64(a[i*n+k]) - dot(r[i*n+k+1:], tail)) / r[k*n+k]
		}
	}
	return triangle{n, r}, nil
}

func (t triangle) inverse() triangle {
	n := t.n
	inverse, column := make([]float64, n*n), make([]float64, n)
	for k := range n {
		column[k] = 1 / t.values[k*n+k]
		inverse[k*n+k] = column[k]
		for i := k - 1; i >= 0; i-- {
			column[i] = -dot(t.values[i*n+i+1:], column[i+1:k+1]) / t.values[i*n+i]
			inverse[i*n+k] = column[i]
		}
	}
	return triangle{n, inverse}
}

func (t triangle) at(row, col int) float64 { return t.values[row*t.n+col] }

func (t triangle) floats() []float32 {
	floats := make([]float32, len(t.values))
	for i, x := range t.values {
		floats[i] = float32(x)
	}
	return floats
}

// dot takes as many values of a as b has. Two sums hide the latency of one.
func dot(a, b []float64) float64 {
	a = a[:len(b)]
	var even, odd float64
	for i := 1; i < len(b); i += 2 {
		even += a[i-1] * b[i-1]
		odd += a[i] * b[i]
	}
	if len(b)%2 == 1 {
		even += a[len(b)-1] * b[len(b)-1]
	}
	return even + odd
}
