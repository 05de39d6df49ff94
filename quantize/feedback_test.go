package quantize_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/solver"
)

// With no inputs to learn from, the solver only searches for scales. Its blocks must
// then decode to about the error of the codec's own search.
func TestFeedbackWritesEveryBlockType(t *testing.T) {
	const name = "blk.0.ffn_up_exps.weight"
	source := synthetic(t, "qwen35moe", config{"num_experts": 3, "moe_intermediate_size": 64})
	rewrite(t, source, name, func(x []float32) { clear(x[:300]) })
	want := valuesOf(t, source, name)
	covariance := solver.NewCovariance(enginetest.Open(t, "cpu"), 256)
	for typ := range strings.FieldsSeq("nvfp4 mxfp4 q2_k q3_k q4_k q5_k q6_k iq4_xs iq4_nl q4_0 q4_1 q5_0 q5_1 q8_0") {
		plan := mustPlan(t, source, quantize.Options{Type: "bf16", Rules: []string{name + "=" + typ}})
		plain := relativeError(valuesOf(t, plan.Model, name), want)
		feedback := plan.Feedback(quantize.FileStore(filepath.Join(t.TempDir(), "store")))
		factor, err := covariance.Factor(t.Context(), feedback.GroupValues(name))
		fixture.Must(t, err)
		for expert := range 3 {
			fixture.Must(t, feedback.Round(t.Context(), name, expert, factor))
		}
		got := relativeError(valuesOf(t, plan.Model, name), want)
		if w, _ := plan.Model.Tensor(name); got > 1.03*plain || !strings.HasSuffix(w.Origin.Steps[0], quantize.FeedbackStep) {
			t.Errorf("%s: error %g by steps %q, and %g by the codec", typ, got, w.Origin.Steps, plain)
		}
		checkRows(t, plan.Model, source, name)
	}
}
