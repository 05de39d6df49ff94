package train

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// examples are a model's reference generations; the last is held out.
func examples(t *testing.T, name string, count, tokens int) (all []corpus.Record) {
	t.Helper()
	for i, g := range enginetest.Expected(t, name)[:count] {
		all = append(all, corpus.Record{Prompt: g.Prompt, Output: g.Tokens[:min(tokens-i, len(g.Tokens))], HeldOut: i == count-1})
	}
	return all
}

// start returns a trainer that computes in float32, and its one batch.
func start(t *testing.T, device string, model *tensor.Model, examples []corpus.Record, options Options) (*trainer, *batch) {
	t.Helper()
	tr, err := newTrainer(enginetest.Open(t, device), Job{Options: options, Head: model, Trunk: model, Answers: examples, Dir: t.TempDir()})
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, tr.close()) })
	// Two sequences share a group, and the third has its own.
	tr.coarse, tr.groupRows = false, 120
	fixture.Must(t, tr.load(t.Context()))
	b, err := tr.readBatch(t.Context(), tr.trained, nil)
	fixture.Must(t, err)
	return tr, b
}

func (t *trainer) values(m backend.Matrix) []float32 {
	values := make([]float32, m.Rows*m.Cols)
	t.device.Download(values, m)
	return values
}

func eachCase(t *testing.T, test func(t *testing.T, device, name string, model *tensor.Model, hidden engine.Convention)) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		model := enginetest.Model(t, name)
		for _, hidden := range []engine.Convention{engine.AfterNorm, engine.BeforeNorm} {
			t.Run(fmt.Sprint(name, " ", hidden), func(t *testing.T) {
				enginetest.EachDevice(t, func(t *testing.T, device string) { test(t, device, name, model, hidden) })
			})
		}
	}
}

// keepSteepest zeroes all but a gradient's largest entries and returns their sum of
// squares. A step spread over every weight would vanish in a GPU's 16-bit products.
func keepSteepest(gradient []float32) (squares float64) {
	floor := max(slices.Max(gradient), -slices.Min(gradient)) / 2
	for i, g := range gradient {
		if -floor < g && g < floor {
			gradient[i] = 0
		}
		squares += float64(gradient[i]) * float64(gradient[i])
	}
	return squares
}

// Moving weights a little along their gradient must change the loss by the
// gradient's length times the distance.
func TestGradientsMatchFiniteDifferences(t *testing.T) {
	eachCase(t, func(t *testing.T, device, name string, model *tensor.Model, hidden engine.Convention) {
		tr, b := start(t, device, model, examples(t, name, 4, 8), Options{Loss: CrossEntropy, Hidden: hidden})
		tr.differentiate(b, nil)
		gradients := map[string][]float32{}
		for name, p := range tr.weights {
			gradients[name] = tr.values(p.gradient)
		}
		for name, gradient := range gradients {
			weight := tr.weights[name].value
			original := tr.values(weight)
			squares := keepSteepest(gradient)
			// The step is small, so that no router changes its choice.
			const change = 2e-4
			lossAt := func(direction float64) float64 {
				moved := slices.Clone(original)
				for i, g := range gradient {
					moved[i] += float32(direction * change / squares * float64(g))
				}
				tr.device.Upload(weight, moved)
				return tr.differentiate(b, nil)
			}
			if ratio := (lossAt(1) - lossAt(-1)) / (2 * change); !(math.Abs(ratio-1) < 0.03) {
				t.Errorf("%s: the loss moved %.3f times as far as its gradient says", name, ratio)
			}
			tr.device.Upload(weight, original)
		}
	})
}

func TestRolloutGivesTheLogitsOfDrafting(t *testing.T) {
	const depth = 3
	eachCase(t, func(t *testing.T, device, name string, model *tensor.Model, hidden engine.Convention) {
		e := enginetest.Load(t, model, device)
		head, err := e.LoadHead(engine.HeadOptions{Hidden: hidden})
		fixture.Must(t, err)

		// Each example's output is the first token and the head's own drafts, so that
		// the rollout's true tokens are the ones that drafting fed it.
		all := examples(t, name, 4, 8)
		drafted := make([][][]float32, len(all))
		job := engine.Job{Head: head, K: depth, DraftLogits: func(i int, logits []float32) { drafted[i] = append(drafted[i], logits) }}
		for _, example := range all {
			job.Requests = append(job.Requests, engine.Request{Prompt: example.Prompt, MaxTokens: depth + 2})
		}
		results, err := e.Complete(t.Context(), job)
		fixture.Must(t, err)
		for i := range all {
			all[i].Output = results[i].Tokens[:1:1]
			for _, logits := range drafted[i][:depth] {
				all[i].Output = append(all[i].Output, int32(slices.Index(logits, slices.Max(logits))))
			}
		}

		tr, b := start(t, device, model, all, Options{Depth: depth, Hidden: hidden})
		for d, states := range tr.roll(b).outputs {
			for i := range b.sequences {
				got := tr.values(tr.logits(states.RowRange(i*depth, 1), tr.frozen.output, 1))
				if distance := enginetest.Distance(got, drafted[i][d]); !(distance < 0.01) {
					t.Errorf("prompt %d, depth %d: logits are %.2f%% from the engine's", i, d+1, 100*distance)
				}
			}
		}
	})
}
