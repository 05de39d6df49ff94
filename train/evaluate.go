package train

import (
	"context"

	"github.com/ingot-build/ingot/engine/backend"
)

// A Score is how well a head predicts held-out generations, over the whole vocabulary.
type Score struct {
	// Top1 is, for each depth, the share of true tokens that the head ranks first.
	Top1 []float64 `json:"top1"`
	// Acceptance is the share of drafts that are right along with all before them.
	Acceptance float64 `json:"acceptance"`
}

// guesses returns each pass's most likely token for each anchor.
func (t *trainer) guesses(b *batch) [][]int32 {
	defer t.release(t.arenaMark)
	var guesses [][]int32
	for _, states := range t.roll(b).outputs {
		tokens := make([]int32, b.anchors)
		t.eachChunk(b.anchors, t.Geometry.Vocabulary, func(first, n int) {
			t.device.Sample(tokens[first:][:n], t.logits(states.RowRange(first, n), t.frozen.output, 1), make([]backend.Draw, n))
		})
		guesses = append(guesses, tokens)
	}
	return guesses
}

func (t *trainer) score(ctx context.Context, sequences []sequence) (Score, error) {
	labels, right := make([]float64, t.Depth), make([]float64, t.Depth)
	var drafts, accepted float64
	for b, err := range t.batches(ctx, t.cut(sequences)) {
		if err != nil {
			return Score{}, err
		}
		guesses := t.guesses(b)
		for anchor := range b.anchors {
			unbroken := 1.0
			for d := 0; d < t.Depth && b.passes[d].labels[anchor] >= 0; d++ {
				if guesses[d][anchor] == b.passes[d].labels[anchor] {
					right[d]++
				} else {
					unbroken = 0
				}
				labels[d], drafts, accepted = labels[d]+1, drafts+1, accepted+unbroken
			}
		}
	}
	for d := range right {
		right[d] /= max(labels[d], 1)
	}
	return Score{Top1: right, Acceptance: accepted / drafts}, t.device.Err()
}
