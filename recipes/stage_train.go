package recipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/train"
)

func init() { register("train", 1, &Train{}) }

// Train continues the training of a model's MTP head, and writes it as a donor for
// Graft. Its results are a train.Report.
type Train struct {
	Model  Ref   `json:"model" jsonschema:"the model whose head training starts from, best unquantized"`
	Trunk  Ref   `json:"trunk,omitzero" jsonschema:"the same model as it is served, which gives the answers and hidden states; by default model"`
	Corpus []Ref `json:"corpus,omitempty" jsonschema:"corpus stages or files to train on, in place of generating"`
	Mining
	train.Options
}

// defaultTrainingTokens is the size of a corpus that the stage generates itself.
const defaultTrainingTokens = 1 << 20

func (t *Train) plan(p *planner) (*work, error) {
	job, err := t.job(p)
	if err != nil {
		return nil, err
	}
	name := p.fileName(".safetensors")
	if !safetensors.IsFile(name) {
		return nil, fmt.Errorf("%s would hold safetensors, which graft and vLLM know by the name: end it in .safetensors", name)
	}
	untrained, err := headFile(job.Head, job.Hidden)
	if err != nil {
		return nil, err
	}
	w := &work{Writes: []string{name}, Previews: []plannedFile{{name, untrained}}}
	answers, err := t.planAnswers(p, w, job.Trunk)
	if err != nil {
		return nil, err
	}
	w.Run = func(ctx context.Context, r *runner) error {
		c, err := answers(ctx, r)
		if err != nil {
			return err
		}
		job.Answers, job.Dir, job.Memory, job.Progress = c.Records, r.Dir, r.Engine.Memory, trainingProgress(r, p.step.ID)
		device, err := engine.OpenDevice(r.Engine.Device)
		if err != nil {
			return err
		}
		trained, report, err := train.Run(ctx, device, job)
		if err := errors.Join(err, device.Close()); err != nil {
			return err
		}
		w.Results, w.Notes = report, append(w.Notes, report.Summary()...)
		return writeHead(r.Path(name), trained, job.Hidden)
	}
	return w, nil
}

func (t *Train) trunk() Ref {
	if t.Trunk.IsZero() {
		return t.Model
	}
	return t.Trunk
}

func (t *Train) job(p *planner) (job train.Job, err error) {
	if job.Head, err = p.model(t.Model); err != nil {
		return job, err
	}
	if job.Trunk, err = p.runnable(t.trunk()); err != nil {
		return job, err
	}
	g, err := train.Check(job.Head, job.Trunk)
	if err != nil {
		return job, fmt.Errorf("%s: %w", t.Model.Name, err)
	}
	t.Hidden = cmp.Or(t.Hidden, engine.ConventionOf(p.Engine), engine.TrainedConvention(job.Head))
	t.Options, err = t.Resolve(g.Width)
	job.Options, job.Seed = t.Options, t.Seed
	return job, err
}

// planAnswers returns the function that gives the corpus. One that the stage
// generates is pinned beside the head.
func (t *Train) planAnswers(p *planner, w *work, trunk *tensor.Model) (func(context.Context, *runner) (*corpus.Corpus, error), error) {
	if len(t.Corpus) > 0 {
		c, err := t.givenCorpus(p, trunk)
		return func(context.Context, *runner) (*corpus.Corpus, error) { return c, nil }, err
	}
	t.Tokens = cmp.Or(t.Tokens, defaultTrainingTokens)
	m, err := t.planMiner(p, t.trunk())
	name := w.Writes[0] + corpusSuffix
	w.Writes = append(w.Writes, name)
	return func(ctx context.Context, r *runner) (mined *corpus.Corpus, err error) {
		err = m.run(ctx, r, w, func(*engine.Engine) int { return t.Tokens }, func(c *corpus.Corpus, _ *engine.Engine) error {
			mined = c
			return c.Save(r.Path(name))
		})
		return mined, err
	}, err
}

// givenCorpus is nil until it has been made; the stage is planned again then.
func (t *Train) givenCorpus(p *planner, trunk *tensor.Model) (*corpus.Corpus, error) {
	if !reflect.DeepEqual(t.Mining, Mining{Seed: t.Seed}) {
		return nil, errors.New("training on a corpus generates nothing: leave out the prompts, the budget and the other settings for generating")
	}
	c, err := p.corpus(t.Corpus...)
	if errors.Is(err, errPending) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	identity, err := corpus.Identify(trunk)
	if err != nil {
		return nil, err
	}
	if err := identity.Check(c.Model); err != nil {
		return nil, fmt.Errorf("the corpus does not belong to %s: %w; train on the model's own answers", t.trunk().Name, err)
	}
	return c, nil
}

func trainingProgress(r *runner, stage string) func(train.Progress) {
	const lossLines = 10
	var (
		sum   float64
		steps int
	)
	return func(p train.Progress) {
		if p.Phase != train.Training {
			r.Progress(fmt.Sprint(stage, ": ", p.Phase), "layers", int64(p.Done), int64(p.Total))
			return
		}
		if sum, steps = sum+p.Loss, steps+1; p.Done*lossLines/p.Total > (p.Done-1)*lossLines/p.Total {
			r.Log(fmt.Sprintf("%s: step %d of %d, loss %.3f", stage, p.Done, p.Total, sum/float64(steps)))
			sum, steps = 0, 0
		}
		r.Progress(fmt.Sprint(stage, ": ", p.Phase), "steps", int64(p.Done), int64(p.Total))
	}
}

func headFile(model *tensor.Model, hidden engine.Convention) (*layout.File, error) {
	tensors, err := convert.ExportHead(model)
	if err != nil {
		return nil, err
	}
	return safetensors.Plan(tensors, map[string]string{"format": "pt", graft.ConventionKey: string(hidden)})
}

func writeHead(path string, model *tensor.Model, hidden engine.Convention) error {
	planned, err := headFile(model, hidden)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = planned.WriteTo(file)
	return errors.Join(err, file.Close())
}
