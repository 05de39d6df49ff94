//go:build peers

package train

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/tensor"
)

// b9222 gives a head the state before the norm, so the head is trained for that.
func TestLlamaAcceptsMoreFromATrainedHead(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	served := enginetest.Quantize(t, model, "nvfp4")
	answers, err := corpus.OwnGenerations(t.Context(), served, engine.Options{}, corpus.Job{Tokens: 32768, Settings: corpus.Settings{MaxTokens: 64, HoldOut: true}})
	fixture.Must(t, err)
	job := Job{Options: Options{Epochs: 1, BatchTokens: 1024, Hidden: engine.BeforeNorm}, Head: model, Trunk: served, Answers: answers.Records, Dir: t.TempDir()}
	trained, _, err := Run(t.Context(), enginetest.Open(t, "auto"), job)
	fixture.Must(t, err)

	_, heldOut := answers.Split()
	accept := func(model *tensor.Model) (rate float64, outputs [][]int32) {
		var file bytes.Buffer
		fixture.Must(t, gguf.Write(&file, model))
		path := filepath.Join(t.TempDir(), "model.gguf")
		fixture.Must(t, os.WriteFile(path, file.Bytes(), 0o600))
		server := peers.Serve(t, peers.Llama(t, "llama-server"), append([]string{"-m", path}, peers.Drafting...)...)
		var drafted, accepted float64
		for _, record := range heldOut[:12] {
			answer := server.Complete(t, record.Prompt, 48)
			drafted, accepted = drafted+float64(answer.Timings.Drafted), accepted+float64(answer.Timings.Accepted)
			outputs = append(outputs, answer.Tokens)
		}
		return accepted / drafted, outputs
	}
	before, outputsBefore := accept(served)
	after, outputsAfter := accept(enginetest.Quantize(t, trained, "nvfp4"))
	if t.Logf("acceptance went from %.3f to %.3f", before, after); !(after > before) {
		t.Error("it did not rise")
	}
	if !slices.EqualFunc(outputsBefore, outputsAfter, slices.Equal) {
		t.Error("the answers changed")
	}
}
