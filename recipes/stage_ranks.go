package recipes

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

func init() { register("ranks", 1, &Ranks{}) }

// Ranks lists the tokens that a model generates most.
type Ranks struct {
	Model  Ref    `json:"model" jsonschema:"the model whose tokens are ranked"`
	Top    int    `json:"top,omitempty" jsonschema:"how many ids to keep; by default 32768"`
	Method string `json:"method,omitempty" jsonschema:"mass or counts; by default mass where there is any"`
	Corpus []Ref  `json:"corpus,omitempty" jsonschema:"corpus stages or files to merge and rank, in place of generating"`
	Mining

	D2T      string            `json:"d2t,omitempty" jsonschema:"the width of ids in the GGUF form: i32 or i64"`
	SGLang   bool              `json:"sglang,omitempty" jsonschema:"also write SGLang's token map"`
	Validate bool              `json:"validate,omitempty" jsonschema:"time drafting with the trimmed head against the full one"`
	Hidden   engine.Convention `json:"hidden,omitempty" jsonschema:"the hidden states that validation drafts from: after-norm or before-norm"`
}

const (
	defaultTop = 32768
	// gpuTokensPerRank is where held-out misses stop falling much; see docs/ranks.md.
	gpuTokensPerRank = 16
)

// A ranker is planned Ranks.
type ranker struct {
	*Ranks
	work    *work
	model   *tensor.Model
	method  frspec.Method
	mapType tensor.Type
	names   []string
}

func (r *Ranks) plan(p *planner) (*work, error) {
	k, err := r.newRanker(p)
	if err != nil {
		return nil, err
	}
	if len(r.Corpus) > 0 {
		return k.work, k.planFromCorpus(p)
	}
	m, err := r.planMiner(p, r.Model)
	if err != nil {
		return nil, err
	}
	if err := k.setModel(m.model); err != nil {
		return nil, err
	}
	if r.remote() {
		if k.work.Device = corpus.Remote; k.method == frspec.Mass || r.Validate {
			return nil, errors.New("a server gives neither probability mass nor our own drafting: leave out the method and validation")
		}
	}
	return k.work, k.pin(func(ctx context.Context, run *runner) error {
		return m.run(ctx, run, k.work, k.budget, func(c *corpus.Corpus, e *engine.Engine) error { return k.write(ctx, run, c, e) })
	})
}

func (r *Ranks) newRanker(p *planner) (k *ranker, err error) {
	name := p.fileName(".gguf")
	k = &ranker{Ranks: r, work: &work{}, names: []string{name, name + frspec.TextSuffix}}
	if r.SGLang {
		k.names = append(k.names, name+frspec.TorchSuffix)
	}
	switch {
	case strings.HasSuffix(strings.ToLower(name), frspec.TextSuffix):
		return nil, fmt.Errorf("%s would hold the GGUF form, which memra takes for text by that name: name a .gguf, and the text is written beside it", name)
	case r.Top < 0 || r.Tokens < 0:
		return nil, errors.New("top and tokens are counts: use numbers above 0")
	}
	if k.method, err = frspec.ParseMethod(r.Method); err != nil {
		return nil, err
	}
	if r.Validate {
		r.Hidden = cmp.Or(r.Hidden, engine.ConventionOf(p.Engine))
	}
	if _, err := r.Hidden.Resolve(); err != nil {
		return nil, err
	}
	k.mapType, err = p.mapType(r.D2T)
	return k, err
}

// mapType defaults to the width of d2t that the recipe's engine reads.
func (p *planner) mapType(name string) (tensor.Type, error) {
	if name == "" && p.Engine == "llama.cpp" {
		return tensor.I64, nil
	}
	return frspec.ParseMapType(name)
}

// setModel also leaves the model's identity for the stages that take the ranks.
func (k *ranker) setModel(model *tensor.Model) error {
	identity, err := corpus.Identify(model)
	if err != nil {
		return err
	}
	if _, heads := model.Blocks(); k.Validate && heads == 0 {
		return fmt.Errorf("validating drafts with the ranks, and %w", engine.ErrNoHead)
	}
	k.model, k.work.Value, k.Top = model, identity, min(cmp.Or(k.Top, defaultTop), identity.Vocabulary)
	return nil
}

func (k *ranker) budget(e *engine.Engine) int {
	if e != nil && engine.IsGPU(e.Backend()) {
		return cmp.Or(k.Tokens, gpuTokensPerRank*k.Top)
	}
	return cmp.Or(k.Tokens, frspec.TokensPerRank*k.Top)
}

// pin makes the stage one that runs, with the lowest ids standing in until it has.
func (k *ranker) pin(run func(context.Context, *runner) error) error {
	k.work.Run, k.work.Writes = run, k.names
	previews, err := k.files(frspec.LowestIDs(k.Top))
	for _, name := range k.names {
		k.work.Previews = append(k.work.Previews, dataFile(name, previews[name]))
	}
	return err
}

func (k *ranker) planFromCorpus(p *planner) error {
	if !reflect.ValueOf(k.Mining).IsZero() {
		return errors.New("ranking a corpus generates nothing: leave out the prompts, the budget and the other settings for generating")
	}
	model, err := p.modelOrTokenizer(k.Model, false)
	if err != nil && !k.Validate && !errors.Is(err, errPending) {
		model, err = p.modelOrTokenizer(k.Model, true)
	}
	if err != nil {
		return err
	}
	if err := k.setModel(model); err != nil {
		return err
	}
	// A corpus that a stage has yet to make is read when this one is planned again.
	c, err := p.corpus(k.Corpus...)
	if err == nil {
		if err = k.work.Value.(corpus.Identity).Check(c.Model); err != nil {
			return fmt.Errorf("the corpus does not belong to %s: %w; name the model that it was mined from", k.Model.Name, err)
		}
	} else if !errors.Is(err, errPending) {
		return err
	}
	if !k.Validate {
		k.work.Device = "any CPU"
		return k.pin(func(ctx context.Context, run *runner) error { return k.write(ctx, run, c, nil) })
	}
	return k.pin(func(ctx context.Context, run *runner) error {
		e, err := engine.Load(ctx, model, run.Engine)
		if err != nil {
			return err
		}
		return errors.Join(k.write(ctx, run, c, e), e.Close())
	})
}

// rank also fills in the stage's results and notes.
func (k *ranker) rank(ctx context.Context, c *corpus.Corpus) (frspec.Ranks, error) {
	ranks, receipt, err := frspec.Mine(ctx, c, k.model, cmp.Or(k.method, frspec.BestMethod(c)), k.Top)
	if err != nil {
		return nil, err
	}
	if c.Mass == nil {
		k.work.Notes = append(k.work.Notes, "ranked by counts, since a server gives no probability mass")
	}
	engines := "loads in memra (MEMRA_FRSPEC_TRIM, the .gguf or the .txt) and ingot (spec and draft --ranks)"
	if k.SGLang {
		engines += "; the .pt is for SGLang (--speculative-token-map)"
	}
	k.work.Results, k.work.Notes = receipt, append(append(k.work.Notes, receipt.Notes()...), engines)
	return ranks, nil
}

func (k *ranker) files(ranks frspec.Ranks) (map[string][]byte, error) {
	var container, torch bytes.Buffer
	err := errors.Join(gguf.Write(&container, ranks.Model(k.mapType)), ranks.WriteTorch(&torch))
	name := k.names[0]
	return map[string][]byte{name: container.Bytes(), name + frspec.TextSuffix: ranks.Text(), name + frspec.TorchSuffix: torch.Bytes()}, err
}

func (k *ranker) write(ctx context.Context, run *runner, c *corpus.Corpus, e *engine.Engine) error {
	ranks, err := k.rank(ctx, c)
	if err != nil {
		return err
	}
	files, err := k.files(ranks)
	if err != nil {
		return err
	}
	for _, name := range k.names {
		if err := os.WriteFile(run.Path(name), files[name], 0o666); err != nil {
			return err
		}
	}
	if !k.Validate {
		return nil
	}
	t, err := tokenizer.New(k.model.Metadata)
	if err != nil {
		return err
	}
	validation, err := frspec.Validate(ctx, e, c, ranks, t.EndOfGeneration(), k.Hidden)
	if err != nil {
		return err
	}
	k.work.Speeds = validation
	k.work.Notes = append(k.work.Notes, fmt.Sprintf("held-out acceptance at K = %d, hidden states %s: %.1f%% trimmed, %.1f%% full",
		validation.K, validation.Hidden, 100*validation.Trimmed.Acceptance, 100*validation.Full.Acceptance))
	return nil
}
