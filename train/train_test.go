package train

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// memorizing holds out a copy of what it trains on, which a few steps must learn.
func memorizing(t *testing.T, name string) Job {
	t.Helper()
	model, all := enginetest.Model(t, name), examples(t, name, 5, 40)[:4]
	for _, example := range all {
		example.HeldOut = true
		all = append(all, example)
	}
	return Job{Options: Options{Epochs: 3, BatchTokens: 160, Vocabulary: 512}, Head: model, Trunk: model, Answers: all, Dir: t.TempDir()}
}

func contents(t *testing.T, model *tensor.Model) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, weight := range model.Tensors {
		data, err := weight.ReadAll()
		fixture.Must(t, err)
		all[weight.Name] = string(data)
	}
	return all
}

func TestOnlyTheHeadChangesAndAResumedRunEndsTheSame(t *testing.T) {
	enginetest.EachDevice(t, func(t *testing.T, name string) {
		job, device := memorizing(t, "tiny-moe"), enginetest.Open(t, name)
		head, report, err := Run(t.Context(), device, job)
		fixture.Must(t, err)
		if report.After.Acceptance <= report.Before.Acceptance || len(report.After.Top1) != 3 {
			t.Errorf("scores went from %+v to %+v", report.Before, report.After)
		}
		trained := contents(t, head)
		for name, before := range contents(t, job.Head) {
			if block, _ := tensor.BlockOf(name); (block == 4) == (trained[name] == before) {
				t.Errorf("%s: changed is %v", name, trained[name] != before)
			}
		}

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		steps := 0
		job.Dir, job.Progress = t.TempDir(), func(p Progress) {
			if p.Phase == Training {
				if steps++; steps == 2 {
					cancel()
				}
			}
		}
		if _, _, err := Run(ctx, device, job); !errors.Is(err, context.Canceled) {
			t.Fatalf("error is %v, want cancellation", err)
		}
		resumed, resumedReport, err := Run(t.Context(), device, job)
		fixture.Must(t, err)
		if diff := cmp.Diff(report, resumedReport); diff != "" || steps != len(report.Losses) {
			t.Errorf("the two parts took %d steps of %d: %s", steps, len(report.Losses), diff)
		}
		if !cmp.Equal(trained, contents(t, resumed)) {
			t.Error("the resumed run ended in other weights")
		}
	})
}

func TestAWorseHeadIsAnError(t *testing.T) {
	job := memorizing(t, "tiny-base")
	job.LearningRate = 0.5
	if _, _, err := Run(t.Context(), enginetest.Open(t, "cpu"), job); !errors.Is(err, ErrWorse) {
		t.Errorf("error is %v, want ErrWorse", err)
	}
}

func TestBadJobsAreRefused(t *testing.T) {
	good, device := memorizing(t, "tiny-base"), enginetest.Open(t, "cpu")
	for want, change := range map[string]func(*Job){
		"depth is 9":              func(j *Job) { j.Depth = 9 },
		`unknown loss "hinge"`:    func(j *Job) { j.Loss = "hinge" },
		"learning rate":           func(j *Job) { j.LearningRate = math.NaN() },
		"4 answers to train on":   func(j *Job) { j.Answers = j.Answers[:4] },
		engine.ErrNoHead.Error():  func(j *Job) { j.Head = enginetest.Model(t, "tiny-tuned") },
		"and the trunk has width": func(j *Job) { j.Head = enginetest.Model(t, "tiny-moe") },
	} {
		job := good
		change(&job)
		if _, _, err := Run(t.Context(), device, job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want one with %q", err, want)
		}
	}
}

func TestALongAnswerKeepsItsEnd(t *testing.T) {
	s := newSequence(corpus.Record{Prompt: make([]int32, 3000), Output: []int32{1, 2, 3, 4}})
	b := newBatch([]sequence{s}, 2, 0)
	got := [][]int32{b.passes[0].tokens[:b.anchors], b.passes[0].labels, b.passes[1].tokens, b.passes[1].labels}
	if diff := cmp.Diff([][]int32{{1, 2, 3}, {2, 3, 4}, {2, 3, 4}, {3, 4, -1}}, got); diff != "" || len(s.tokens) != window {
		t.Errorf("%d tokens: %s", len(s.tokens), diff)
	}
}

func TestEveryTokenIsScoredInTurn(t *testing.T) {
	sequences := []sequence{{tokens: []int32{7, 3, 900, 7}}}
	var all []int32
	for step := range 30 {
		tokens := newSampledVocabulary(1000, 128, sequences, 1).scored([]int32{3, 500}, step)
		if len(tokens) != 128 || !slices.Equal(tokens[:4], []int32{3, 500, 7, 900}) {
			t.Fatalf("step %d scores %v", step, tokens)
		}
		all = append(all, tokens...)
	}
	if slices.Sort(all); len(slices.Compact(all)) != 1000 || newSampledVocabulary(1000, 1000, sequences, 1).scored(nil, 0) != nil {
		t.Error("some tokens are never scored")
	}
}

func TestLearningRateSchedule(t *testing.T) {
	for step, want := range map[int]float64{1: 0.2, 5: 1, 100: 0.2} {
		if got := learningRate(1, step, 100); math.Abs(got-want) > 1e-9 {
			t.Errorf("step %d: rate %v, want %v", step, got, want)
		}
	}
}
