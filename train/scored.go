package train

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// A sampledVocabulary picks the tokens that each step's softmax runs over: the
// corpus's most frequent, the batch's own, and the next share of all others. The loss
// is least at the same logits as over the whole vocabulary, whose product would be
// three quarters of a 9B model's step.
type sampledVocabulary struct {
	// order has every token, the most frequent first, with ties shuffled.
	order []int32
	size  int
}

func newSampledVocabulary(vocabulary, size int, sequences []sequence, seed uint64) sampledVocabulary {
	counts, order := make([]int, vocabulary), make([]int32, vocabulary)
	for _, s := range sequences {
		for _, token := range s.tokens {
			counts[token]++
		}
	}
	for token := range order {
		order[token] = int32(token)
	}
	shuffle(order, rand.NewPCG(seed, 0))
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(counts[b], counts[a]) })
	return sampledVocabulary{order, size}
}

func shuffle[T any](list []T, source rand.Source) {
	rand.New(source).Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

// scored returns a step's tokens, which start with own, or nil for every token.
func (v sampledVocabulary) scored(own []int32, step int) []int32 {
	frequent, share := v.size/2, v.size/4
	size := max(v.size, len(own)+frequent+share)
	if size >= len(v.order) {
		return nil
	}
	tokens, taken := make([]int32, 0, size), make([]bool, len(v.order))
	take := func(token int32) {
		if !taken[token] {
			tokens, taken[token] = append(tokens, token), true
		}
	}
	for _, token := range slices.Concat(own, v.order[:frequent]) {
		take(token)
	}
	rest := v.order[frequent:]
	for i := step * share; len(tokens) < size; i++ {
		take(rest[i%len(rest)])
	}
	return tokens
}
