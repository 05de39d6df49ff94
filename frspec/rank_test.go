package frspec_test

import (
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

func TestCountsAndTheirEvidence(t *testing.T) {
	c := &corpus.Corpus{Records: []corpus.Record{
		{Prompt: []int32{1, 1, 1}, Output: []int32{5, 3, 5, 4}},
		{HeldOut: true, Class: "a", Output: []int32{5, 2, 2, 0}},
		{HeldOut: true, Class: "b", Output: []int32{3, 3, 3, 4}},
	}}
	c.Model.Vocabulary = 6
	ranks, receipt, err := frspec.Mine(t.Context(), c, &tensor.Model{}, frspec.Counts, 4)
	fixture.Must(t, err)
	// Neither prompts nor held-out answers count, and unseen ids follow from the lowest.
	if diff := cmp.Diff(frspec.Ranks{5, 3, 4, 0}, ranks); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	all := frspec.Coverage{Top: 4, Tokens: 8, Covered: 0.75, ByCounts: 0.75, ByID: 0.75}
	want := &frspec.Receipt{Model: c.Model, Method: frspec.Counts, Top: 4, Tokens: 4, Answers: 1, Prompts: 1, Distinct: 3, Evidence: &frspec.Evidence{
		Coverage: all,
		Classes: []frspec.ClassCoverage{
			{Class: "a", Answers: 1, Coverage: frspec.Coverage{Top: 4, Tokens: 4, Covered: 0.5, ByCounts: 0.5, ByID: 0.75}},
			{Class: "b", Answers: 1, Coverage: frspec.Coverage{Top: 4, Tokens: 4, Covered: 1, ByCounts: 1, ByID: 0.75}},
		},
		Curve:       []frspec.Coverage{all, {Top: 6, Tokens: 8, Covered: 1, ByCounts: 1, ByID: 1}},
		Recommended: 6,
	}}
	if diff := cmp.Diff(want, receipt); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	if _, _, err := frspec.Mine(t.Context(), c, &tensor.Model{}, frspec.Mass, 4); err == nil {
		t.Error("ranked by a mass that the corpus lacks")
	}
}

func TestMassMissesFewerThanCounts(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	generate := func(prompts string, tokens int) *corpus.Corpus {
		pack, err := corpus.Builtin(prompts)
		fixture.Must(t, err)
		c, err := corpus.OwnGenerations(t.Context(), model, engine.Options{Device: "cpu"}, corpus.Job{
			Prompts: pack, Settings: corpus.Settings{MaxTokens: 48, Sampling: engine.Sampling{Temperature: 0.7}}, Tokens: tokens, Mass: true,
		})
		fixture.Must(t, err)
		return c
	}
	c := generate("code", 1024)
	for _, record := range generate("reasoning", 3000).Records {
		record.HeldOut = true
		c.Records = append(c.Records, record)
	}
	_, receipt, err := frspec.Mine(t.Context(), c, model, frspec.Mass, 512)
	fixture.Must(t, err)
	if e := receipt.Evidence; 1-e.Covered > 0.9*(1-e.ByCounts) {
		t.Errorf("held-out coverage is %s", e.Coverage)
	}
}

// A stored corpus has to give the same ranks on every machine and in every
// release with this algorithm version.
func TestMassRanksDoNotMove(t *testing.T) {
	const vocabulary = 2048
	random := rand.New(rand.NewPCG(1, 2))
	c := &corpus.Corpus{Mass: &corpus.Mass{}}
	c.Model.Vocabulary = vocabulary
	for range vocabulary {
		c.Mass.Presence = append(c.Mass.Presence, random.Uint64N(corpus.MassUnit))
		for half := range c.Mass.Flat {
			c.Mass.Flat[half] = append(c.Mass.Flat[half], random.Uint64N(corpus.MassUnit))
		}
	}
	for prompt := range int32(500) {
		c.Records = append(c.Records, corpus.Record{Prompt: []int32{prompt}, Output: []int32{random.Int32N(vocabulary), random.Int32N(300)}})
	}
	ranks, err := frspec.Rank(t.Context(), c, enginetest.Model(t, "tiny-base"), frspec.Mass)
	fixture.Must(t, err)
	if got := digest.Bytes(ranks.Text()); got != "2ce2d828233cdb5d0c49759ab6911782e2da7fb5a969895d3f2a8f9b8c6b715d" {
		t.Errorf("the ranks have digest %s", got)
	}
}
