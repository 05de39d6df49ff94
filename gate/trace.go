package gate

import (
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine"
)

// A trace is all that a run made. Logits are compared as well as tokens, since
// equal tokens can hide a difference that another prompt would show.
type trace struct {
	requests []engine.Request
	results  []engine.Result
	logits   [][]uint64
}

var logitSeed = maphash.MakeSeed()

func fingerprint(logits []float32) uint64 {
	var h maphash.Hash
	h.SetSeed(logitSeed)
	for _, logit := range logits {
		maphash.WriteComparable(&h, math.Float32bits(logit))
	}
	return h.Sum64()
}

func (r *runner) trace(ctx context.Context, job engine.Job) (*trace, error) {
	t := &trace{requests: job.Requests, logits: make([][]uint64, len(job.Requests))}
	job.Stop = r.Stop
	job.Logits = func(request int, logits []float32) {
		t.logits[request] = append(t.logits[request], fingerprint(logits))
	}
	var err error
	t.results, err = r.engine.Complete(ctx, job)
	if r.runs++; r.Progress != nil {
		r.Progress(r.runs, r.totalRuns())
	}
	return t, err
}

// differs says where t first departs from want, over t's requests.
func (t *trace) differs(want *trace) error {
	for i, result := range t.results {
		name, got, wanted := t.requests[i].Name, result.Tokens, want.results[i].Tokens
		for step := range min(len(got), len(wanted)) {
			switch {
			case got[step] != wanted[step]:
				return fmt.Errorf("%s: output token %d is %d, not %d", name, step+1, got[step], wanted[step])
			case t.logits[i][step] != want.logits[i][step]:
				return fmt.Errorf("%s: the logits of output token %d differ", name, step+1)
			}
		}
		if !slices.Equal(got, wanted) {
			return fmt.Errorf("%s: the output has %d tokens, not %d", name, len(got), len(wanted))
		}
	}
	return nil
}

// checkInvariance returns the plain greedy run that the others were compared with.
func (r *runner) checkInvariance(ctx context.Context) (*trace, error) {
	batched, err := r.trace(ctx, engine.Job{Requests: r.Requests})
	if err != nil {
		return nil, err
	}
	// One token at a time is slow, and a raw and a templated prompt show a fault.
	few := r.Requests[:min(2, len(r.Requests))]
	single, err := r.trace(ctx, engine.Job{Requests: few, Sequences: 1})
	if err != nil {
		return nil, err
	}
	stepwise, err := r.trace(ctx, engine.Job{Requests: few, Sequences: 1, PromptRows: 1})
	if err != nil {
		return nil, err
	}
	r.check("batched equals single", single.differs(batched))
	r.check("prefill equals token-by-token", stepwise.differs(single))
	return batched, nil
}
