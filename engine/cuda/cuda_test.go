package cuda_test

import (
	"testing"

	"github.com/ingot-build/ingot/engine/backend/backendtest"
	"github.com/ingot-build/ingot/engine/cuda"
)

// kernelSets says whether each set of kernels is the portable one.
var kernelSets = map[string]bool{"native": false, "portable": true}

func TestCases(t *testing.T) {
	for name, portable := range kernelSets {
		t.Run(name, func(t *testing.T) {
			b := cuda.OpenForTest(t, portable)
			for _, c := range backendtest.Cases() {
				t.Run(c.Name, func(t *testing.T) {
					if b.Err() != nil {
						t.Skip("an earlier case broke the back end")
					}
					distance, err := c.Run(b)
					if err != nil {
						t.Fatal(err)
					}
					t.Logf("relative error %.2g", distance)
				})
			}
		})
	}
}
