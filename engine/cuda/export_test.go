package cuda

import (
	"errors"
	"testing"

	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// OpenForTest opens the first GPU until the test ends, or skips the test. With
// portable, Hopper runs the kernels of other GPUs.
func OpenForTest(tb testing.TB, portable bool) *Backend {
	tb.Helper()
	b, err := open(0, portable)
	if errors.Is(err, gpu.ErrUnavailable) {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Error(err)
		}
	})
	return b
}
