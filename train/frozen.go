package train

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// frozen is what training reads of the trunk and never changes.
type frozen struct {
	norm, output backend.Matrix
	// turns holds the rotary cosines and sines of each position.
	turns backend.Matrix
	// embeddings has a row for each of seen, the tokens of the corpus in id order.
	embeddings backend.Matrix
	seen       []int32
	// rowOf is a token's index in seen, or -1.
	rowOf []int32
	// unseen holds the other tokens, shuffled.
	unseen []int32
}

func (f *frozen) load(ctx context.Context, device backend.Backend, model *tensor.Model, g *engine.Geometry, sequences []sequence, seed uint64) error {
	f.index(g.Vocabulary, sequences, seed)
	embedding, err := engine.NewEmbedding(model, g)
	if err != nil {
		return err
	}
	f.embeddings = device.NewMatrix(len(f.seen), g.Width)
	f.norm, f.output = device.NewMatrix(1, g.Width), device.NewMatrix(g.Vocabulary, g.Width)

	frequencies := g.Attention.Frequencies
	f.turns = device.NewMatrix(window+MaxDepth, 2*len(frequencies))
	turns := make([]float32, f.turns.Rows*f.turns.Cols)
	for position := range f.turns.Rows {
		row := turns[position*f.turns.Cols:]
		for i, frequency := range frequencies {
			sin, cos := math.Sincos(float64(position) * float64(frequency))
			row[i], row[len(frequencies)+i] = float32(cos), float32(sin)
		}
	}
	device.Upload(f.turns, turns)
	return errors.Join(
		embedding.Lookup(ctx, device, f.embeddings, f.seen),
		uploadTensor(ctx, device, f.norm, model, "output_norm.weight"),
		uploadTensor(ctx, device, f.output, model, engine.OutputName(model)+".weight"),
	)
}

func (f *frozen) index(vocabulary int, sequences []sequence, seed uint64) {
	f.rowOf = slices.Repeat([]int32{-1}, vocabulary)
	for _, s := range sequences {
		for _, token := range s.tokens {
			f.rowOf[token] = 0
		}
	}
	for token := range int32(vocabulary) {
		if f.rowOf[token] < 0 {
			f.unseen = append(f.unseen, token)
		} else {
			f.rowOf[token], f.seen = int32(len(f.seen)), append(f.seen, token)
		}
	}
	shuffle(f.unseen, rand.NewPCG(seed, 0))
}

func shuffle[T any](list []T, source rand.Source) {
	rand.New(source).Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

func (f *frozen) free() {
	for _, m := range []backend.Matrix{f.norm, f.output, f.turns, f.embeddings} {
		m.Free()
	}
}

// embeddingRows maps tokens to their index in seen, and keeps -1.
func (f *frozen) embeddingRows(tokens []int32) []int32 {
	rows := slices.Clone(tokens)
	for i, token := range tokens {
		if token >= 0 {
			rows[i] = f.rowOf[token]
		}
	}
	return rows
}

// scored returns the tokens that a step's softmax runs over: all of seen, then the
// next share of unseen. The loss is least at the same logits as over the whole
// vocabulary, whose product would be three quarters of a 9B model's step. nil
// means every token.
func (f *frozen) scored(size, step int) []int32 {
	extra := roundUp(max(size, len(f.seen)+size/4), alignValues) - len(f.seen)
	if extra >= len(f.unseen) {
		return nil
	}
	tokens := slices.Clone(f.seen)
	for i := range extra {
		tokens = append(tokens, f.unseen[(step*extra+i)%len(f.unseen)])
	}
	return tokens
}
