// Package enginetest gives tests the tiny models, their reference generations and
// the devices of this machine.
package enginetest

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// EachDevice runs test on the CPU, and on the first GPU if there is one.
func EachDevice(t *testing.T, test func(t *testing.T, device string)) {
	t.Run("cpu", func(t *testing.T) { test(t, "cpu") })
	if count, _ := cuda.Count(); count > 0 {
		t.Run("cuda", func(t *testing.T) { test(t, "cuda:0") })
	}
}

// Open opens a device until the test ends.
func Open(tb testing.TB, name string) backend.Backend {
	tb.Helper()
	device, err := engine.OpenDevice(name)
	fixture.Must(tb, err)
	tb.Cleanup(func() { fixture.Must(tb, device.Close()) })
	return device
}

// Load loads a model until the test ends.
func Load(tb testing.TB, model *tensor.Model, device string) *engine.Engine {
	tb.Helper()
	e, err := engine.Load(tb.Context(), model, engine.Options{Device: device})
	fixture.Must(tb, err)
	tb.Cleanup(func() { fixture.Must(tb, e.Close()) })
	return e
}

// Convert converts a checkpoint.
func Convert(tb testing.TB, folder tensor.Folder) *tensor.Model {
	tb.Helper()
	model, err := convert.Load(folder, "")
	fixture.Must(tb, err)
	return model
}

// Model converts one of the tiny checkpoints.
func Model(tb testing.TB, name string) *tensor.Model {
	tb.Helper()
	return Convert(tb, fixture.Folder(tb, fixture.Checkpoint(tb, name)))
}

// Quantize returns model in one of the quantize package's mixes, held in memory.
func Quantize(tb testing.TB, model *tensor.Model, mix string) *tensor.Model {
	tb.Helper()
	plan, err := quantize.New(model, quantize.Options{Type: mix})
	fixture.Must(tb, err)
	for i, t := range plan.Model.Tensors {
		data, err := t.ReadAll()
		fixture.Must(tb, err)
		plan.Model.Tensors[i] = tensor.InMemory(t.Name, t.Type, t.Shape, data)
	}
	return plan.Model
}

// A Greedy is what transformers generated for one prompt, in float32.
type Greedy struct {
	Prompt  []int32   `json:"prompt_ids"`
	Tokens  []int32   `json:"greedy_ids"`
	Margins []float64 `json:"top2_margin"`
}

// Expected returns the reference generations of one of the tiny checkpoints.
func Expected(tb testing.TB, name string) (all []Greedy) {
	tb.Helper()
	data, err := os.ReadFile(fixture.Expected(tb, name+".greedy.jsonl"))
	fixture.Must(tb, err)
	for line := range bytes.Lines(data) {
		var g Greedy
		fixture.Must(tb, json.Unmarshal(line, &g))
		all = append(all, g)
	}
	return all
}

// Requests asks for that many tokens after each of the generations' prompts.
func Requests(expected []Greedy, tokens int) (requests []engine.Request) {
	for _, g := range expected {
		requests = append(requests, engine.Request{Prompt: g.Prompt, MaxTokens: tokens})
	}
	return requests
}

// Distance is the RMS of got - want over the RMS of want; infinite if their lengths differ.
func Distance(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	var difference, size float64
	for i, w := range want {
		difference, size = difference+math.Pow(float64(got[i]-w), 2), size+math.Pow(float64(w), 2)
	}
	return math.Sqrt(difference / size)
}
