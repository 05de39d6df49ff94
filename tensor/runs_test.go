package tensor_test

import (
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/tensor"
)

func TestRunsEndAtEachPeriod(t *testing.T) {
	for _, c := range []struct {
		first, n int64
		want     map[int64]int64
	}{
		{3, 0, map[int64]int64{}},
		{1, 2, map[int64]int64{1: 2}},
		{4, 8, map[int64]int64{4: 4, 8: 4}},
		{3, 7, map[int64]int64{3: 1, 4: 4, 8: 2}},
	} {
		if diff := cmp.Diff(c.want, maps.Collect(tensor.Runs(c.first, c.n, 4))); diff != "" {
			t.Errorf("%d rows from %d: %s", c.n, c.first, diff)
		}
	}
}
