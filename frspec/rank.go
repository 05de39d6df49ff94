// Package frspec ranks a model's tokens by how often it generates them, and
// cuts draft heads down to the best ranks (FR-Spec).
package frspec

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/corpus"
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

// Rank orders the whole vocabulary. It uses only generated tokens, and none of
// those that are held out.
func Rank(c *corpus.Corpus, method Method) (Ranks, error) {
	kept, _ := c.Split()
	counts := countOutputs(kept, c.Model.Vocabulary)
	switch {
	case corpus.Tokens(kept) == 0:
		return nil, errors.New("the corpus has no generated tokens that are not held out: mine more")
	case method == Counts:
		return byScore(counts), nil
	case c.Mass == nil:
		return nil, errors.New("the corpus has no probability mass, since all or part of it came from a server: rank by counts")
	}
	return byScore(massScores(c.Mass)), nil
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

func massScores(mass *corpus.Mass) []float64 {
	scores := make([]float64, len(mass.Sum))
	for id := range scores {
		scores[id] = float64(mass.Sum[id]) / math.Sqrt(float64(id+256))
	}
	return scores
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
