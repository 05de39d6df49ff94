package calibrate

import (
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
)

func TestCoupledHeadsDivergeLess(t *testing.T) {
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		run, judge := judgedRun(t, "tiny-base", device, 2048)
		divergence := func(coupled bool) float64 {
			plan := planOf(t, run.Model, quantize.Options{Type: "bf16", Rules: []string{`attn_k\.=q2_k`}})
			in := &inputs{Run: run, targets: []Target{plan.Feedback(newStore(t))}, couplings: map[string]*coupling{}}
			fixture.Must(t, run.walk(t.Context(), in.observe, func() error {
				if !coupled {
					clear(in.couplings)
				}
				return in.round(t.Context())
			}))
			return judge(plan)
		}
		coupled, alone := divergence(true), divergence(false)
		if !(coupled < 0.9*alone) {
			t.Errorf("divergence is %g with coupled rows, and %g without", coupled, alone)
		}
	})
}

func TestSinksAreTheTokensWithHugeStates(t *testing.T) {
	const rows, cols, sink = 9, 32, 5
	in := &inputs{Run: Run{Device: enginetest.Open(t, "cpu")}}
	hidden := slices.Repeat([]float32{1}, rows*cols)
	hidden[2*cols], hidden[sink*cols] = 20, 24
	if got := in.sinksOf(in.upload(hidden, cols)); !slices.Equal(got, []int32{sink}) {
		t.Errorf("rows %v are sinks", got)
	}
}
