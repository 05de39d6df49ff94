//go:build peers

package convert_test

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

func write(t *testing.T, path string, model *tensor.Model) string {
	t.Helper()
	var file bytes.Buffer
	fixture.Must(t, gguf.Write(&file, model))
	fixture.Must(t, os.WriteFile(path, file.Bytes(), 0o666))
	return path
}

func written(t *testing.T, folder tensor.Folder) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "model.gguf"), convertWith(t, folder, convert.Options{}).Model)
}

// logits runs llama-perplexity on a few tokens, and returns the log-probabilities
// that it saves, less their mean.
func logits(t *testing.T, tool, model string) (values []float64) {
	t.Helper()
	const context, vocabulary, scored = 32, 1024, 15
	text, saved := filepath.Join(t.TempDir(), "text"), filepath.Join(t.TempDir(), "logits")
	fixture.Must(t, os.WriteFile(text, []byte(strings.Repeat("every weight takes part in this sum, ", 8)), 0o666))
	peers.Run(t, tool, "-m", model, "-f", text, "--kl-divergence-base", saved, "-c", "32", "-b", "32", "--chunks", "1", "-t", "1", "--no-warmup", "-fit", "off")
	var file struct {
		Header [20]byte
		Tokens [context]int32
		Rows   [scored]struct {
			Step, _ float32
			Steps   [vocabulary]uint16
		}
	}
	data, err := os.ReadFile(saved)
	fixture.Must(t, err)
	_, err = binary.Decode(data, binary.LittleEndian, &file)
	fixture.Must(t, err)
	for _, row := range file.Rows {
		var mean float64
		for _, steps := range row.Steps {
			mean += float64(steps) / vocabulary
		}
		for _, steps := range row.Steps {
			values = append(values, float64(row.Step)*(float64(steps)-mean))
		}
	}
	return values
}

func distance(a, b []float64) (squares float64) {
	for i := range a {
		squares += (a[i] - b[i]) * (a[i] - b[i])
	}
	return math.Sqrt(squares / float64(len(a)))
}

func TestLlamaRunsEveryArchitecture(t *testing.T) {
	for _, geometry := range architectures {
		model := written(t, synth.Must(t, geometry))
		peers.BothLlamas(t, geometry, "llama-perplexity", func(t *testing.T, tool string) {
			values := logits(t, tool, model)
			if size := distance(values, make([]float64, len(values))); !(size > 0.8 && size < 1.2) {
				t.Errorf("the logits have size %g, want 1", size)
			}
		})
	}
}

func TestLlamaAppliesImportedTensorScales(t *testing.T) {
	for _, geometry := range architectures {
		packed, plain := quantized(t, geometry, forms["modelopt-nvfp4"])
		imported, twin := written(t, packed), written(t, plain)
		peers.BothLlamas(t, geometry, "llama-perplexity", func(t *testing.T, tool string) {
			if gap := distance(logits(t, tool, imported), logits(t, tool, twin)); !(gap < 0.15) {
				t.Errorf("the logits lie %g from those of the same values in F32", gap)
			}
		})
	}
}

func TestLlamaSeesThroughTheMMProj(t *testing.T) {
	folder, dir := synth.Must(t, "qwen35", func(s *synth.Spec) { s.Vision = true }), t.TempDir()
	tower, err := open(t, folder).ConvertVision(convert.Options{})
	fixture.Must(t, err)
	var picture bytes.Buffer
	fixture.Must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 96, 96))))
	fixture.Must(t, os.WriteFile(filepath.Join(dir, "picture.png"), picture.Bytes(), 0o666))
	stdout, stderr := peers.Run(t, peers.Llama(t, "llama-mtmd-cli"), "-m", written(t, folder), "--mmproj", write(t, filepath.Join(dir, "mmproj.gguf"), tower.Model),
		"--image", filepath.Join(dir, "picture.png"), "-p", "what is this", "-n", "1", "-c", "512", "-t", "1", "--no-warmup", "-v")
	if log := append(stdout, stderr...); !bytes.Contains(log, []byte("image decoded")) {
		t.Errorf("the image was not used:\n%s", log)
	}
}

func TestSplitFilesPassBothWays(t *testing.T) {
	model := convertWith(t, synth.Must(t, "qwen35"), convert.Options{}).Model
	parts, err := gguf.Split(model, 4e6)
	fixture.Must(t, err)
	peers.BothLlamas(t, "qwen35", "llama-gguf-split", func(t *testing.T, tool string) {
		dir := t.TempDir()
		ours, merged := filepath.Join(dir, "ours.gguf"), filepath.Join(dir, "merged.gguf")
		for i, part := range parts {
			write(t, gguf.SplitName(ours, i, len(parts)), part)
		}
		peers.Run(t, tool, "--merge", gguf.SplitName(ours, 0, len(parts)), merged)
		peers.Run(t, tool, "--split-max-tensors", "40", merged, filepath.Join(dir, "theirs"))
		for _, name := range []string{"merged.gguf", "theirs-00002-of-00002.gguf"} {
			got, err := convert.Load(fixture.Folder(t, dir), name)
			fixture.Must(t, err)
			if diff := cmp.Diff([]any{model.Metadata, fixture.Table(t, model)}, []any{got.Metadata, fixture.Table(t, got)}); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	})
}
