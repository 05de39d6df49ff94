//go:build peers

package calibrate

import (
	"bufio"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// A bench is a folder of files that llama.cpp's tools and ours both work on.
type bench struct {
	testing.TB
	dir  string
	tool func(testing.TB, string) string
}

func (b bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b bench) save(name string, model *tensor.Model) string {
	b.Helper()
	file, err := os.Create(b.path(name))
	fixture.Must(b, err)
	buffered := bufio.NewWriter(file)
	fixture.Must(b, gguf.Write(buffered, model))
	fixture.Must(b, buffered.Flush())
	fixture.Must(b, file.Close())
	return file.Name()
}

// heldOutText saves the text to measure on, and returns its name.
func (b bench) heldOutText() string {
	b.Helper()
	fixture.Must(b, os.WriteFile(b.path("held.txt"), peers.HeldOutText(b), 0o666))
	return "held.txt"
}

// llama runs one of llama.cpp's tools on chunks of text, and returns all that it prints.
func (b bench) llama(tool, model, text string, context, chunks int, args ...string) string {
	b.Helper()
	size := strconv.Itoa(context)
	common := []string{"-m", model, "-f", b.path(text), "--no-escape", "-c", size, "-b", size, "--chunks", strconv.Itoa(chunks), "-t", strconv.Itoa(runtime.NumCPU())}
	stdout, stderr := peers.Run(b, b.tool(b, tool), append(common, args...)...)
	return string(stdout) + string(stderr)
}

func (b bench) figure(log, label string) Estimate {
	b.Helper()
	match := regexp.MustCompile(label + ` *: *([\d.]+) ± +([\d.]+)`).FindStringSubmatch(log)
	if match == nil {
		b.Fatalf("no %s in %s", label, log)
	}
	mean, _ := strconv.ParseFloat(match[1], 64)
	spread, _ := strconv.ParseFloat(match[2], 64)
	return Estimate{mean, spread}
}

// tinyBench has tiny-moe in F32, where llama.cpp rounds no activations.
func tinyBench(t *testing.T, context, chunks int) (b bench, run Run, scored []Stretch) {
	t.Helper()
	b = bench{t, t.TempDir(), peers.Llama}
	run = Run{Device: enginetest.Open(t, "cpu"), Model: enginetest.Quantize(t, enginetest.Model(t, "tiny-moe"), "f32")}
	sample, err := ReadSample(run.Model, fixture.Folder(t, b.dir), b.heldOutText())
	fixture.Must(t, err)
	run.Sequences, scored = sample.Evaluation(context*chunks, context)
	return b, run, scored
}

func TestCompareAgreesWithLlamaPerplexity(t *testing.T) {
	const context, chunks = 128, 4
	b, run, scored := tinyBench(t, context, chunks)
	other := enginetest.Quantize(t, enginetest.Quantize(t, run.Model, "q3_k_s"), "f32")
	ours, err := run.Compare(t.Context(), other, scored)
	fixture.Must(t, err)

	base := []string{"--kl-divergence-base", b.path("logits")}
	b.llama("llama-perplexity", b.save("reference.gguf", run.Model), "held.txt", context, chunks, base...)
	log := b.llama("llama-perplexity", b.save("other.gguf", other), "held.txt", context, chunks, append(base, "--kl-divergence")...)
	for label, got := range map[string]Estimate{
		`Mean +KLD`: ours.KL, `Mean PPL\(Q\)`: ours.Perplexity, `Same top p`: {100 * ours.Top1.Mean, 100 * ours.Top1.Error},
	} {
		if want := b.figure(log, label); math.Abs(got.Mean/want.Mean-1) > 0.01 || math.Abs(got.Error/want.Error-1) > 0.03 {
			t.Errorf("%s is %v, and llama-perplexity has %v", label, got, want)
		}
	}
}

func TestImatrixAgreesWithLlamaImatrix(t *testing.T) {
	// Q8_0 routes a few tokens to other experts, so each expert needs some hundreds.
	const context, chunks = 128, 16
	b, run, _ := tinyBench(t, context, chunks)
	ours, err := run.Imatrix(t.Context())
	fixture.Must(t, err)
	b.llama("llama-imatrix", b.save("model.gguf", run.Model), "held.txt", context, chunks, "-o", b.path("imatrix.gguf"), "--no-ppl")
	file, err := fixture.Folder(t, b.dir).Open("imatrix.gguf")
	fixture.Must(t, err)
	theirs, err := quantize.ReadImatrix(file)
	fixture.Must(t, err)
	for name, want := range theirs.Entries {
		got := ours.Entries[name]
		if distance := max(enginetest.Distance(got.Sums, want.Sums), enginetest.Distance(got.Counts, want.Counts)); distance > 0.02 {
			t.Errorf("%s is off by %g", name, distance)
		}
	}
}
