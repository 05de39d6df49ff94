//go:build peers

package train

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

// BenchmarkSteps trains a head of the 9B geometry on the GPU, beside PyTorch. Both
// take steps of 12 sequences, each 64 prompt tokens and 256 generated ones, with
// random weights and hidden states.
func BenchmarkSteps(b *testing.B) {
	if count, _ := cuda.Count(); count == 0 {
		b.Skip("there is no GPU")
	}
	job := randomJob(b)
	for _, vocabulary := range []int{32768, 248320} {
		b.Run(fmt.Sprint("vocabulary ", vocabulary), func(b *testing.B) {
			job.Vocabulary = vocabulary
			for b.Loop() {
				timeSteps(b, job)
			}
			out, _ := peers.Run(b, peers.Python(b), "testdata/rollout.py", "speed", filepath.Join(job.Dir, "config.json"), fmt.Sprint(vocabulary), string(Distill))
			theirs, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
			fixture.Must(b, err)
			b.ReportMetric(theirs, "pytorch-tokens/s")
		})
	}
}

func timeSteps(b *testing.B, job Job) {
	const warmUp = 3
	var (
		start  time.Time
		tokens int
	)
	job.Progress = func(p Progress) {
		if tokens += p.Tokens; p.Done == warmUp {
			start, tokens = time.Now(), 0
		}
	}
	device := enginetest.Open(b, "cuda")
	free := device.FreeBytes()
	t, err := newTrainer(device, job)
	fixture.Must(b, err)
	fixture.Must(b, t.load(b.Context()))
	fixture.Must(b, t.train(b.Context()))
	fixture.Must(b, device.Err())
	b.ReportMetric(float64(tokens)/time.Since(start).Seconds(), "tokens/s")
	b.ReportMetric(float64(free-device.FreeBytes())/1e9, "GB")
	fixture.Must(b, t.close())
}

// randomJob has its hidden states and the config.json ready in its folder.
func randomJob(b *testing.B) Job {
	const prompt, output, sequences = 64, 256, 12 * 20
	folder := synth.Must(b, "9b")
	model, random := enginetest.Convert(b, folder), rand.New(rand.NewPCG(1, 2))
	words := rand.NewZipf(random, 1.1, 3, 248319)
	job := Job{Head: model, Trunk: model, Dir: b.TempDir(), Options: Options{Epochs: 1}}
	for i := range sequences + 1 {
		tokens := make([]int32, prompt+output)
		for i := range tokens {
			tokens[i] = int32(words.Uint64())
		}
		job.Answers = append(job.Answers, corpus.Record{Prompt: tokens[:prompt], Output: tokens[prompt:], HeldOut: i == sequences})
	}
	embedding, _ := model.Tensor("token_embd.weight")
	states, err := embedding.Slice(0, (sequences+1)*(prompt+output)).ReadAll()
	fixture.Must(b, err)
	fixture.Must(b, os.WriteFile(filepath.Join(job.Dir, statesName), states, 0o600))
	config, err := tensor.ReadFile(folder, "config.json")
	fixture.Must(b, err)
	fixture.Must(b, os.WriteFile(filepath.Join(job.Dir, "config.json"), config, 0o600))

	return job
}
