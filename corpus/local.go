package corpus

import (
	"context"
	"errors"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

type local struct {
	engine    *engine.Engine
	tokenizer *tokenizer.Tokenizer
	model     Identity
}

// Local generates on an engine that has model loaded.
func Local(e *engine.Engine, model *tensor.Model) (Generator, error) {
	t, err := tokenizer.New(model.Metadata)
	if err != nil {
		return nil, err
	}
	identity, err := Identify(model)
	return &local{e, t, identity}, err
}

// OwnGenerations loads model, generates job on it, and frees the devices again.
func OwnGenerations(ctx context.Context, model *tensor.Model, options engine.Options, job Job) (c *Corpus, err error) {
	e, err := engine.Load(ctx, model, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	generator, err := Local(e, model)
	if err != nil {
		return nil, err
	}
	return Generate(ctx, generator, job)
}

func (l *local) describe() (Identity, string, bool) { return l.model, l.engine.Device(), true }

func (l *local) encode(prompt Prompt, settings Settings) ([]int32, error) {
	return prompt.Encode(l.tokenizer, settings)
}

func (l *local) generate(ctx context.Context, b *batch) error {
	job := engine.Job{
		Requests: b.requests, Stop: l.tokenizer.EndOfGeneration(), More: b.more,
		Done: func(r engine.Result) error { return b.done(r.Request, b.requests[r.Request].Prompt, r.Tokens, r.Mass) },
	}
	if b.mass {
		job.MassTemperatures = massTemperatures
	}
	return l.engine.Generate(ctx, job)
}
