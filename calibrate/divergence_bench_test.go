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
	"github.com/ingot-build/ingot/tokenizer"
)

// A contest measures files of one real model with llama-perplexity.
type contest struct {
	bench
	model  *tensor.Model
	chunks int
}

func newContest(b *testing.B, size string, chunks int) contest {
	b.Helper()
	model := enginetest.Convert(b, fixture.Folder(b, peers.Model(b, "SmolLM2-"+size+"-Instruct")))
	c := contest{bench{b, b.TempDir(), peers.CurrentLlama}, model, chunks}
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

// ownRun calibrates on the default text.
func (c contest) ownRun(tokens int) Run {
	c.Helper()
	answers, err := Generate(c.Context(), c.model, Generation{Tokens: tokens, Engine: engine.Options{Device: "cpu"}})
	fixture.Must(c, err)
	sample, err := SampleOf(c.model, answers)
	fixture.Must(c, err)
	return Run{Device: enginetest.Open(c, "cpu"), Model: c.model, Sequences: sample.Calibration(tokens, DefaultContext)}
}

// theirImatrix has llama-imatrix run the same text, and returns its file.
func (c contest) theirImatrix(run Run) string {
	c.Helper()
	t, err := tokenizer.New(c.model.Metadata)
	fixture.Must(c, err)
	fixture.Must(c, os.WriteFile(c.path("calibration.txt"), []byte(t.Decode(slices.Concat(run.Sequences...))), 0o666))
	c.llama("llama-imatrix", c.path("bf16.gguf"), "calibration.txt", DefaultContext, -1, "-o", c.path("imatrix.gguf"), "--no-ppl", "--parse-special")
	return c.path("imatrix.gguf")
}

// BenchmarkPlainNVFP4 compares NVFP4 without error feedback. It takes a few minutes.
func BenchmarkPlainNVFP4(b *testing.B) {
	c := newContest(b, "360M", 8)
	c.theirNVFP4("q5_1")
	c.ours("NVFP4", planOf(b, c.model, quantize.Options{Type: "nvfp4"}))
	imatrix, err := c.ownRun(ImatrixTokens).Imatrix(b.Context())
	fixture.Must(b, err)
	c.ours("NVFP4, imatrix", planOf(b, c.model, quantize.Options{Type: "nvfp4", Imatrix: imatrix}))
}

// BenchmarkCalibration makes the table of docs/calibration.md. The larger model takes
// some 45 minutes on two cores.
func BenchmarkCalibration(b *testing.B) {
	for size, chunks := range map[string]int{"135M": 16, "1.7B": 8} {
		b.Run(size, func(b *testing.B) {
			c := newContest(b, size, chunks)
			c.calibrated(c.ownRun(FeedbackTokens))
		})
	}
}

// An entrant is one of our files.
type entrant struct {
	name string
	opts quantize.Options
}

func (c contest) calibrated(run Run) {
	weighted := c.theirImatrix(run)
	smoothed, err := run.Smoothed(c.Context())
	fixture.Must(c, err)
	var plain, smooth []entrant
	// Both budgets probe the same matrices in the same types.
	var sensitivities map[string]quantize.Sensitivity
	for _, mix := range []string{"IQ4_XS", "Q4_K_M"} {
		size := c.theirs(mix+", imatrix", mix, "--imatrix", weighted)
		budget, err := quantize.NewBudget(smoothed.Model, quantize.Options{}, quantize.Target{FileBytes: size})
		if fixture.Must(c, err); sensitivities == nil {
			sensitivities, err = smoothed.Sensitivities(c.Context(), budget, newStore(c))
			fixture.Must(c, err)
		}
		chosen, err := budget.Choose(c.Context(), sensitivities)
		fixture.Must(c, err)
		c.Logf("types for the size of %s:\n%s", mix, quantize.FormatRules(chosen))
		opts := quantize.Options{Type: mix, Calibrated: true}
		plain, smooth = append(plain, entrant{mix, opts}), append(smooth, entrant{mix + ", smoothed", opts}, entrant{"size of " + mix + ", smoothed", chosen})
	}
	c.rounded(smoothed, smooth)
	c.rounded(run, append(plain, entrant{"NVFP4", quantize.Options{Type: "nvfp4", Embeddings: "q8_0"}}))
	c.theirs("IQ4_NL, imatrix", "IQ4_NL", "--imatrix", weighted, "--token-embedding-type", "q8_0")
	c.theirNVFP4("q8_0")
}

// rounded measures files that share one pass of the model.
func (c contest) rounded(run Run, entrants []entrant) {
	var plans []*quantize.Plan
	var targets []Target
	for i, e := range entrants {
		plans = append(plans, planOf(c, run.Model, e.opts))
		targets = append(targets, plans[i].Feedback(newStore(c)))
	}
	fixture.Must(c, run.Round(c.Context(), targets...))
	for i, plan := range plans {
		c.ours(entrants[i].name, plan)
	}
}
