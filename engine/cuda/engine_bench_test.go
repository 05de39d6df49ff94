package cuda_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/internal/fixture"
)

// A workload is a number of requests of one size.
type workload struct {
	name                     string
	requests, prompt, output int
}

var (
	mining     = workload{"mining", 512, 64, 256}
	oneStream  = workload{"one-stream", 1, 64, 256}
	prefill    = workload{"prefill", 8, 2048, 1}
	longPrompt = workload{"long-prompt", 1, 32768, 1}
)

// run reports generated tokens a second, or prompt tokens where only one is generated.
// It also reports by how much the GPU's free memory fell below idle.
func (w workload) run(b *testing.B, e *engine.Engine, idle int64) {
	job := engine.Job{Requests: randomRequests(w.requests, w.prompt, w.output, e.Vocabulary)}
	job.Done = func(r engine.Result) error {
		if r.Request == w.requests-1 {
			b.ReportMetric(float64(idle-e.Backend().FreeBytes())/1e9, "GB")
		}
		return nil
	}
	if w == mining {
		job.MassTemperatures = []float32{1.5}
	}
	for b.Loop() {
		fixture.Must(b, e.Generate(b.Context(), job))
	}
	tokens := w.requests * w.output
	if w.output == 1 {
		tokens = w.requests * w.prompt
	}
	b.ReportMetric(float64(b.N*tokens)/b.Elapsed().Seconds(), "tokens/s")
}

// routeWatcher finds the share of the experts that full decoding steps use.
type routeWatcher struct {
	backend.Backend
	watching    bool
	used, calls float64
}

func (w *routeWatcher) Route(experts, shares, logits backend.Matrix) {
	if w.Backend.Route(experts, shares, logits); !w.watching || experts.Rows != mining.requests {
		return
	}
	chosen := make([]float32, experts.Rows*experts.Cols)
	w.Download(chosen, experts)
	slices.Sort(chosen)
	w.used, w.calls = w.used+float64(len(slices.Compact(chosen)))/float64(logits.Cols), w.calls+1
}

func BenchmarkEngine(b *testing.B) {
	for _, c := range []struct {
		name, geometry, mix string
		portable            bool
		memory              int64
		workloads           []workload
	}{
		{"9b-nvfp4", "9b", "nvfp4", false, 0, []workload{oneStream, prefill, mining, longPrompt}},
		{"9b-nvfp4-12GB", "9b", "nvfp4", false, 12e9, []workload{mining}},
		{"9b-nvfp4-portable", "9b", "nvfp4", true, 0, []workload{oneStream, prefill, mining}},
		{"9b-q4_k_m", "9b", "q4_k_m", false, 0, []workload{oneStream, prefill, mining}},
		{"35b-a3b-nvfp4", "35b-a3b", "nvfp4", false, 0, []workload{oneStream, prefill, mining}},
	} {
		b.Run(c.name, func(b *testing.B) {
			device := &routeWatcher{Backend: cuda.OpenForTest(b, c.portable)}
			model, idle, start := syntheticModel(b, c.geometry, c.mix), device.FreeBytes(), time.Now()
			e, err := engine.LoadOn(b.Context(), []backend.Backend{device}, model, engine.Options{Memory: c.memory})
			fixture.Must(b, err)
			loading := time.Since(start)
			// The first job waits for the driver to compile the kernels.
			fixture.Must(b, e.Generate(b.Context(), engine.Job{Requests: randomRequests(1, 64, 2, e.Vocabulary)}))
			ready := time.Since(start)
			for _, w := range c.workloads {
				b.Run(w.name, func(b *testing.B) {
					w.run(b, e, idle)
					b.ReportMetric(loading.Seconds(), "s-loaded")
					b.ReportMetric(ready.Seconds(), "s-ready")
					if w == mining && e.Experts > 0 {
						device.watching = true
						fixture.Must(b, e.Generate(b.Context(), engine.Job{Requests: randomRequests(w.requests, w.prompt, 32, e.Vocabulary)}))
						b.ReportMetric(100*device.used/device.calls, "%experts")
					}
				})
			}
		})
	}
}
