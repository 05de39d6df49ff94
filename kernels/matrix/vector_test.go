package matrix

import (
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// The products are checked through the table of engine/backend/backendtest.

func inEverySet(t *testing.T, test func(t *testing.T, s *Set)) {
	for _, s := range Sets() {
		t.Run(s.Name, func(t *testing.T) { test(t, s) })
	}
}

func ramp(n int, from, to float32) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = from + (to-from)*float32(i)/float32(n)
	}
	return x
}

func TestExpAndSiLUOverTheirRange(t *testing.T) {
	x := slices.Concat([]float32{float32(math.Inf(-1)), -1e30, -89}, ramp(20000, -87, 80))
	exps, silus, total := make([]float32, len(x)), make([]float32, len(x)), 0.0
	for i, v := range x[3:] {
		e := math.Exp(float64(v))
		exps[i+3], silus[i+3], total = float32(e), float32(float64(v)*e/(1+e)), total+e
	}
	inEverySet(t, func(t *testing.T, s *Set) {
		got := make([]float32, len(x))
		if sum := s.Exp(got, x, 0, 1); math.Abs(sum/total-1) > 1e-6 {
			t.Errorf("the sum is %g, want %g", sum, total)
		}
		if diff := cmp.Diff(exps, got, cmpopts.EquateApprox(3e-7, 0)); diff != "" {
			t.Errorf("Exp: %s", diff)
		}
		s.MulSiLU(got[2:], x[2:], slices.Repeat([]float32{1}, len(x)))
		if diff := cmp.Diff(silus, got, cmpopts.EquateApprox(5e-7, 1e-30)); diff != "" {
			t.Errorf("MulSiLU: %s", diff)
		}
	})
}

func TestMaxAndFindAtEveryPlace(t *testing.T) {
	inEverySet(t, func(t *testing.T, s *Set) {
		for n := range 50 {
			for at := range n {
				x := ramp(n, -9, -2)
				x[at] = -1
				if top, found, none := s.Max(x), s.Find(x, -1), s.Find(x, 0); top != -1 || found != at || none != n {
					t.Fatalf("place %d of %d: Max is %g, and Find gives %d and %d", at, n, top, found, none)
				}
				if x[at] = float32(math.NaN()); !math.IsNaN(float64(s.Max(x))) {
					t.Fatalf("Max misses a NaN at place %d of %d", at, n)
				}
			}
		}
	})
}
