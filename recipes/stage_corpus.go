package recipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

func init() { register("corpus", 1, &Corpus{}) }

// Corpus stores a model's own answers, for ranks and training stages to share.
type Corpus struct {
	Model Ref `json:"model" jsonschema:"the model that answers"`
	Mining
}

// Mining says what a model is asked, and how much of its answers to collect.
type Mining struct {
	Prompts     []Ref              `json:"prompts,omitempty" jsonschema:"files, folders or Hub datasets of prompts; by default builtin:mixed"`
	Weights     map[string]float64 `json:"weights,omitempty" jsonschema:"the share of each class of prompts; a class left out has 1"`
	Tokens      int                `json:"tokens,omitempty" jsonschema:"how many tokens to generate, besides those held out"`
	MaxTokens   int                `json:"max_tokens,omitempty" jsonschema:"the longest answer; by default 256"`
	Temperature float32            `json:"temperature,omitempty" jsonschema:"0 decodes greedily"`
	TopK        int                `json:"top_k,omitempty" jsonschema:"sample among this many tokens"`
	TopP        float32            `json:"top_p,omitempty" jsonschema:"sample within this much probability"`
	Seed        uint64             `json:"seed,omitempty" jsonschema:"the seed for sampling"`
	Raw         bool               `json:"raw,omitempty" jsonschema:"leave the chat template out"`
	Thinking    *bool              `json:"thinking,omitempty" jsonschema:"turn thinking on or off; by default the template decides"`

	// Session is for the command line alone, so that a stranger's recipe can
	// neither reach a server nor write outside its folder.
	Session Session `json:"-"`
}

// A Session says where one run of the mining happens.
type Session struct {
	// Endpoint, if it has a URL, generates in place of the engine.
	Endpoint corpus.EndpointOptions
	// Store is the path of a corpus to go on from and to keep up to date.
	Store string
	// Limit, if set, stops after that many answers with an Unfinished error.
	Limit int
}

// Unfinished is the error of a session that reached its limit before its budget.
type Unfinished struct {
	Tokens int `json:"tokens"`
	Budget int `json:"budget"`
}

func (u Unfinished) Error() string {
	return fmt.Sprintf("%d of %d tokens are mined: run the same command again to go on", u.Tokens, u.Budget)
}

func (c *Corpus) plan(p *planner) (*work, error) {
	if c.Tokens < 1 {
		return nil, errors.New("say how many tokens to generate")
	}
	m, err := c.planMiner(p, c.Model)
	if err != nil {
		return nil, err
	}
	name := p.fileName(".jsonl")
	w := &work{Writes: []string{name}}
	w.Run = func(ctx context.Context, r *runner) error {
		return m.run(ctx, r, w, func(*engine.Engine) int { return c.Tokens }, func(mined *corpus.Corpus, _ *engine.Engine) error {
			kept, heldOut := mined.Split()
			w.Notes = append(w.Notes, fmt.Sprintf("%d tokens in %d answers, and %d in %d held out", corpus.Tokens(kept), len(kept), corpus.Tokens(heldOut), len(heldOut)))
			return mined.Save(r.Path(name))
		})
	}
	return w, nil
}

// A miner is planned Mining.
type miner struct {
	*Mining
	id      string
	ref     Ref
	model   *tensor.Model
	prompts func() ([]corpus.Prompt, error)
}

func (m *Mining) remote() bool { return m.Session.Endpoint.URL != "" }

func (m *Mining) settings() corpus.Settings {
	return corpus.Settings{
		MaxTokens: m.MaxTokens, Sampling: engine.Sampling{Temperature: m.Temperature, TopK: m.TopK, TopP: m.TopP},
		Seed: m.Seed, Raw: m.Raw, Thinking: m.Thinking, Weights: m.Weights, HoldOut: true,
	}
}

func (m *Mining) planMiner(p *planner, ref Ref) (planned *miner, err error) {
	m.MaxTokens = cmp.Or(m.MaxTokens, corpus.DefaultMaxTokens)
	if m.Temperature == 0 && (m.TopK != 0 || m.TopP != 0) {
		return nil, errors.New("top-k and top-p are for sampling: give a temperature above 0 too")
	}
	if err := m.settings().Sampling.Check(); err != nil {
		return nil, err
	}
	planned = &miner{Mining: m, id: p.step.ID, ref: ref}
	if planned.model, err = p.modelOrTokenizer(ref, m.remote()); err != nil {
		return nil, err
	}
	if _, err := engine.ReadGeometry(planned.model); err != nil && !m.remote() {
		if errors.Is(err, engine.ErrUnsupported) {
			err = fmt.Errorf("%w (ingot ranks --endpoint mines any model through a server)", err)
		}
		return nil, fmt.Errorf("%s: %w", ref.Name, err)
	}
	planned.prompts, err = p.prompts(m.Prompts...)
	return planned, err
}

// modelOrTokenizer can leave a checkpoint's weights alone, so that they need not
// be downloaded, nor have an architecture that ingot converts.
func (p *planner) modelOrTokenizer(ref Ref, tokenizerSuffices bool) (*tensor.Model, error) {
	in, err := p.input(ref)
	if err != nil {
		return nil, err
	}
	if !tokenizerSuffices || ref.source == nil || in.File != "" {
		return p.model(ref)
	}
	metadata, err := tokenizer.FromCheckpoint(in, tokenizer.Options{})
	if errors.Is(err, tokenizer.ErrUnknownSplit) {
		metadata, err = tokenizer.FromCheckpoint(in, tokenizer.Options{Pre: "unknown"})
	}
	return &tensor.Model{Metadata: metadata}, err
}

// run mines a budget that may depend on the engine, and hands the corpus to use
// while the engine is still loaded. With an endpoint, the engine is nil.
func (m *miner) run(ctx context.Context, r *runner, w *work, budget func(*engine.Engine) int, use func(*corpus.Corpus, *engine.Engine) error) (err error) {
	if m.remote() {
		endpoint, err := corpus.NewEndpoint(ctx, m.Session.Endpoint, m.model)
		if err != nil {
			return err
		}
		mined, err := m.mine(ctx, r, endpoint, budget(nil))
		if err != nil {
			return err
		}
		if endpoint.Retokenized() {
			w.Notes = append(w.Notes, "the server gave text without token ids, so it was tokenized again")
		}
		return use(mined, nil)
	}
	e, err := engine.Load(ctx, m.model, r.Engine)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	generator, err := corpus.Local(e, m.model)
	if err != nil {
		return err
	}
	mined, err := m.mine(ctx, r, generator, budget(e))
	if err != nil {
		return err
	}
	if _, templated := tensor.Lookup[string](m.model.Metadata, tokenizer.KeyChatTemplate); !templated && !m.Raw {
		w.Notes = append(w.Notes, "the model has no chat template, so it continued the bare prompts")
	}
	return use(mined, e)
}

func (m *miner) mine(ctx context.Context, r *runner, generator corpus.Generator, budget int) (*corpus.Corpus, error) {
	prompts, err := m.prompts()
	if err != nil {
		return nil, err
	}
	store := cmp.Or(m.Session.Store, r.Path("corpus so far"))
	mined, err := corpus.Load(store)
	if errors.Is(err, fs.ErrNotExist) {
		mined, err = &corpus.Corpus{}, nil
	}
	if err != nil {
		return nil, err
	}
	before, started := corpus.Tokens(mined.Records), time.Now()
	if before > 0 {
		r.Log(fmt.Sprintf("%s: going on from %d answers", m.id, len(mined.Records)))
	}
	err = mined.Extend(ctx, generator, corpus.Job{
		Prompts: prompts, Settings: m.settings(), Tokens: budget, Limit: m.Session.Limit, Mass: true,
		Digest: func() (string, error) {
			if digest := r.Digest(m.ref); digest != "" {
				return digest, nil
			}
			return "", context.Cause(ctx)
		},
		Progress:   func(done, total int) { r.Progress(m.id+": generating", "tokens", int64(done), int64(total)) },
		Checkpoint: func(c *corpus.Corpus) error { return c.Save(store) },
	})
	if errors.Is(err, corpus.ErrChanged) {
		return nil, fmt.Errorf("%s: %w; run it as it was begun, or name another file", store, err)
	}
	if err != nil {
		return nil, err
	}
	if made, spent := corpus.Tokens(mined.Records)-before, time.Since(started).Seconds(); made > 0 {
		r.Log(fmt.Sprintf("%s: generated %d tokens in %.1f s, %.0f a second", m.id, made, spent, float64(made)/spent))
	}
	if kept, _ := mined.Split(); !mined.Complete(budget) {
		return nil, Unfinished{corpus.Tokens(kept), budget}
	}
	return mined, nil
}
