// Package frspec ranks a model's tokens by how often it generates them, and
// cuts draft heads down to the best ranks (FR-Spec).
package frspec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// A Method is a rule that orders tokens.
type Method string

// The methods.
const (
	// Mass ranks by the probability that the model gave each token.
	Mass Method = "mass"
	// Counts ranks by occurrences, then by id, as memra does.
	Counts Method = "counts"
)

// ParseMethod reads a method's name in any letter case; "" stays "".
func ParseMethod(name string) (Method, error) {
	if method := Method(strings.ToLower(name)); method == "" || method == Mass || method == Counts {
		return method, nil
	}
	return "", fmt.Errorf("unknown method %q: use %s or %s", name, Mass, Counts)
}

// BestMethod is Mass if the corpus has it.
func BestMethod(c *corpus.Corpus) Method {
	if c.Mass == nil {
		return Counts
	}
	return Mass
}

// Rank orders model's whole vocabulary. It uses only generated tokens, and none of
// those that are held out.
func Rank(ctx context.Context, c *corpus.Corpus, model *tensor.Model, method Method) (Ranks, error) {
	kept, _ := c.Split()
	switch {
	case corpus.Tokens(kept) == 0:
		return nil, errors.New("the corpus has no generated tokens that are not held out: mine more")
	case method == Counts:
		return byScore(countOutputs(kept, c.Model.Vocabulary)), nil
	case c.Mass == nil:
		return nil, errors.New("the corpus has no probability mass, since all or part of it came from a server: rank by counts")
	}
	t, err := tokenizer.New(model.Metadata)
	if err != nil {
		return nil, err
	}
	if t.Size() != c.Model.Vocabulary {
		return nil, fmt.Errorf("the corpus has a vocabulary of %d, and the model %d: name the model that it was mined from", c.Model.Vocabulary, t.Size())
	}
	scores, err := massScores(ctx, model, kept, c.Mass, traitsOf(t))
	return byScore(scores), err
}

func countOutputs(records []corpus.Record, vocabulary int) []int {
	counts := make([]int, vocabulary)
	for _, record := range records {
		for _, id := range record.Output {
			counts[id]++
		}
	}
	return counts
}

// byScore puts the highest score first, and the lowest id among equals.
func byScore[T cmp.Ordered](scores []T) Ranks {
	ranks := LowestIDs(len(scores))
	slices.SortFunc(ranks, func(a, b int32) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b)) })
	return ranks
}

// LowestIDs returns the ids from 0 to n-1.
func LowestIDs(n int) Ranks {
	ranks := make(Ranks, n)
	for id := range ranks {
		ranks[id] = int32(id)
	}
	return ranks
}
