//go:build peers

package calibrate

import (
	"os"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// A contest measures files of one real model with llama-perplexity.
type contest struct {
	bench
	model  *tensor.Model
	chunks int
}

func smolLM(b *testing.B, size string) *tensor.Model {
	b.Helper()
	return enginetest.Convert(b, fixture.Folder(b, peers.Model(b, "SmolLM2-"+size+"-Instruct")))
}

func newContest(b *testing.B, size string, chunks int) contest {
	b.Helper()
	c := contest{bench{b, b.TempDir(), peers.CurrentLlama}, smolLM(b, size), chunks}
	c.llama("llama-perplexity", c.save("bf16.gguf", c.model), c.heldOutText(), DefaultContext, chunks, "--kl-divergence-base", c.path("logits"))
	return c
}

// measure reports the divergence of the file that was last made, and returns its size.
func (c contest) measure(name string) int64 {
	c.Helper()
	log := c.llama("llama-perplexity", c.path("file.gguf"), "held.txt", DefaultContext, c.chunks, "--kl-divergence-base", c.path("logits"), "--kl-divergence")
	info, err := os.Stat(c.path("file.gguf"))
	fixture.Must(c, err)
	kl := c.figure(log, `Mean +KLD`)
	c.Logf("%s: %.1f MB, KL %.4f ± %.4f", name, float64(info.Size())/1e6, kl.Mean, kl.Error)
	return info.Size()
}

func (c contest) theirs(name, mix string, args ...string) int64 {
	c.Helper()
	peers.Run(c, c.tool(c, "llama-quantize"), slices.Concat(args, []string{c.path("bf16.gguf"), c.path("file.gguf"), mix})...)
	return c.measure("llama.cpp " + name)
}

func (c contest) theirNVFP4(embeddings string) {
	c.Helper()
	c.theirs("NVFP4", "Q8_0", "--tensor-type", `blk\..*=nvfp4`, "--token-embedding-type", embeddings)
}

func (c contest) ours(name string, plan *quantize.Plan) {
	c.Helper()
	c.save("file.gguf", plan.Model)
	c.measure("ingot " + name)
}

// runOn has writer generate some tokens, and cuts the calibration text from its chats.
func (c contest) runOn(writer *tensor.Model, generated, tokens int) Run {
	c.Helper()
	answers, err := Generate(c.Context(), writer, Generation{Tokens: generated, Engine: engine.Options{Device: "cpu"}})
	fixture.Must(c, err)
	sample, err := SampleOf(c.model, answers)
	fixture.Must(c, err)
	return Run{Device: enginetest.Open(c, "cpu"), Model: c.model, Sequences: sample.Calibration(tokens, DefaultContext)}
}

// BenchmarkPlainNVFP4 compares NVFP4 without error feedback. It takes a few minutes.
func BenchmarkPlainNVFP4(b *testing.B) {
	c := newContest(b, "360M", 8)
	c.theirNVFP4("q5_1")
	c.ours("NVFP4", planOf(b, c.model, quantize.Options{Type: "nvfp4"}))
	imatrix, err := c.runOn(c.model, ImatrixTokens, ImatrixTokens).Imatrix(b.Context())
	fixture.Must(b, err)
	c.ours("NVFP4, imatrix", planOf(b, c.model, quantize.Options{Type: "nvfp4", Imatrix: imatrix}))
}

// BenchmarkCalibration makes the table of docs/calibration.md. The larger model takes
// most of an hour of one core.
func BenchmarkCalibration(b *testing.B) {
	for size, chunks := range map[string]int{"135M": 16, "1.7B": 8} {
		b.Run(size, func(b *testing.B) {
			c := newContest(b, size, chunks)
			c.calibrated(c.runOn(smolLM(b, "135M"), 30000, FeedbackTokens))
		})
	}
}

func (c contest) calibrated(run Run) {
	imatrix, err := run.Imatrix(c.Context())
	fixture.Must(c, err)
	// llama-imatrix would have no entry for the output head.
	delete(imatrix.Entries, embeddingName)
	weighted := c.save("imatrix.gguf", imatrix.Model())
	c.theirNVFP4("q8_0")
	c.theirs("IQ4_NL, imatrix", "IQ4_NL", "--imatrix", weighted, "--token-embedding-type", "q8_0")

	names, options := []string{"NVFP4"}, []quantize.Options{{Type: "nvfp4", Embeddings: "q8_0"}}
	for _, mix := range []string{"IQ4_XS", "Q4_K_M"} {
		size := c.theirs(mix+", imatrix", mix, "--imatrix", weighted)
		budget, err := quantize.NewBudget(c.model, quantize.Options{}, quantize.Target{FileBytes: size})
		fixture.Must(c, err)
		chosen, err := run.ChooseTypes(c.Context(), budget, newStore(c))
		fixture.Must(c, err)
		names, options = append(names, mix, "size of "+mix), append(options, quantize.Options{Type: mix, Calibrated: true}, chosen)
	}
	var plans []*quantize.Plan
	var targets []Target
	for i, opts := range options {
		plans = append(plans, planOf(c, c.model, opts))
		targets = append(targets, plans[i].Feedback(newStore(c)))
	}
	fixture.Must(c, run.Round(c.Context(), targets...))
	for i, plan := range plans {
		c.ours(names[i]+", calibrated", plan)
	}
}
