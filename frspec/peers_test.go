//go:build peers

package frspec_test

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func save(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	fixture.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestLlamaDraftsFromAFullDraft(t *testing.T) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		folder := fixture.Folder(t, fixture.Checkpoint(t, name))
		original := enginetest.Convert(t, folder)
		draft := save(t, "draft.gguf", written(t, draftOf(t, served(t, original, "q5_k"), frspec.DraftOptions{Layout: frspec.Full, Original: original})))
		// A trunk without a head shows that the drafts come from the file.
		checkpoint, err := convert.Open(folder)
		fixture.Must(t, err)
		headless, err := checkpoint.Convert(convert.Options{NoMTP: true})
		fixture.Must(t, err)
		trunk := save(t, "trunk.gguf", written(t, served(t, headless.Model, "q5_k")))
		peers.BothLlamas(t, name, "llama-server", func(t *testing.T, tool string) {
			server := peers.Serve(t, tool, append([]string{"-m", trunk, "-md", draft}, peers.Drafting...)...)
			timings := server.Complete(t, "<|im_start|>user\nReturn the mean of an array.<|im_end|>\n<|im_start|>assistant\n", 64).Timings
			if t.Logf("%+v", timings); timings.Accepted <= timings.Drafted/5 {
				t.Error("too few drafts were accepted")
			}
		})
	}
}

func TestTorchLoadsTheTokenMap(t *testing.T) {
	var data bytes.Buffer
	fixture.Must(t, frspec.Ranks{248319, 0, 7}.WriteTorch(&data))
	const asSGLang = "import sys, torch; print(torch.tensor(torch.load(sys.argv[1], weights_only=True), dtype=torch.int64).tolist())"
	if got, _ := peers.Run(t, peers.Python(t), "-c", asSGLang, save(t, "ranks.pt", data.String())); strings.TrimSpace(string(got)) != "[248319, 0, 7]" {
		t.Errorf("torch read %s", got)
	}
}

var corporaDir = flag.String("corpora", "", "keep BenchmarkMisses' corpora in this folder, and go on from them")

// unseenAnswers answers model-written prompts on topics that the built-in pack
// does not have, and marks them held out.
func unseenAnswers(b *testing.B, stem string, generator corpus.Generator) (records []corpus.Record) {
	for _, name := range []string{"first.jsonl", "second.jsonl"} {
		prompts, err := corpus.ReadPrompts(fixture.Folder(b, "testdata/unseen"), name)
		fixture.Must(b, err)
		job := corpus.Job{Prompts: prompts, Tokens: math.MaxInt32, Limit: len(prompts)}
		for _, record := range extend(b, stem+"-"+name, &corpus.Corpus{}, generator, job).Records {
			record.HeldOut = true
			records = append(records, record)
		}
	}
	return records
}

func mustLoad(b *testing.B, model *tensor.Model) (*engine.Engine, corpus.Generator) {
	e := enginetest.Load(b, model, "auto")
	generator, err := corpus.Local(e, model)
	fixture.Must(b, err)
	return e, generator
}

// extend goes on from the corpus at path, or else from a copy of start.
func extend(b *testing.B, path string, start *corpus.Corpus, generator corpus.Generator, job corpus.Job) *corpus.Corpus {
	c, err := corpus.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		c = &corpus.Corpus{}
		err = c.Merge(start)
	}
	fixture.Must(b, err)
	if job.Limit > 0 {
		if job.Limit -= len(c.Records); job.Limit == 0 {
			return c
		}
	}
	job.Checkpoint = func(c *corpus.Corpus) error { return c.Save(path) }
	fixture.Must(b, c.Extend(b.Context(), generator, job))
	return c
}

// BenchmarkMisses reports the percentage of greedy tokens, on unseen prompts, that
// lie outside the top 8,192 of a real model's NVFP4 trunk.
func BenchmarkMisses(b *testing.B) {
	const top = 8192
	for _, size := range []string{"360M", "135M"} {
		b.Run(size, func(b *testing.B) {
			plan, err := quantize.New(enginetest.Convert(b, fixture.Folder(b, peers.Model(b, "SmolLM2-"+size+"-Instruct"))), quantize.Options{Type: "nvfp4", Embeddings: "q8_0"})
			fixture.Must(b, err)
			_, generator := mustLoad(b, plan.Model)
			stem := filepath.Join(cmp.Or(*corporaDir, b.TempDir()), size)
			unseen := unseenAnswers(b, stem, generator)
			c := &corpus.Corpus{}
			for _, times := range []int{1, 2, 4} {
				job := corpus.Job{Tokens: times * frspec.TokensPerRank * top, Mass: true}
				c = extend(b, fmt.Sprintf("%s-%dx.jsonl", stem, times), c, generator, job)
				both := *c
				both.Records = slices.Concat(c.Records, unseen)
				_, receipt, err := frspec.Mine(b.Context(), &both, plan.Model, frspec.Mass, top)
				fixture.Must(b, err)
				b.Log(strings.Join(receipt.Notes(), "\n"))
				b.ReportMetric(100*(1-receipt.Evidence.Covered), fmt.Sprintf("mass-%dx", times))
				b.ReportMetric(100*(1-receipt.Evidence.ByCounts), fmt.Sprintf("counts-%dx", times))
				b.ReportMetric(100*(1-receipt.Evidence.ByID), "lowest-ids")
			}
		})
	}
}

// BenchmarkRounding reports the acceptance at K = 3, in percent, of a masked draft
// that is quantized from the original weights, and from the served ones.
func BenchmarkRounding(b *testing.B) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		b.Run(name, func(b *testing.B) {
			original := enginetest.Model(b, name)
			trunk := served(b, original, "q5_k")
			e, generator := mustLoad(b, trunk)
			c, err := corpus.Generate(b.Context(), generator, corpus.Job{Settings: corpus.Settings{MaxTokens: 48, Sampling: engine.Sampling{Temperature: 1}}, Tokens: 30000, Mass: true})
			fixture.Must(b, err)
			ranks, _, err := frspec.Mine(b.Context(), c, trunk, frspec.Mass, 1024)
			fixture.Must(b, err)
			job := engine.Job{K: 3}
			// Short greedy runs from sampled text vary more than long ones, which loop.
			for _, record := range c.Records {
				job.Requests = append(job.Requests, engine.Request{Prompt: record.IDs()[:len(record.Prompt)+len(record.Output)/2], MaxTokens: 24})
			}
			for unit, source := range map[string]*tensor.Model{"once": original, "twice": nil} {
				draft := draftOf(b, trunk, frspec.DraftOptions{Layout: frspec.Masked, Ranks: ranks, MapType: tensor.I32, Original: source})
				job.Head, err = e.LoadHead(engine.HeadOptions{Draft: draft})
				fixture.Must(b, err)
				results, err := e.Complete(b.Context(), job)
				fixture.Must(b, err)
				job.Head.Free()
				var all engine.Acceptance
				for _, result := range results {
					all.Add(result.Acceptance)
				}
				b.ReportMetric(100*all.Rate(), unit)
			}
		})
	}
}
