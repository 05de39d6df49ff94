package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine"
)

// A Sweep is one head's acceptance at one K.
type Sweep struct {
	Head   string            `json:"head"`
	Hidden engine.Convention `json:"hidden"`
	// Sampled tells the run with the report's sampling settings from the greedy one.
	Sampled bool `json:"sampled"`
	K       int  `json:"k"`
	Drafts  int  `json:"drafts"`
	// Acceptance is the share of all drafts that were accepted, and ByDepth that of
	// each step's first, second and later ones.
	Acceptance    float64   `json:"acceptance"`
	ByDepth       []float64 `json:"by_depth"`
	TokensPerStep float64   `json:"tokens_per_step"`
}

func (r *runner) checkHeads(ctx context.Context, greedy *trace) error {
	requests := slices.Clone(r.Requests)
	for i := range requests {
		requests[i].Sampling, requests[i].Seed = r.Sampling, uint64(i)
	}
	sampled, err := r.trace(ctx, engine.Job{Requests: requests})
	if err != nil {
		return err
	}
	for _, head := range r.Heads {
		if err := r.checkHead(ctx, head, greedy, sampled); err != nil {
			return fmt.Errorf("%s head: %w", head.Name, err)
		}
	}
	return nil
}

func (r *runner) checkHead(ctx context.Context, head Head, greedy, sampled *trace) error {
	loaded, err := r.engine.LoadHead(head.HeadOptions)
	if err != nil {
		return err
	}
	defer loaded.Free()
	if loaded.Trained != "" && loaded.Trained != loaded.Hidden {
		r.report.Notes = append(r.report.Notes, fmt.Sprintf("the %s head was trained for hidden states %s and ran with %s: train it for the engine that will serve it",
			head.Name, loaded.Trained, loaded.Hidden))
	}

	var (
		difference error
		overall    engine.Acceptance
	)
	for _, plain := range []*trace{greedy, sampled} {
		for _, k := range r.K {
			run, err := r.trace(ctx, engine.Job{Requests: plain.requests, Head: loaded, K: k})
			if err != nil {
				return err
			}
			if err := run.differs(plain); err != nil && difference == nil {
				difference = fmt.Errorf("at K = %d, %w", k, err)
			}
			counts := run.acceptance()
			if plain == greedy {
				overall.Add(counts)
			}
			r.report.Sweeps = append(r.report.Sweeps, Sweep{
				Head: head.Name, Hidden: loaded.Hidden, Sampled: plain == sampled, K: k, Drafts: counts.Drafts(),
				Acceptance: counts.Rate(), ByDepth: counts.ByDepth(), TokensPerStep: counts.TokensPerStep(),
			})
		}
	}
	r.check("speculative equals plain, "+head.Name+" head", difference)
	r.check("the "+head.Name+" head drafts", r.checkAlive(overall))
	return nil
}

func (t *trace) acceptance() (sum engine.Acceptance) {
	for _, result := range t.results {
		sum.Add(result.Acceptance)
	}
	return sum
}

func (r *runner) checkAlive(counts engine.Acceptance) error {
	if counts.Drafts() == 0 {
		return errors.New("no answer was long enough to draft for: ask for more tokens, or give other prompts")
	}
	if first := counts.ByDepth()[0]; first < r.MinAcceptance {
		return fmt.Errorf("%.1f%% of first drafts were accepted, under the %.0f%% of a live head: check that the head and the ranks belong to this model",
			100*first, 100*r.MinAcceptance)
	}
	return nil
}
