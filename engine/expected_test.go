package engine_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// expectedSteps is the number of greedy steps that have reference logits.
const expectedSteps = 8

func expectedLogits(t *testing.T, model, name string) []float32 {
	t.Helper()
	dir, base := filepath.Split(fixture.Expected(t, model+".logits.safetensors"))
	file, err := fixture.Folder(t, dir).Open(base)
	fixture.Must(t, err)
	tensors, _, err := safetensors.Read(file)
	fixture.Must(t, err)
	found, _ := (&tensor.Model{Tensors: tensors}).Tensor(name)
	values, err := codec.ReadAll(found)
	fixture.Must(t, err)
	return values
}

func complete(t *testing.T, e *engine.Engine, job engine.Job) []engine.Result {
	t.Helper()
	results, err := e.Complete(t.Context(), job)
	fixture.Must(t, err)
	return results
}

func TestAgreesWithTransformers(t *testing.T) {
	base, tuned := enginetest.Model(t, "tiny-base"), enginetest.Model(t, "tiny-tuned")
	// The reference ran tiny-base's head with tiny-tuned's output matrix.
	draft := base.Clone()
	for i, t := range draft.Tensors {
		if own, ok := tuned.Tensor(t.Name); ok {
			draft.Tensors[i] = own
		}
	}
	cases := []struct {
		name         string
		model, draft *tensor.Model
	}{
		{"tiny-base", base, nil},
		{"tiny-tuned", tuned, draft},
		{"tiny-moe", enginetest.Model(t, "tiny-moe"), nil},
	}
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				e, expected := enginetest.Load(t, c.model, device), enginetest.Expected(t, c.name)
				checkGreedy(t, e, expected)
				head, err := e.LoadHead(engine.HeadOptions{Draft: c.draft})
				fixture.Must(t, err)
				for prompt, g := range expected[:2] {
					trunk, drafted := forcedLogits(t, e, head, g)
					for name, got := range map[string][]float32{"logits": trunk, "head_logits": drafted} {
						name = fmt.Sprint(name, ".", prompt)
						distance := enginetest.Distance(got, expectedLogits(t, c.name, name))
						if t.Logf("%s: %.3f%%", name, 100*distance); !(distance < 0.01) {
							t.Errorf("%s are %.2f%% from transformers', want under 1%%", name, 100*distance)
						}
					}
				}
			})
		}
	})
}

func checkGreedy(t *testing.T, e *engine.Engine, expected []enginetest.Greedy) {
	t.Helper()
	for i, result := range complete(t, e, engine.Job{Requests: enginetest.Requests(expected, 64)}) {
		for step, want := range expected[i].Tokens {
			if got := result.Tokens[step]; got != want {
				if margin := expected[i].Margins[step]; margin >= 0.05 {
					t.Errorf("prompt %d, step %d: token %d, want %d by a margin of %v", i, step, got, want, margin)
				}
				break
			}
		}
	}
}

// forcedLogits returns the trunk's and the head's logits along the expected tokens.
func forcedLogits(t *testing.T, e *engine.Engine, head *engine.Head, g enginetest.Greedy) (trunk, drafted []float32) {
	t.Helper()
	job := engine.Job{Head: head, K: 1}
	for step := range expectedSteps {
		job.Requests = append(job.Requests, engine.Request{Prompt: slices.Concat(g.Prompt, g.Tokens[:step]), MaxTokens: 3})
	}
	keepFirst := func(rows [][]float32) func(int, []float32) {
		return func(request int, logits []float32) {
			if rows[request] == nil {
				rows[request] = logits
			}
		}
	}
	trunkRows, draftRows := make([][]float32, expectedSteps), make([][]float32, expectedSteps)
	job.Logits, job.DraftLogits = keepFirst(trunkRows), keepFirst(draftRows)
	complete(t, e, job)
	return slices.Concat(trunkRows...), slices.Concat(draftRows...)
}
