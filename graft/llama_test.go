//go:build peers

package graft_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
)

func TestLlamaLoadsTheTrunkWithMTPOffAndDraftsWithItOn(t *testing.T) {
	for trunk, donor := range map[string]string{"tiny-tuned": "tiny-base", "tiny-moe": "tiny-moe"} {
		grafted, err := source{fixture.Folder(t, fixture.Checkpoint(t, donor)), ""}.onto(load(t, fixture.Folder(t, fixture.Checkpoint(t, trunk))))
		fixture.Must(t, err)
		path := filepath.Join(t.TempDir(), "trunk.gguf")
		fixture.Must(t, os.WriteFile(path, encode(t, quantized(t, grafted.Model, quantize.Options{Type: "nvfp4", Embeddings: "q5_k", Output: "q5_k"})), 0o666))
		peers.BothLlamas(t, trunk, "llama-server", func(t *testing.T, tool string) {
			const prompt = "<|im_start|>user\nReturn the mean of an array.<|im_end|>\n<|im_start|>assistant\n"
			off := peers.Serve(t, tool, "-m", path).Complete(t, prompt, 64)
			on := peers.Serve(t, tool, append([]string{"-m", path}, peers.Drafting...)...).Complete(t, prompt, 64)
			t.Logf("accepted %d of %d drafts", on.Timings.Accepted, on.Timings.Drafted)
			if len(off.Tokens) == 0 || off.Timings.Drafted != 0 || on.Timings.Accepted <= on.Timings.Drafted/5 {
				t.Errorf("MTP off: %+v\nMTP on: %+v", off, on)
			}
		})
	}
}
