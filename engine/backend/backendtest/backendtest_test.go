package backendtest

import (
	"math"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
)

// faulty changes the first value of each of MatMul's results.
type faulty struct {
	backend.Backend
	change func(dst backend.Matrix, first *float64)
}

func (f faulty) MatMul(dst backend.Matrix, in backend.Input, w backend.Weights) {
	f.Backend.MatMul(dst, in, w)
	f.change(dst, &row(dst, 0)[0])
}

func TestCheckFindsFaults(t *testing.T) {
	for want, change := range map[string]func(dst backend.Matrix, first *float64){
		"1 of 440 values differ": func(_ backend.Matrix, first *float64) { *first += 3 },
		"is NaN":                 func(_ backend.Matrix, first *float64) { *first = math.NaN() },
		"in batches of 1":        func(dst backend.Matrix, first *float64) { *first *= 1 + 1e-6*float64(dst.Rows) },
		"lies outside matrix":    func(dst backend.Matrix, _ *float64) { row(dst.ColRange(dst.Cols, 1), 0)[0] = 0 },
	} {
		if err := Check(faulty{NewReference(), change}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
