package corpus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tokenizer"
)

var errKilled = errors.New("killed")

// A shuffler answers from the request alone, and finishes requests in a random
// order. Its few possible answers make repeats common.
type shuffler struct {
	random *rand.Rand
	seats  int
	// lives, if set, is the number of answers after which it fails.
	lives int
}

const fakeVocabulary = 256

func (*shuffler) describe() (Identity, string, bool) {
	return Identity{Vocabulary: fakeVocabulary, Tokens: "fake"}, "fake", true
}

func (*shuffler) encode(prompt Prompt, _ Settings) ([]int32, error) {
	text, err := prompt.rawText()
	return []rune(text), err
}

func (s *shuffler) generate(_ context.Context, b *batch) error {
	var running []int
	for next := 0; ; {
		for ; next < len(b.requests) && len(running) < s.seats && b.more(next); next++ {
			running = append(running, next)
		}
		if len(running) == 0 {
			return nil
		}
		at := s.random.IntN(len(running))
		index := running[at]
		running = slices.Delete(running, at, at+1)
		request := b.requests[index]
		random := rand.New(rand.NewPCG(request.Seed, 0))
		output := slices.Repeat([]int32{random.Int32N(4)}, 1+random.IntN(request.MaxTokens))
		mass := make([]float32, fakeVocabulary)
		mass[output[0]] = float32(len(output)) / 3
		if err := b.done(index, request.Prompt, output, slices.Repeat([][]float32{mass}, len(massTemperatures))); err != nil {
			return err
		}
		if s.lives--; s.lives == 0 {
			return errKilled
		}
	}
}

func newShuffler(seed uint64, seats int) *shuffler {
	return &shuffler{random: rand.New(rand.NewPCG(seed, 1)), seats: seats}
}

func numbered(class string, n int) (prompts []Prompt) {
	for i := range n {
		prompts = append(prompts, Prompt{Class: class, Chat: tokenizer.UserChat(fmt.Sprint(class, i))})
	}
	return prompts
}

func fakeJob() Job {
	return Job{Prompts: append(numbered("a", 30), numbered("b", 10)...), Settings: Settings{MaxTokens: 6, HoldOut: true}, Tokens: 600, Mass: true}
}

func mustGenerate(t *testing.T, generator Generator, job Job) *Corpus {
	t.Helper()
	c, err := Generate(t.Context(), generator, job)
	fixture.Must(t, err)
	return c
}

func stored(t *testing.T, c *Corpus) string {
	t.Helper()
	var data bytes.Buffer
	fixture.Must(t, c.Write(&data))
	return data.String()
}

func TestCorpusIsTheFewestDistinctTurns(t *testing.T) {
	job := fakeJob()
	c := mustGenerate(t, newShuffler(1, 16), job)
	kept, heldOut := c.Split()
	if all := Tokens(kept); all < job.Tokens || Tokens(kept[:len(kept)-1]) >= job.Tokens || !c.Complete(job.Tokens) {
		t.Errorf("%d tokens for a budget of %d", all, job.Tokens)
	}
	if len(heldOut) == 0 || len(c.Runs[0].Repeats) == 0 {
		t.Fatalf("%d held out and %d repeats: the test needs both", len(heldOut), len(c.Runs[0].Repeats))
	}
	answers, sides := map[string]bool{}, map[string]bool{}
	for _, record := range c.Records {
		prompt := string(record.Prompt)
		if held, known := sides[prompt]; answers[fmt.Sprint(record.IDs())] || known && held != record.HeldOut {
			t.Errorf("turn %d repeats an answer, or its prompt is on both sides", record.Turn)
		}
		answers[fmt.Sprint(record.IDs())], sides[prompt] = true, record.HeldOut
	}
}

func TestOrderAndInterruptionsChangeNothing(t *testing.T) {
	want := stored(t, mustGenerate(t, newShuffler(0, 1), fakeJob()))
	for seed := range uint64(40) {
		generator, job, saved := newShuffler(seed, 1+int(seed)), fakeJob(), ""
		generator.random.Shuffle(len(job.Prompts), func(i, j int) { job.Prompts[i], job.Prompts[j] = job.Prompts[j], job.Prompts[i] })
		job.Checkpoint = func(c *Corpus) error { saved = stored(t, c); return nil }
		for c := (&Corpus{}); !c.Complete(job.Tokens); {
			generator.lives, job.Limit = 1+generator.random.IntN(60), generator.random.IntN(50)
			if err := c.Extend(t.Context(), generator, job); err != nil && !errors.Is(err, errKilled) {
				t.Fatal(err)
			}
			var err error
			c, err = Read(strings.NewReader(saved), "saved")
			fixture.Must(t, err)
		}
		if saved != want {
			t.Fatalf("seed %d: (-one run +interrupted)\n%s", seed, cmp.Diff(want, saved))
		}
	}
}

func TestGeneratingDoesNotWaitForTheDigest(t *testing.T) {
	job, generated := fakeJob(), make(chan struct{})
	finish := sync.OnceFunc(func() { close(generated) })
	job.Progress = func(done, total int) {
		if done == total {
			finish()
		}
	}
	job.Digest = func() (string, error) { <-generated; return "late", nil }
	if c := mustGenerate(t, newShuffler(1, 8), job); c.Model.Digest != "late" {
		t.Errorf("the corpus has digest %q", c.Model.Digest)
	}
}

func TestWeightsSetTheShares(t *testing.T) {
	for _, c := range []struct {
		weights map[string]float64
		want    int
	}{{nil, 25}, {map[string]float64{"B": 3}, 75}, {map[string]float64{"a": 0}, 100}} {
		s, err := newSchedule(fakeJob().Prompts, c.weights, true)
		fixture.Must(t, err)
		got := 0
		for i := range 100 {
			if s.turn(i).prompt.Class == "b" {
				got++
			}
		}
		if got < c.want-2 || got > c.want+2 {
			t.Errorf("weights %v give class b %d of 100 turns, want %d", c.weights, got, c.want)
		}
	}
}

func TestRefusedJobs(t *testing.T) {
	for want, change := range map[string]func(*Job, *Corpus){
		"other prompts":           func(j *Job, _ *Corpus) { j.Prompts = j.Prompts[1:] },
		`"seed":5`:                func(j *Job, _ *Corpus) { j.Seed = 5 },
		"another model":           func(_ *Job, c *Corpus) { c.Model.Digest = "other" },
		"begun on cuda":           func(_ *Job, c *Corpus) { c.Runs[0].Device = "cuda" },
		"the classes are a, b":    func(j *Job, _ *Corpus) { j.Weights = map[string]float64{"c": 1} },
		"every class has weight":  func(j *Job, _ *Corpus) { j.Weights = map[string]float64{"a": 0, "b": 0} },
		"only repeats its answer": func(j *Job, _ *Corpus) { j.Tokens = 5000 },
	} {
		job := fakeJob()
		c := mustGenerate(t, newShuffler(1, 8), job)
		change(&job, c)
		if err := c.Extend(t.Context(), newShuffler(1, 8), job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMergeAddsRecordsAndMass(t *testing.T) {
	job := fakeJob()
	a := mustGenerate(t, newShuffler(1, 8), job)
	job.Prompts = numbered("c", 40)
	b := mustGenerate(t, newShuffler(1, 8), job)
	var merged Corpus
	fixture.Must(t, errors.Join(merged.Merge(a), merged.Merge(b)))
	if len(merged.Records) != len(a.Records)+len(b.Records) || merged.Mass.Flat[1][1] != a.Mass.Flat[1][1]+b.Mass.Flat[1][1] || a.Mass.Flat[1][1] == 0 {
		t.Errorf("%d records with mass %d", len(merged.Records), merged.Mass.Flat[1][1])
	}
	if err := merged.Merge(a); err == nil {
		t.Error("a corpus was merged twice")
	}
}

func TestVersion1Opens(t *testing.T) {
	c, err := Load("testdata/version1.jsonl")
	fixture.Must(t, err)
	want := Record{Turn: 1, Class: "code", HeldOut: true, Prompt: []int32{0, 1}, Output: []int32{3}}
	if diff := cmp.Diff(want, c.Records[1]); diff != "" || c.Mass.Presence[2] != MassUnit || c.Runs[0].Settings.MaxTokens != 256 {
		t.Errorf("%+v (-want +got)\n%s", c, diff)
	}
	whole := stored(t, c)
	lines := slices.Collect(strings.Lines(whole))
	for text, want := range map[string]string{
		strings.Join(lines[:2], ""): "record 2 of 2",
		strings.Join(lines[:3], ""): "mass is missing",
		whole + whole:               "more follows",
		strings.Replace(whole, `"version":1`, `"version":2`, 1):   "upgrade",
		strings.Replace(whole, `"output":[3]`, `"output":[4]`, 1): "token 4 is outside",
		`"a prompt"`: "not a corpus",
	} {
		if _, err := Read(strings.NewReader(text), "c"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOwnGenerations(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	job := Job{Prompts: numbered("Write a function: count to ", 3), Settings: Settings{MaxTokens: 12}, Tokens: 100, Mass: true}
	c, err := OwnGenerations(t.Context(), model, engine.Options{Device: "cpu"}, job)
	fixture.Must(t, err)
	var mass uint64
	for _, sum := range slices.Concat(c.Mass.Flat[:]...) {
		mass += sum
	}
	// Every generated token, and no prompt token, adds a probability of 1.
	if tokens := Tokens(c.Records); tokens < job.Tokens || (mass+MassUnit/2)/MassUnit != uint64(tokens) {
		t.Errorf("%d tokens have mass %v", tokens, float64(mass)/MassUnit)
	}
}
