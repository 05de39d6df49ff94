package cpu

import (
	"strings"
	"testing"

	"github.com/ingot-build/ingot/engine/backend/backendtest"
	"github.com/ingot-build/ingot/kernels/matrix"
)

func open(t testing.TB, kernels *matrix.Set, threads int) *Backend {
	b := newBackend(kernels, threads)
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func TestCases(t *testing.T) {
	// Only the F16 cache, 8-bit inputs and coarse products round more than float32 does.
	const float32Error = 2e-4
	for _, kernels := range matrix.Sets() {
		for _, c := range backendtest.Cases() {
			t.Run(kernels.Name+"/"+c.Name, func(t *testing.T) {
				distance, err := c.Run(open(t, kernels, 3))
				if err != nil {
					t.Fatal(err)
				}
				if !c.Quantized && !strings.Contains(c.Name, "coarse=true") && distance > float32Error {
					t.Errorf("relative error %g, want at most %g", distance, float32Error)
				}
				t.Logf("relative error %.2g", distance)
			})
		}
	}
}
