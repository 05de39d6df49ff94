package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// Settings are a gate's choices. Zero takes the default.
type Settings struct {
	K             []int             `json:"k,omitempty" jsonschema:"the draft lengths to check; 1 to 8 by default"`
	Count         int               `json:"count,omitempty" jsonschema:"how many prompts to run, templated and raw in turn; 4 by default"`
	MaxTokens     int               `json:"max_tokens,omitempty" jsonschema:"the longest answer; 32 by default"`
	Hidden        engine.Convention `json:"hidden,omitempty" jsonschema:"the hidden state that heads take: after-norm or before-norm; by default that of the recipe's engine, else the one that the head was trained for"`
	MinAcceptance float64           `json:"min_acceptance,omitempty" jsonschema:"the share of first drafts under which a head is dead; 0.1 by default"`
	NoSpeculation bool              `json:"no_speculation,omitempty" jsonschema:"check a model that has no head"`
}

// A Subject is what to check.
type Subject struct {
	Model *tensor.Model
	// Draft is a draft file. Ranks trim the model's own head, and default to the draft's.
	Draft *tensor.Model
	Ranks []int32
	// Prompts are spread over, so that every class of them is met. They default
	// to the built-in ones.
	Prompts []corpus.Prompt
}

// Prepare fills in the settings' defaults and turns a subject into options. It
// reads no weights.
func (s *Settings) Prepare(subject Subject) (options Options, err error) {
	if len(s.K) == 0 {
		s.K = []int{1, 2, 3, 4, 5, 6, 7, 8}
	}
	s.Count, s.MaxTokens, s.MinAcceptance = cmp.Or(s.Count, 4), cmp.Or(s.MaxTokens, 32), cmp.Or(s.MinAcceptance, 0.1)
	if err := s.check(); err != nil {
		return options, err
	}
	options = Options{K: s.K, MinAcceptance: s.MinAcceptance, Sampling: engine.ModelSampling(subject.Model)}
	if options.Heads, err = s.heads(subject); err != nil {
		return options, err
	}
	words, err := tokenizer.New(subject.Model.Metadata)
	if err != nil {
		return options, err
	}
	options.Stop = words.EndOfGeneration()
	if subject.Prompts == nil {
		if subject.Prompts, err = corpus.Builtin(corpus.Mixed); err != nil {
			return options, err
		}
	}
	count := min(s.Count, 2*len(subject.Prompts))
	for i := range count {
		prompt, raw := subject.Prompts[i*len(subject.Prompts)/count], i%2 == 1
		request := engine.Request{Name: prompt.Name, MaxTokens: s.MaxTokens}
		if request.Prompt, err = prompt.Encode(words, corpus.Settings{Raw: raw}); err != nil {
			return options, fmt.Errorf("%s: %w", prompt.Name, err)
		}
		if raw {
			request.Name += " (raw)"
		}
		options.Requests = append(options.Requests, request)
	}
	return options, nil
}

func (s *Settings) check() error {
	for _, k := range s.K {
		if k < 1 || k > engine.MaxK {
			return fmt.Errorf("a draft length is %d: use values of K from 1 to %d", k, engine.MaxK)
		}
	}
	if s.Count < 2 {
		return fmt.Errorf("the count of prompts is %d: use 2 or more, so that there is a batch to compare", s.Count)
	}
	if s.MaxTokens < 1 {
		return fmt.Errorf("answers of %d tokens were asked for: use a count above 0", s.MaxTokens)
	}
	if !(s.MinAcceptance > 0 && s.MinAcceptance <= 1) {
		return fmt.Errorf("the least acceptance is %v: use a share between 0 and 1", s.MinAcceptance)
	}
	_, err := s.Hidden.Resolve()
	return err
}

func (s *Settings) heads(subject Subject) (heads []Head, err error) {
	g, err := engine.ReadGeometry(subject.Model)
	if err != nil {
		return nil, err
	}
	if s.NoSpeculation {
		if subject.Draft != nil || subject.Ranks != nil {
			return nil, errors.New("a draft or ranks were given with no speculation: leave one of them out")
		}
		return nil, nil
	}
	add := func(name string, draft *tensor.Model, ranks []int32) {
		heads = append(heads, Head{name, engine.HeadOptions{Draft: draft, Ranks: ranks, Hidden: s.Hidden}})
	}
	if g.HasHead {
		add("embedded", nil, nil)
	} else if subject.Draft == nil {
		return nil, fmt.Errorf("%w, or name a draft file; --no-speculation (no_speculation in a recipe) checks the rest", engine.ErrNoHead)
	} else if subject.Ranks != nil {
		return nil, errors.New("ranks trim the model's own MTP head, and it has none: give the draft alone")
	}
	ranks := subject.Ranks
	if subject.Draft != nil {
		if _, err := g.HeadBlock(subject.Draft); err != nil {
			return nil, fmt.Errorf("the draft: %w", err)
		}
		name := "separate"
		if stored, masked := subject.Draft.Tensor(frspec.MapName); masked {
			if name = "masked"; ranks == nil {
				ranks, err = stored.ReadIDs()
			}
		}
		add(name, subject.Draft, nil)
	}
	if g.HasHead && ranks != nil {
		add("self-trimmed", nil, ranks)
	}
	return heads, err
}

// LoadAndRun is Run on a model that is loaded for it.
func LoadAndRun(ctx context.Context, model *tensor.Model, where engine.Options, options Options) (report *Report, err error) {
	e, err := engine.Load(ctx, model, where)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	return Run(ctx, e, options)
}
