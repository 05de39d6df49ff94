package scratch_test

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/internal/scratch"
)

func TestBuffersOnLoanDoNotOverlap(t *testing.T) {
	for _, n := range []int64{0, 1, 7, 4096, 5 << 20, 3} {
		err := scratch.With(n, func(values []float32) error {
			clear(values)
			return scratch.With(4*n, func(data []byte) error {
				for i := range data {
					data[i] = 0x3F
				}
				if int64(len(values)) != n || int64(len(data)) != 4*n || slices.ContainsFunc(values, func(v float32) bool { return v != 0 }) {
					t.Errorf("%d values and %d bytes for n = %d, or they overlap", len(values), len(data), n)
				}
				return io.EOF
			})
		})
		if !errors.Is(err, io.EOF) {
			t.Errorf("the error is %v, want that of the borrower", err)
		}
	}
}
