package frspec

import (
	"context"
	"math"
	"slices"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/tensor"
)

// The mass method estimates how often each token would occur in a new corpus of
// the same size: in how many answers, times how often in each. It uses only operations that IEEE 754 defines exactly,
// and conversions keep products from being fused, so ranks are the same anywhere.
const (
	// priorAnswers is the weight of a token's prior, against that of its presence.
	priorAnswers = 0.5
	// steadyCount draws the factor of a trait that few tokens have toward 1.
	steadyCount = 8
	fitRounds   = 6
	// A token counts at most mostUses times in one answer, since greedy decoding loops,
	// and its mean starts from steadyCount answers with typicalUses.
	mostUses, typicalUses = 16, 1.5
	// idOffset softens the preference for low ids, which BPE gives to common tokens.
	idOffset = 256
)

// massScores updates a prior for each token by its presence, as a gamma prior is
// updated by a Poisson count. The prior is the token's flat mass, corrected for
// the kinds of token that flat mass overrates or underrates in this corpus.
func massScores(ctx context.Context, model *tensor.Model, kept []corpus.Record, mass *corpus.Mass, traits []traits) ([]float64, error) {
	answers, uses := tally(kept, len(traits))
	scale, factors := fitPrior(trialsOf(answers, mass, traits))
	priors := shares(mass.Flat[:]...)
	for id := range priors {
		priors[id] *= 2 * scale * factors.of(traits[id])
	}
	if err := followTrend(ctx, model, priors, uses); err != nil {
		return nil, err
	}
	scores := make([]float64, len(priors))
	for id, prior := range priors {
		presence := float64(mass.Presence[id]) / corpus.MassUnit
		// Whatever its prior, a token that several answers had will come again.
		expected := max(prior*(priorAnswers+presence)/(priorAnswers+prior), (presence-1)/2)
		scores[id] = expected * (uses[id] + steadyCount*typicalUses) / (answers[0][id] + answers[1][id] + steadyCount)
	}
	return scores, nil
}

// tally counts the answers of each half that have each token, and its uses in all.
func tally(records []corpus.Record, vocabulary int) (answers [2][]float64, uses []float64) {
	answers, uses = [2][]float64{make([]float64, vocabulary), make([]float64, vocabulary)}, make([]float64, vocabulary)
	for _, record := range records {
		half, ids := answers[record.Half()], slices.Sorted(slices.Values(record.Output))
		for i, id := range ids {
			if i == 0 || ids[i-1] != id {
				half[id]++
			}
			if i < mostUses || ids[i-mostUses] != id {
				uses[id]++
			}
		}
	}
	return answers, uses
}

// shares turns sums of flat mass into a distribution that leans to low ids.
func shares(sums ...[]uint64) []float64 {
	result := make([]float64, len(sums[0]))
	total := math.SmallestNonzeroFloat64
	for id := range result {
		var sum uint64
		for _, part := range sums {
			sum += part[id]
		}
		result[id] = float64(sum) / math.Sqrt(float64(id+idOffset))
		total += result[id]
	}
	for id := range result {
		result[id] /= total
	}
	return result
}

// A trial is a token that one half of the corpus never generated: what that half
// expects of it, and in how many answers of the other half it occurs.
type trial struct {
	traits
	expected, seen float64
}

func trialsOf(answers [2][]float64, mass *corpus.Mass, traits []traits) (trials []trial) {
	for half := range answers {
		for id, share := range shares(mass.Flat[half]) {
			if answers[half][id] == 0 {
				trials = append(trials, trial{traits[id], share, answers[1-half][id]})
			}
		}
	}
	return trials
}

// factors multiply a prior, one for each value of each trait.
type factors [traitCount][traitValues]float64

func (f *factors) of(t traits) float64 {
	product := 1.0
	for trait, value := range t {
		product *= f[trait][value]
	}
	return product
}

// fitPrior finds the scale and factors with which each half best predicts the
// other's new tokens, by iterative proportional fitting.
func fitPrior(trials []trial) (scale float64, f factors) {
	// The starting values keep a corpus with one half, or no new token, from giving 0 or infinity.
	allSeen, allExpected := 1.0, 1e-6
	for _, t := range trials {
		allSeen, allExpected = allSeen+t.seen, allExpected+t.expected
	}
	scale = allSeen / allExpected
	for trait := range f {
		for value := range f[trait] {
			f[trait][value] = 1
		}
	}
	for step := range fitRounds * traitCount {
		trait := step % traitCount
		var seen, expected [traitValues]float64
		for _, t := range trials {
			seen[t.traits[trait]] += t.seen
			expected[t.traits[trait]] += float64(t.expected * f.of(t.traits))
		}
		for value, factor := range f[trait] {
			f[trait][value] = (seen[value] + steadyCount) / (scale*expected[value]/factor + steadyCount)
		}
	}
	return scale, f
}
