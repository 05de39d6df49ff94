package recipes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("gate", 1, &Gate{}) }

// Gate fails the build unless a model runs exactly and its heads draft. Its
// results are a gate.Report.
type Gate struct {
	Model   Ref   `json:"model" jsonschema:"the trunk, with or without a head"`
	Draft   Ref   `json:"draft,omitzero" jsonschema:"a draft file to check with it"`
	Ranks   Ref   `json:"ranks,omitzero" jsonschema:"ranks that trim the trunk's own head; by default the draft's"`
	Prompts []Ref `json:"prompts,omitempty" jsonschema:"prompts to run; by default the built-in pack"`
	gate.Settings
}

func (g *Gate) plan(p *planner) (*work, error) {
	subject, err := g.subject(p)
	if err != nil {
		return nil, err
	}
	g.Hidden = cmp.Or(g.Hidden, engine.ConventionOf(p.Engine))
	options, err := g.Prepare(subject)
	if err != nil {
		return nil, err
	}
	w := &work{}
	w.Run = func(ctx context.Context, r *runner) error {
		options.Progress = func(done, total int) { r.Progress(p.step.ID+": checking", "runs", int64(done), int64(total)) }
		report, err := gate.LoadAndRun(ctx, subject.Model, r.Engine, options)
		if err != nil {
			return err
		}
		w.Results, w.Notes = report, report.Summary()
		return report.Err()
	}
	return w, nil
}

func (g *Gate) subject(p *planner) (subject gate.Subject, err error) {
	if subject.Model, err = p.runnable(g.Model); err != nil {
		return subject, err
	}
	if !g.Draft.IsZero() {
		if subject.Draft, err = p.model(g.Draft); err != nil {
			return subject, err
		}
	}
	if !g.Ranks.IsZero() {
		if subject.Ranks, err = p.ranks(g.Ranks, subject.Model, frspec.OpenOptions{}); err != nil {
			return subject, err
		}
	}
	prompts, err := p.prompts(g.Prompts...)
	if err == nil {
		subject.Prompts, err = prompts()
	}
	return subject, err
}

// runnable is model for a stage that runs it.
func (p *planner) runnable(ref Ref) (*tensor.Model, error) {
	model, err := p.model(ref)
	if err != nil {
		return nil, err
	}
	if _, err := engine.ReadGeometry(model); err != nil {
		return nil, fmt.Errorf("%s: %w", ref.Name, err)
	}
	return model, nil
}
