package calibrate

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// ownSample has a tiny model answer built-in prompts.
func ownSample(t *testing.T, model *tensor.Model, device string, tokens int, heldOut bool) *Sample {
	t.Helper()
	answers, err := Generate(t.Context(), model, Generation{Tokens: tokens, HeldOut: heldOut, Engine: engine.Options{Device: device}})
	fixture.Must(t, err)
	sample, err := SampleOf(model, answers)
	fixture.Must(t, err)
	return sample
}

// judgedRun calibrates a tiny model on its own text, and judges plans on as many held-out tokens.
func judgedRun(t *testing.T, name, device string, tokens int) (run Run, divergence func(*quantize.Plan) float64) {
	t.Helper()
	model := enginetest.Model(t, name)
	run = Run{Device: enginetest.Open(t, device), Model: model, Sequences: ownSample(t, model, device, tokens, false).Calibration(tokens, 128)}
	judge := run
	var scored []Stretch
	judge.Sequences, scored = ownSample(t, model, device, tokens, true).Evaluation(tokens, DefaultContext)
	return run, func(plan *quantize.Plan) float64 {
		d, err := judge.Compare(t.Context(), plan.Model, scored)
		fixture.Must(t, err)
		return d.KL.Mean
	}
}

// expectedRun runs a tiny model on the generations that transformers made.
func expectedRun(t *testing.T, name, device string) Run {
	t.Helper()
	run := Run{Device: enginetest.Open(t, device), Model: enginetest.Model(t, name)}
	for _, g := range enginetest.Expected(t, name)[:3] {
		run.Sequences = append(run.Sequences, slices.Concat(g.Prompt, g.Tokens))
	}
	return run
}

func newStore(t testing.TB) quantize.Store {
	return quantize.FileStore(filepath.Join(t.TempDir(), "store"))
}

func planOf(t testing.TB, model *tensor.Model, opts quantize.Options) *quantize.Plan {
	t.Helper()
	plan, err := quantize.New(model, opts)
	fixture.Must(t, err)
	return plan
}

func TestImatrixCoversEveryMatrix(t *testing.T) {
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		run := expectedRun(t, "tiny-moe", device)
		imatrix, err := run.Imatrix(t.Context())
		fixture.Must(t, err)
		tokens := slices.Concat(run.Sequences...)
		for _, c := range planOf(t, run.Model, quantize.Options{Type: "q4_0", Imatrix: imatrix}).Choices {
			want, got := float32(len(tokens)), float32(0)
			if strings.Contains(c.Name, "_exps") {
				want *= 2
			}
			for _, count := range imatrix.Entries[c.Name].Counts {
				got += count
			}
			if got != want {
				t.Errorf("%s saw %g inputs, want %g", c.Name, got, want)
			}
		}

		// The first layer's input is the normed embedding.
		table, _ := run.Model.Tensor(embeddingName)
		norm, _ := run.Model.Tensor("blk.0.attn_norm.weight")
		rows, err := codec.ReadAll(table.Gather(tokens))
		fixture.Must(t, err)
		weights, err := codec.ReadAll(norm)
		fixture.Must(t, err)
		want := make([]float32, len(weights))
		for row := range slices.Chunk(rows, len(weights)) {
			var squares float32
			for _, x := range row {
				squares += x * x
			}
			for i, x := range row {
				want[i] += x * x * weights[i] * weights[i] / (squares/float32(len(row)) + 1e-6)
			}
		}
		if distance := enginetest.Distance(imatrix.Entries["blk.0.attn_qkv.weight"].Sums, want); distance > 1e-3 {
			t.Errorf("the first layer's sums are off by %g", distance)
		}
	})
}

func TestCalibratingLowersDivergence(t *testing.T) {
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		run, divergence := judgedRun(t, "tiny-moe", device, 4096)
		model := run.Model
		plan := planOf(t, model, quantize.Options{Type: "nvfp4"})
		plain := divergence(plan)
		fixture.Must(t, run.Round(t.Context(), plan.Feedback(newStore(t))))
		for _, c := range plan.Choices {
			if w, _ := plan.Model.Tensor(c.Name); !strings.HasSuffix(strings.Join(w.Origin.Steps, ""), quantize.FeedbackStep) {
				t.Errorf("%s was made by %q", c.Name, w.Origin.Steps)
			}
		}
		rounded := divergence(plan)

		budget, err := quantize.NewBudget(model, quantize.Options{}, quantize.Target{Bits: plan.BitsPerWeight()})
		fixture.Must(t, err)
		sensitivities, err := run.Sensitivities(t.Context(), budget, newStore(t))
		fixture.Must(t, err)
		opts, err := budget.Choose(t.Context(), sensitivities)
		fixture.Must(t, err)
		plan = planOf(t, model, opts)
		fixture.Must(t, run.Round(t.Context(), plan.Feedback(newStore(t))))
		if chosen := divergence(plan); !(chosen < 0.92*rounded && rounded < 0.92*plain) {
			t.Errorf("divergence is %g plainly, %g with feedback and %g with chosen types", plain, rounded, chosen)
		}
	})
}

// With four tokens, every covariance is singular and some experts see nothing.
func TestRoundingRepeatsAndSurvivesTooLittleText(t *testing.T) {
	run := expectedRun(t, "tiny-moe", "cpu")
	run.Sequences = [][]int32{run.Sequences[0][:2], run.Sequences[0][:2]}
	var tables [][]string
	for _, threads := range []int{1, 5} {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
		plan := planOf(t, run.Model, quantize.Options{Type: "bf16", Rules: []string{`blk\.[04]\.=iq4_nl`}})
		fixture.Must(t, run.Round(t.Context(), plan.Feedback(newStore(t))))
		tables = append(tables, fixture.Table(t, plan.Model))
		for _, c := range plan.Choices {
			source, _ := run.Model.Tensor(c.Name)
			result, _ := plan.Model.Tensor(c.Name)
			want, _ := codec.ReadAll(source)
			got, err := codec.ReadAll(result)
			if distance := enginetest.Distance(got, want); err != nil || !(distance < 0.11) {
				t.Errorf("%s is off by %g, with error %v", c.Name, distance, err)
			}
		}
	}
	if diff := cmp.Diff(tables[0], tables[1]); diff != "" {
		t.Error(diff)
	}
}

func TestCancelling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	run := expectedRun(t, "tiny-base", "cpu")
	run.Progress = func(int, int) { cancel() }
	if err := run.Round(ctx, planOf(t, run.Model, quantize.Options{Type: "q4_0"}).Feedback(newStore(t))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// logSoftmax is the plain reference.
func logSoftmax(logits []float32) []float64 {
	var sum float64
	for _, z := range logits {
		sum += math.Exp(float64(z))
	}
	result := make([]float64, len(logits))
	for i, z := range logits {
		result[i] = float64(z) - math.Log(sum)
	}
	return result
}

// The reference takes each prediction's logits from the generating engine.
func TestCompareEqualsItsDefinition(t *testing.T) {
	run := expectedRun(t, "tiny-base", "cpu")
	other := enginetest.Model(t, "tiny-tuned")
	scored := []Stretch{{0, 5, 20}, {2, 1, 10}}
	got, err := run.Compare(t.Context(), other, scored)
	fixture.Must(t, err)

	var requests []engine.Request
	var next []int32
	for _, s := range scored {
		for at := s.First; at < s.End; at++ {
			requests = append(requests, engine.Request{Prompt: run.Sequences[s.Sequence][:at], MaxTokens: 1})
			next = append(next, run.Sequences[s.Sequence][at])
		}
	}
	predict := func(model *tensor.Model) [][]float64 {
		all := make([][]float64, len(requests))
		_, err := enginetest.Load(t, model, "cpu").Complete(t.Context(), engine.Job{Requests: requests, Logits: func(i int, z []float32) { all[i] = logSoftmax(z) }})
		fixture.Must(t, err)
		return all
	}
	ps, qs := predict(run.Model), predict(other)
	var kl, largest, same, loss, referenceLoss float64
	for i, p := range ps {
		var own float64
		for token := range p {
			own += math.Exp(p[token]) * (p[token] - qs[i][token])
		}
		if slices.Index(p, slices.Max(p)) == slices.Index(qs[i], slices.Max(qs[i])) {
			same++
		}
		kl, largest, loss, referenceLoss = kl+own, max(largest, own), loss-qs[i][next[i]], referenceLoss-p[next[i]]
	}
	n := float64(len(ps))
	want := []float64{n, kl / n, largest, same / n, math.Exp(loss / n), math.Exp(referenceLoss / n)}
	figures := []float64{float64(got.Tokens), got.KL.Mean, got.KLMax, got.Top1.Mean, got.Perplexity.Mean, got.ReferencePerplexity.Mean}
	if diff := cmp.Diff(want, figures, cmpopts.EquateApprox(1e-4, 0)); diff != "" {
		t.Error(diff)
	}
	if self, err := run.Compare(t.Context(), run.Model, scored); err != nil || self.KLMax != 0 || self.Top1.Mean != 1 {
		t.Errorf("a model diverges from itself by %+v, with error %v", self, err)
	}
}

func TestSummary(t *testing.T) {
	got := summarize([]score{{kl: 4, sameTop: 1}, {kl: 0, loss: 3}, {kl: 2}})
	want := Divergence{
		Tokens: 3, KL: Estimate{2, 2 / math.Sqrt(3)}, KLMedian: 2, KL99: 3.96, KL999: 3.996, KLMax: 4,
		Top1: Estimate{1.0 / 3, 1.0 / 3}, Perplexity: Estimate{math.E, math.E}, ReferencePerplexity: Estimate{1, 0},
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-12, 0)); diff != "" {
		t.Error(diff)
	}
}
