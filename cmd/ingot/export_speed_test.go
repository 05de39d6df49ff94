//go:build peers && linux

package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// BenchmarkExport sets W4A16 beside llm-compressor's, without calibration and with
// the same sequences for both. INGOT_LLMCOMPRESSOR_PYTHON names an interpreter that
// has llmcompressor, which pins another PyTorch than the other checks use.
func BenchmarkExport(b *testing.B) {
	python, script := os.Getenv("INGOT_LLMCOMPRESSOR_PYTHON"), fixture.Path(b, "export", "testdata", "compress.py")
	if python == "" {
		b.Skip("INGOT_LLMCOMPRESSOR_PYTHON is not set")
	}
	for size, group := range map[string]string{"135M": "64", "360M": "64", "1.7B": "128"} {
		b.Run(size, func(b *testing.B) {
			source := peers.Model(b, "SmolLM2-"+size+"-Instruct")
			both := func(b *testing.B, ours, theirs []string) {
				b.Run("ingot", func(b *testing.B) {
					out := b.TempDir()
					timeCommand(b, "ingot", append([]string{"export", source, "-o", out, "--type", "w4a16", "--group-size", group, "--no-cache"}, ours...)...)
					reportLoss(b, source, out)
				})
				b.Run("llm-compressor", func(b *testing.B) {
					out := b.TempDir()
					timeCommand(b, python, append([]string{script, source, out, group}, theirs...)...)
					reportLoss(b, source, out)
				})
			}
			b.Run("plain", func(b *testing.B) { both(b, nil, nil) })
			b.Run("calibrated", func(b *testing.B) {
				const tokens = 16384
				answers, sequences := calibrationFiles(b, source, tokens)
				both(b, []string{"--calibrate", answers, "--tokens", strconv.Itoa(tokens)}, []string{sequences})
			})
		})
	}
}

// calibrationFiles saves a model's answers as a corpus, and as the sequences cut from it.
func calibrationFiles(b *testing.B, source string, tokens int) (answers, sequences string) {
	model, dir := enginetest.Convert(b, fixture.Folder(b, source)), b.TempDir()
	generated, err := corpus.OwnGenerations(b.Context(), enginetest.Quantize(b, model, "q8_0"), engine.Options{},
		corpus.Job{Tokens: tokens, Settings: corpus.Settings{Sampling: engine.Sampling{Temperature: 1}}})
	fixture.Must(b, err)
	sample, err := calibrate.SampleOf(model, generated)
	fixture.Must(b, err)
	data, err := json.Marshal(sample.Calibration(tokens, calibrate.DefaultContext))
	fixture.Must(b, err)
	answers, sequences = filepath.Join(dir, "answers.jsonl"), filepath.Join(dir, "sequences.json")
	fixture.Must(b, generated.Save(answers))
	fixture.Must(b, os.WriteFile(sequences, data, 0o666))
	return answers, sequences
}

// reportLoss reports the blocks' relative RMS error, and the divergence on held-out text.
func reportLoss(b *testing.B, source, exported string) {
	original, rounded := enginetest.Convert(b, fixture.Folder(b, source)), enginetest.Convert(b, fixture.Folder(b, exported))
	var squares, matrices float64
	for _, want := range original.Tensors {
		if block, _ := tensor.BlockOf(want.Name); block >= 0 && !strings.Contains(want.Name, "norm") {
			got, _ := rounded.Tensor(want.Name)
			squares, matrices = squares+math.Pow(enginetest.Distance(valuesOf(b, got), valuesOf(b, want)), 2), matrices+1
		}
	}
	b.ReportMetric(100*math.Sqrt(squares/matrices), "error-%")

	text := filepath.Join(b.TempDir(), "held-out.txt")
	fixture.Must(b, os.WriteFile(text, peers.HeldOutText(b), 0o666))
	out, _ := peers.Run(b, "ingot", "eval", exported, "--reference", source, "--text", text, "--json")
	var divergence calibrate.Divergence
	fixture.Must(b, json.Unmarshal(out, &divergence))
	b.ReportMetric(divergence.KL.Mean, "kl")
}

func valuesOf(b *testing.B, t tensor.Tensor) []float32 {
	values, err := codec.ReadAll(t)
	fixture.Must(b, err)
	return values
}

// BenchmarkExportMemory exports 12 GB of synthetic weights: five layers of the 35B-A3B geometry
// and its head.
func BenchmarkExportMemory(b *testing.B) {
	source := b.TempDir()
	checkpoint := synth.Must(b, "35b-a3b", func(s *synth.Spec) {
		s.Config["num_hidden_layers"], s.Shards, s.FusedExperts = 5, 3, true
		delete(s.Config, "layer_types")
	})
	fixture.Must(b, checkpoint.Write(b.Context(), source))
	for _, typ := range []string{"w4a16", "nvfp4"} {
		b.Run(typ, func(b *testing.B) {
			timeCommand(b, "ingot", "export", source, "-o", b.TempDir(), "--type", typ, "--no-cache")
		})
	}
}
