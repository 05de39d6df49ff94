//go:build peers

package cpu_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

var (
	keptModels   = flag.String("models", "", "a folder that keeps the quantized models between runs")
	promptTokens = flag.Int("prompt", 32, "tokens in each prompt")
	outputTokens = flag.Int("output", 32, "tokens that each stream decodes")
)

// rates are tokens a second, over all streams.
type rates struct {
	Prefill float64 `json:"speed_pp"`
	Decode  float64 `json:"speed_tg"`
}

// BenchmarkGenerate times the engine and llama-batched-bench on the same file.
func BenchmarkGenerate(b *testing.B) {
	dir := cmp.Or(*keptModels, b.TempDir())
	for _, name := range []string{"0.8b", "SmolLM2-1.7B-Instruct"} {
		for _, mix := range []string{"nvfp4", "q4_k_m"} {
			b.Run(name+"/"+mix, func(b *testing.B) {
				path := filepath.Join(dir, name+"-"+mix+".gguf")
				if _, err := os.Stat(path); err != nil {
					writeModel(b, name, mix, path)
				}
				for _, streams := range []int{1, 32} {
					for _, side := range []struct {
						name string
						run  func(b *testing.B, path string, streams int) rates
					}{{"ingot", runIngot}, {"llama.cpp", runLlama}} {
						b.Run(fmt.Sprintf("streams=%d/%s", streams, side.name), func(b *testing.B) {
							for b.Loop() {
								r := side.run(b, path, streams)
								b.ReportMetric(r.Prefill, "prefill-tokens/s")
								b.ReportMetric(r.Decode, "tokens/s")
							}
						})
					}
				}
			})
		}
	}
}

func must[T any](value T, err error) func(b *testing.B) T {
	return func(b *testing.B) T {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
		return value
	}
}

func writeModel(b *testing.B, name, mix, path string) {
	var folder tensor.Folder
	if name == "0.8b" {
		folder = synth.Must(b, name)
	} else {
		folder = fixture.Folder(b, peers.Model(b, name))
	}
	plan := must(quantize.New(must(convert.Load(folder, ""))(b), quantize.Options{Type: mix}))(b)
	file := must(os.Create(path))(b)
	if err := errors.Join(gguf.Write(file, plan.Model), file.Close()); err != nil {
		b.Fatal(errors.Join(err, os.Remove(path)))
	}
}

func load(b *testing.B, path string) *tensor.Model {
	return must(convert.Load(fixture.Folder(b, filepath.Dir(path)), filepath.Base(path)))(b)
}

func runIngot(b *testing.B, path string, streams int) rates {
	model := load(b, path)
	start := time.Now()
	e := must(engine.Load(b.Context(), model, engine.Options{Device: "cpu"}))(b)
	b.ReportMetric(time.Since(start).Seconds(), "load-s")

	// All prompts run in the first step, which gives each stream its first token.
	job, random := engine.Job{Sequences: streams, PromptRows: streams * *promptTokens}, rand.New(rand.NewPCG(1, 2))
	for range streams {
		request := engine.Request{MaxTokens: *outputTokens + 1}
		for range *promptTokens {
			request.Prompt = append(request.Prompt, random.Int32N(int32(e.Vocabulary)))
		}
		job.Requests = append(job.Requests, request)
	}
	start = time.Now()
	results, err := e.Complete(b.Context(), job)
	total := time.Since(start)
	decoding := must(results, errors.Join(err, e.Close()))(b)[0].Decoding
	return rates{float64(job.PromptRows) / (total - decoding).Seconds(), float64(streams**outputTokens) / decoding.Seconds()}
}

func runLlama(b *testing.B, path string, streams int) (r rates) {
	args := []string{"-m", path, "--output-format", "jsonl"}
	for name, value := range map[string]int{
		"-t": runtime.GOMAXPROCS(0), "-c": streams * max(256, *promptTokens+*outputTokens),
		"-npl": streams, "-npp": *promptTokens, "-ntg": *outputTokens,
	} {
		args = append(args, name, fmt.Sprint(value))
	}
	out, _ := peers.Run(b, peers.CurrentLlama(b, "llama-batched-bench"), args...)
	if err := json.Unmarshal(out, &r); err != nil {
		b.Fatalf("%v in %q", err, out)
	}
	return r
}

// BenchmarkActivationRounding measures what each engine loses by rounding activations:
// the KL divergence of a quantized file from the same weights stored as F32.
func BenchmarkActivationRounding(b *testing.B) {
	const chunks = 4
	root, _ := peers.Run(b, "go", "env", "GOROOT")
	texts, text := filepath.Join(strings.TrimSpace(string(root)), "src", "net", "http"), "server.go"
	for _, mix := range []string{"nvfp4", "q4_k_m"} {
		b.Run(mix, func(b *testing.B) {
			dir := b.TempDir()
			quantized, widened := filepath.Join(dir, "quantized.gguf"), filepath.Join(dir, "f32.gguf")
			writeModel(b, "SmolLM2-135M-Instruct", mix, quantized)
			peers.Run(b, peers.CurrentLlama(b, "llama-quantize"), "--allow-requantize", quantized, widened, "F32")
			perplexity := func(args ...string) []byte {
				out, log := peers.Run(b, peers.CurrentLlama(b, "llama-perplexity"), append(args, "-f", filepath.Join(texts, text),
					"--chunks", fmt.Sprint(chunks), "-t", fmt.Sprint(runtime.GOMAXPROCS(0)), "--kl-divergence-base", filepath.Join(dir, "logits"))...)
				return append(out, log...)
			}
			for b.Loop() {
				perplexity("-m", widened)
				_, report, _ := strings.Cut(string(perplexity("-m", quantized, "--kl-divergence")), "Mean    KLD:")
				var peer float64
				must(fmt.Sscan(report, &peer))(b)

				device, reference := cpu.New(), load(b, widened)
				sample := must(calibrate.ReadSample(reference, fixture.Folder(b, texts), text))(b)
				sequences, scored := sample.Evaluation(chunks*calibrate.DefaultContext, calibrate.DefaultContext)
				ours, err := calibrate.Run{Device: device, Model: reference, Sequences: sequences}.Compare(b.Context(), load(b, quantized), scored)
				fixture.Must(b, errors.Join(err, device.Close()))
				b.ReportMetric(ours.KL.Mean, "ingot-KL")
				b.ReportMetric(ours.KL.Error, "ingot-KL-error")
				b.ReportMetric(peer, "llama.cpp-KL")
			}
		})
	}
}
