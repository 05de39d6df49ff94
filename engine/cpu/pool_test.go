package cpu

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestPoolRunsEachJobOnce(t *testing.T) {
	p := newPool(5)
	defer p.close()
	for n := range 200 {
		counts := make([]int, n)
		p.run(n, func(_ *worker, i int) {
			if n%50 == 2 {
				time.Sleep(2 * patience) // The caller then has to sleep too.
			}
			counts[i]++
		})
		if diff := cmp.Diff(slices.Repeat([]int{1}, n), counts); diff != "" {
			t.Fatalf("%d jobs: %s", n, diff)
		}
	}
}

func TestIdleThreadsSleepAndWake(t *testing.T) {
	p := newPool(2)
	defer p.close()
	for p.sleepers.Load() == 0 {
		time.Sleep(patience)
	}
	// The two jobs end only if they run at the same time.
	meeting := make(chan struct{})
	p.run(2, func(*worker, int) {
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		case <-time.After(time.Minute):
			t.Error("the sleeping thread did not wake")
		}
	})
}
