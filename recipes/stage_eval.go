package recipes

import (
	"context"
	"fmt"

	"github.com/ingot-build/ingot/calibrate"
)

func init() { register("eval", calibrate.EvalVersion, &Eval{}) }

// Eval measures a model's divergence from a reference, and can fail the build on it.
// Its result is a calibrate.Divergence.
type Eval struct {
	Model     Ref `json:"model" jsonschema:"the model to measure"`
	Reference Ref `json:"reference" jsonschema:"the model that it was made from"`
	Sample
	MaxKL   float64 `json:"max_kl,omitempty" jsonschema:"fail if the mean KL divergence is above this"`
	MinTop1 float64 `json:"min_top1,omitempty" jsonschema:"fail if the two agree on the likeliest token less often than this, from 0 to 1"`
}

func (e *Eval) plan(p *planner) (*work, error) {
	limits := calibrate.Limits{MaxKL: e.MaxKL, MinTop1: e.MinTop1}
	if err := limits.Validate(); err != nil {
		return nil, err
	}
	reference, err := p.runnable(e.Reference)
	if err != nil {
		return nil, err
	}
	model, err := p.runnable(e.Model)
	if err != nil {
		return nil, err
	}
	if err := calibrate.CheckComparable(reference, model); err != nil {
		return nil, err
	}
	sampler, err := e.sampler(p, reference, calibrate.EvalTokens)
	if err != nil {
		return nil, err
	}
	w := &work{}
	w.Run = func(ctx context.Context, r *runner) error {
		sample, err := sampler.sample(ctx, r, true)
		if err != nil {
			return err
		}
		sequences, scored := sample.Evaluation(e.Tokens, e.Context)
		return sampler.run(r, sequences, "comparing", func(run calibrate.Run) error {
			d, err := run.Compare(ctx, model, scored)
			if err != nil {
				return err
			}
			w.Results = d
			w.Notes = []string{fmt.Sprintf("KL divergence %.4f ± %.4f and top-1 agreement %.1f%% on %d tokens", d.KL.Mean, d.KL.Error, 100*d.Top1.Mean, d.Tokens)}
			return limits.Check(d)
		})
	}
	return w, nil
}
