package engine_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// An outcome is everything about a request that must not depend on how it ran.
type outcome struct {
	Tokens []int32
	Logits [][]float32
	Mass   []float32
}

func outcomes(t *testing.T, e *engine.Engine, job engine.Job) []outcome {
	t.Helper()
	all := make([]outcome, len(job.Requests))
	job.Logits = func(request int, logits []float32) { all[request].Logits = append(all[request].Logits, logits) }
	job.Done = func(r engine.Result) error {
		all[r.Request].Tokens, all[r.Request].Mass = r.Tokens, slices.Concat(r.Mass...)
		return nil
	}
	fixture.Must(t, e.Generate(t.Context(), job))
	return all
}

func sameOutcome(a, b outcome) bool {
	return slices.Equal(a.Tokens, b.Tokens) && slices.Equal(a.Mass, b.Mass) && slices.EqualFunc(a.Logits, b.Logits, slices.Equal)
}

// mixedRequests have many lengths, some across a page, and half of them sample.
func mixedRequests(random *rand.Rand, expected []enginetest.Greedy) (requests []engine.Request) {
	for i, g := range expected[:6] {
		whole := slices.Concat(g.Prompt, g.Tokens)
		request := engine.Request{Prompt: whole[:1+random.IntN(len(whole))], MaxTokens: 1 + random.IntN(20), Seed: uint64(i)}
		if i%2 == 1 {
			request.Sampling = engine.Sampling{Temperature: 0.8, TopK: 20, TopP: 0.95}
		}
		requests = append(requests, request)
	}
	return requests
}

func TestLogitsDoNotDependOnHowTheyRun(t *testing.T) {
	for name, mix := range map[string]string{"tiny-base": "nvfp4", "tiny-moe": "q4_k_m"} {
		model := enginetest.Quantize(t, enginetest.Model(t, name), mix)
		enginetest.EachDevice(t, func(t *testing.T, device string) {
			e, random := enginetest.Load(t, model, device), rand.New(rand.NewPCG(1, 2))
			requests := mixedRequests(random, enginetest.Expected(t, name))
			stop := []int32{13}
			want := outcomes(t, e, engine.Job{Requests: requests, Stop: stop})
			for k := range 9 {
				options := engine.HeadOptions{Hidden: []engine.Convention{engine.AfterNorm, engine.BeforeNorm}[k%2]}
				for id := range int32(k % 3 * 300) {
					options.Ranks = append(options.Ranks, 700-id)
				}
				head, err := e.LoadHead(options)
				fixture.Must(t, err)
				job := engine.Job{Requests: requests, Stop: stop, Head: head, K: k, Sequences: 1 + random.IntN(6), PromptRows: 1 + random.IntN(90)}
				if got := outcomes(t, e, job); !slices.EqualFunc(got, want, sameOutcome) {
					t.Errorf("%s: K = %d with %d sequences and %d prompt rows differs from one plain batch", name, k, job.Sequences, job.PromptRows)
				}
				head.Free()
			}
		})
	}
}

func TestDraftsDoNotDependOnBatching(t *testing.T) {
	e := enginetest.Load(t, enginetest.Model(t, "tiny-base"), "cpu")
	head, err := e.LoadHead(engine.HeadOptions{})
	fixture.Must(t, err)
	acceptance := func(sequences, promptRows int) (sum engine.Acceptance) {
		job := engine.Job{Requests: enginetest.Requests(enginetest.Expected(t, "tiny-base")[:4], 32), Head: head, K: 3, Sequences: sequences, PromptRows: promptRows}
		for _, result := range complete(t, e, job) {
			sum.Add(result.Acceptance)
		}
		return sum
	}
	batched := acceptance(0, 0)
	if diff := cmp.Diff(batched, acceptance(1, 7)); diff != "" {
		t.Error(diff)
	}
	if batched.Tokens != 4*31 || batched.Rate() < 0.4 || batched.TokensPerStep() < 2 {
		t.Errorf("counts are %+v, want 124 tokens and at least 40%% accepted", batched)
	}
}

func TestMassIsTheSumOfProbabilities(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		e := enginetest.Load(t, model, device)
		job := engine.Job{Requests: enginetest.Requests(enginetest.Expected(t, "tiny-base")[:3], 5), MassTemperatures: []float32{1.5}}
		batched := outcomes(t, e, job)
		for _, o := range batched {
			want := make([]float32, e.Vocabulary)
			for _, logits := range o.Logits {
				var sum float64
				for _, logit := range logits {
					sum += math.Exp(float64(logit) / 1.5)
				}
				for id, logit := range logits {
					want[id] += float32(math.Exp(float64(logit)/1.5) / sum)
				}
			}
			if distance := enginetest.Distance(o.Mass, want); !(distance < 1e-4) {
				t.Errorf("mass is %v from the sum of softmaxes", distance)
			}
		}
		if job.Sequences = 1; !slices.EqualFunc(outcomes(t, e, job), batched, sameOutcome) {
			t.Error("mass changes when a seat is used again")
		}
	})
}

func TestSamplingFollowsTheDistribution(t *testing.T) {
	e, g := enginetest.Load(t, enginetest.Model(t, "tiny-base"), "cpu"), enginetest.Expected(t, "tiny-base")[0]
	const draws = 1000
	job := engine.Job{MassTemperatures: []float32{1}}
	for seed := range uint64(draws) {
		job.Requests = append(job.Requests, engine.Request{Prompt: g.Tokens[:1], MaxTokens: 1, Sampling: engine.Sampling{Temperature: 1}, Seed: seed})
	}
	all, counts := outcomes(t, e, job), map[int32]float64{}
	for _, o := range all {
		counts[o.Tokens[0]]++
	}
	for id, p := range all[0].Mass {
		want := draws * float64(p)
		if got := counts[int32(id)]; math.Abs(got-want) > 4*math.Sqrt(want)+3 {
			t.Errorf("token %d was drawn %v times, want about %.0f", id, got, want)
		}
	}
}

// counting counts the steps that a device ran.
type counting struct {
	backend.Backend
	steps int
	// Two devices meet on their first step, or one could do all before the other wakes.
	meet chan struct{}
}

func (c *counting) SetBatch(spans []backend.Span) {
	if c.steps++; c.steps == 1 {
		select {
		case c.meet <- struct{}{}:
		case <-c.meet:
		case <-time.After(time.Minute):
		}
	}
	c.Backend.SetBatch(spans)
}

func TestDevicesShareTheRequests(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	meet := make(chan struct{})
	first, second := &counting{Backend: cpu.New(), meet: meet}, &counting{Backend: cpu.New(), meet: meet}
	both, err := engine.LoadOn(t.Context(), []backend.Backend{first, second}, model, engine.Options{})
	fixture.Must(t, err)
	defer func() { fixture.Must(t, both.Close()) }()
	job := engine.Job{Requests: enginetest.Requests(enginetest.Expected(t, "tiny-base"), 16)}
	if !slices.EqualFunc(outcomes(t, both, job), outcomes(t, enginetest.Load(t, model, "cpu"), job), sameOutcome) {
		t.Error("two devices differ from one")
	}
	if first.steps == 0 || second.steps == 0 {
		t.Errorf("the devices ran %d and %d steps", first.steps, second.steps)
	}
}

func TestMoreEndsAJobEarly(t *testing.T) {
	e := enginetest.Load(t, enginetest.Model(t, "tiny-base"), "cpu")
	job := engine.Job{Requests: enginetest.Requests(enginetest.Expected(t, "tiny-base")[:4], 2), More: func(next int) bool { return next < 3 }}
	var lengths []int
	for _, result := range complete(t, e, job) {
		lengths = append(lengths, len(result.Tokens))
	}
	if diff := cmp.Diff([]int{2, 2, 2, 0}, lengths); diff != "" {
		t.Error(diff)
	}
}

func TestOutputEndsWithTheContext(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	model.Metadata.Set(model.Key("context_length"), uint32(8))
	e := enginetest.Load(t, model, "cpu")
	head, err := e.LoadHead(engine.HeadOptions{})
	fixture.Must(t, err)
	job := engine.Job{Requests: []engine.Request{{Prompt: []int32{1, 2, 3}, MaxTokens: math.MaxInt}}, Head: head, K: 8}
	if got := complete(t, e, job)[0]; len(got.Tokens) != 5 || got.Stopped {
		t.Errorf("got %+v, want 5 tokens and no stop", got)
	}
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	e := enginetest.Load(t, enginetest.Model(t, "tiny-base"), "cpu")
	for want, request := range map[string]engine.Request{
		"has 4096 tokens, and the model's context of 4096": {Prompt: make([]int32, 4096), MaxTokens: 1},
		"no tokens":                {MaxTokens: 1},
		"token 2048 is outside":    {Prompt: []int32{2048}, MaxTokens: 1},
		"ask for at least 1":       {Prompt: []int32{1}},
		"temperature is -1":        {Prompt: []int32{1}, MaxTokens: 1, Sampling: engine.Sampling{Temperature: -1}},
		"top-p is 2: use a number": {Prompt: []int32{1}, MaxTokens: 1, Sampling: engine.Sampling{TopP: 2}},
	} {
		request.Name = "prompts.jsonl:7"
		fixture.WantError(t, e.Generate(t.Context(), engine.Job{Requests: []engine.Request{request}}), "prompts.jsonl:7", want)
	}
}

func TestCancellingEndsAJob(t *testing.T) {
	e := enginetest.Load(t, enginetest.Model(t, "tiny-base"), "cpu")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job := engine.Job{Requests: []engine.Request{{Prompt: []int32{1}, MaxTokens: 100}}, Token: func(int, int32) { cancel() }}
	if err := e.Generate(ctx, job); !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v, want cancellation", err)
	}
}

func TestNaNWeightsAreAnError(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	i := slices.IndexFunc(model.Tensors, func(t tensor.Tensor) bool { return t.Name == "blk.1.attn_norm.weight" })
	norm := model.Tensors[i]
	model.Tensors[i] = tensor.InMemory(norm.Name, norm.Type, norm.Shape, slices.Repeat([]byte{0xff}, int(norm.Bytes())))
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		err := enginetest.Load(t, model, device).Generate(t.Context(), engine.Job{Requests: []engine.Request{{Prompt: []int32{1}, MaxTokens: 1}}})
		if !errors.Is(err, engine.ErrNotFinite) {
			t.Errorf("error is %v, want ErrNotFinite", err)
		}
	})
}
