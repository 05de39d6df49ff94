package engine_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
)

func TestStreamGivesTheLogitsOfGeneration(t *testing.T) {
	model, g := enginetest.Model(t, "tiny-moe"), enginetest.Expected(t, "tiny-moe")[0]
	// The long one spans chunks on every device, and the short ones share theirs.
	sequences := [][]int32{g.Prompt, g.Tokens, slices.Repeat(g.Tokens, 33), g.Prompt[:5], g.Tokens[:1]}
	enginetest.EachDevice(t, func(t *testing.T, name string) {
		var job engine.Job
		for _, sequence := range sequences {
			job.Requests = append(job.Requests, engine.Request{Prompt: sequence, MaxTokens: 1})
		}
		want := outcomes(t, enginetest.Load(t, model, name), job)

		device := enginetest.Open(t, name)
		stream, err := engine.NewStream(t.Context(), device, model, sequences)
		fixture.Must(t, err)
		fixture.Must(t, stream.Through(t.Context(), model, engine.BlockLayers(0, stream.Geometry().Blocks), nil, nil))
		output, err := stream.LoadOutput(model)
		fixture.Must(t, err)
		logits, got, end := device.NewMatrix(1, 2048), make([]float32, 2048), 0
		for i, sequence := range sequences {
			end += len(sequence)
			stream.Logits(logits, output, end-1)
			if device.Download(got, logits); !slices.Equal(got, want[i].Logits[0]) {
				t.Errorf("sequence %d: streamed logits are %v from generated ones", i, enginetest.Distance(got, want[i].Logits[0]))
			}
		}
	})
}

func TestStreamShowsEveryMatrixItsInput(t *testing.T) {
	model := enginetest.Model(t, "tiny-moe")
	stream, err := engine.NewStream(t.Context(), enginetest.Open(t, "cpu"), model, [][]int32{{1, 2, 3}})
	fixture.Must(t, err)
	got := map[string]int64{}
	observe := func(a engine.Activation) {
		for _, name := range a.Weights {
			got[name] = int64(a.Values.Cols)
		}
	}
	fixture.Must(t, stream.Through(t.Context(), model, engine.BlockLayers(0, 4), observe, nil))
	fixture.Must(t, stream.ObserveOutput(model, observe))
	fixture.Must(t, stream.EnterHead(t.Context(), model, engine.AfterNorm, observe))
	fixture.Must(t, stream.Through(t.Context(), model, engine.BlockLayers(4, 5), observe, nil))

	want := map[string]int64{}
	for _, weight := range model.Tensors {
		want[weight.Name] = weight.Cols()
	}
	maps.DeleteFunc(want, func(name string, _ int64) bool {
		return !strings.HasSuffix(name, ".weight") || strings.Contains(name, "norm") || strings.Contains(name, "conv1d")
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
