//go:build peers

package train

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

func TestGradientsMatchPyTorch(t *testing.T) {
	for name, options := range map[string]Options{
		"tiny-base": {Loss: Distill, Hidden: engine.BeforeNorm},
		"tiny-moe":  {Loss: CrossEntropy, Hidden: engine.AfterNorm},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.EachDevice(t, func(t *testing.T, device string) {
				checkpoint, all := fixture.Checkpoint(t, name), examples(t, name, 4, 16)
				tr, b := start(t, device, enginetest.Convert(t, fixture.Folder(t, checkpoint)), all, options)
				tr.differentiate(b, nil)
				theirs := pyTorchGradients(t, checkpoint, map[string]any{
					"depth": tr.Depth, "loss": tr.Loss, "hidden": tr.Hidden, "temperature": teacherTemperature, "examples": all[:3], "states": b.inputs,
				})
				if len(theirs) != len(tr.weights) {
					t.Fatalf("PyTorch has %d gradients, and we have %d", len(theirs), len(tr.weights))
				}
				for _, gradient := range theirs {
					want, err := codec.ReadAll(gradient)
					fixture.Must(t, err)
					distance := enginetest.Distance(tr.values(tr.weights[gradient.Name].gradient), want)
					if t.Logf("%s: %.4f%%", gradient.Name, 100*distance); !(distance < 0.001) {
						t.Errorf("%s is %.2f%% from PyTorch's", gradient.Name, 100*distance)
					}
				}
			})
		})
	}
}

func pyTorchGradients(t *testing.T, checkpoint string, job map[string]any) []tensor.Tensor {
	t.Helper()
	dir := t.TempDir()
	data, err := json.Marshal(job)
	fixture.Must(t, err)
	fixture.Must(t, os.WriteFile(filepath.Join(dir, "job.json"), data, 0o600))
	peers.Run(t, peers.Python(t), "testdata/rollout.py", "gradients", checkpoint, filepath.Join(dir, "job.json"), filepath.Join(dir, "model.safetensors"))
	gradients, err := safetensors.Open(fixture.Folder(t, dir))
	fixture.Must(t, err)
	return gradients
}
