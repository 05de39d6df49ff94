package calibrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// DefaultContext is the length of the sequences that text is cut into, as in
// llama-imatrix and llama-perplexity.
const DefaultContext = 512

// maxTextBytes is some 60 million tokens; a run uses thousands.
const maxTextBytes = 256 << 20

// CheckSize refuses a number of tokens, or a length of sequences, that cannot be run.
func CheckSize(tokens, context, modelContext int) error {
	const leastContext, mostTokens = 16, 1 << 24
	if tokens < leastContext || tokens > mostTokens {
		return fmt.Errorf("cannot run %d tokens: choose from %d to %d", tokens, leastContext, mostTokens)
	}
	if context < leastContext || context > modelContext {
		return fmt.Errorf("cannot run sequences of %d tokens: choose from %d to the model's context of %d", context, leastContext, modelContext)
	}
	return nil
}

// A Sample is the text that a model is run on: plain text, or chats.
type Sample struct {
	Text  []int32
	Chats []corpus.Record
	// start is the token that the model expects first, if it expects one.
	start []int32
}

func newSample(model *tensor.Model) (*Sample, *tokenizer.Tokenizer, error) {
	t, err := tokenizer.New(model.Metadata)
	if err != nil {
		return nil, nil, err
	}
	s := &Sample{}
	if added, _ := tensor.Lookup[bool](model.Metadata, "tokenizer.ggml.add_bos_token"); added {
		around := t.Encode("")
		s.start = around[:min(1, len(around))]
	}
	return s, t, nil
}

// SampleOf wraps a model's own answers.
func SampleOf(model *tensor.Model, c *corpus.Corpus) (*Sample, error) {
	s, _, err := newSample(model)
	if err != nil {
		return nil, err
	}
	identity, err := corpus.Identify(model)
	if err != nil {
		return nil, err
	}
	if err := identity.Check(c.Model); err != nil && !errors.Is(err, corpus.ErrOtherModel) {
		return nil, err
	}
	s.Chats = c.Records
	return s, nil
}

// ReadSample reads a corpus, chats with their answers (.json, .jsonl or .parquet), or
// else plain text.
func ReadSample(model *tensor.Model, folder tensor.Folder, name string) (*Sample, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	c, err := corpus.Read(io.NewSectionReader(file, 0, file.Size()), name)
	if err == nil {
		return SampleOf(model, c)
	} else if !errors.Is(err, corpus.ErrNotCorpus) {
		return nil, err
	}
	s, t, err := newSample(model)
	if err != nil {
		return nil, err
	}
	if slices.Contains([]string{".json", ".jsonl", ".parquet"}, strings.ToLower(path.Ext(name))) {
		s.Chats, err = readChats(t, folder, name)
	} else {
		s.Text, err = readText(t, file)
	}
	return s, err
}

func readText(t *tokenizer.Tokenizer, file tensor.File) ([]int32, error) {
	if file.Size() > maxTextBytes {
		return nil, fmt.Errorf("%s is over %d MiB: take a sample of it", file.Name(), maxTextBytes>>20)
	}
	data, err := io.ReadAll(textfile.NewReader(io.NewSectionReader(file, 0, file.Size())))
	if err != nil {
		return nil, fmt.Errorf("%s: %w: save it as UTF-8 text", file.Name(), err)
	}
	text := strings.TrimSpace(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	if text == "" {
		return nil, fmt.Errorf("%s holds no text", file.Name())
	}
	return t.Encode(text), nil
}

func readChats(t *tokenizer.Tokenizer, folder tensor.Folder, name string) (chats []corpus.Record, err error) {
	prompts, err := corpus.ReadPrompts(folder, name)
	if err != nil {
		return nil, err
	}
	for _, prompt := range prompts {
		if prompt.Answer == "" {
			return nil, fmt.Errorf("%s has no answer: give whole chats, or pass the file as prompts for the model to answer", prompt.Name)
		}
		ids, err := prompt.Encode(t, corpus.Settings{})
		if err != nil {
			return nil, err
		}
		chats = append(chats, corpus.Record{Prompt: ids, Output: t.EncodePart(prompt.Answer)})
	}
	return chats, nil
}

// A Generation asks for a model's own answers.
type Generation struct {
	// Prompts default to the built-in chats and documents, or with HeldOut to the eighth
	// of those chats that calibration never sees.
	Prompts []corpus.Prompt
	HeldOut bool
	// Tokens is the number of tokens to generate.
	Tokens   int
	Engine   engine.Options
	Progress func(done, total int)
}

// Generate samples model's answers. Float weights are quantized on the way, which
// makes generating several times as fast and takes a third of the memory.
func Generate(ctx context.Context, model *tensor.Model, g Generation) (*corpus.Corpus, error) {
	// Greedy answers repeat themselves, and so reach few of the model's features.
	settings := corpus.Settings{Sampling: engine.Sampling{Temperature: 1, TopP: 0.98}}
	if g.Prompts == nil {
		var err error
		if g.Prompts, settings.Weights, err = builtinPrompts(g.HeldOut); err != nil {
			return nil, err
		}
	}
	model, err := narrowed(model, "q4_k_m")
	if err != nil {
		return nil, err
	}
	return corpus.OwnGenerations(ctx, model, g.Engine, corpus.Job{Prompts: g.Prompts, Settings: settings, Tokens: g.Tokens, Progress: g.Progress})
}

func builtinPrompts(heldOut bool) (prompts []corpus.Prompt, weights map[string]float64, err error) {
	pack, err := corpus.Builtin(corpus.Mixed)
	for i, prompt := range pack {
		if (i%8 == 0) == heldOut {
			prompts = append(prompts, prompt)
		}
	}
	if heldOut || err != nil {
		return prompts, nil, err
	}
	// Documents take as many turns as all classes of chats together.
	documents, err := corpus.Documents()
	return append(prompts, documents...), map[string]float64{corpus.DocumentsClass: float64(len(corpus.BuiltinClasses))}, err
}

// window returns the ids from first on as a sequence that starts as the model expects.
func (s *Sample) window(ids []int32, first, length int) []int32 {
	window := slices.Clone(ids[first:min(first+length, len(ids))])
	copy(window, s.start)
	return window
}

// Calibration cuts the sample into sequences of context tokens, and keeps as many,
// spread evenly, as make up tokens. Chats are joined, and every fourth sequence starts
// with one, so that both kinds of first token are seen.
func (s *Sample) Calibration(tokens, context int) [][]int32 {
	context = min(context, tokens)
	ids, starts := s.Text, []int(nil)
	for _, chat := range s.Chats {
		ids, starts = append(ids, chat.IDs()...), append(starts, len(ids))
	}
	var all [][]int32
	for at := 0; at+context <= len(ids) || at == 0; at += context {
		if i, _ := slices.BinarySearch(starts, at+1); len(all)%4 == 0 && i > 0 && at-starts[i-1] < context {
			at = starts[i-1]
		}
		all = append(all, s.window(ids, at, context))
	}
	return spread(all, tokens/context)
}

// spread keeps at most n sequences, evenly spaced.
func spread(all [][]int32, n int) [][]int32 {
	kept := make([][]int32, min(len(all), n))
	for i := range kept {
		kept[i] = all[i*len(all)/len(kept)]
	}
	return kept
}

// Evaluation returns the sample's first sequences, up to about tokens in all, and what
// to score in them. In text that is the second half of each run of context tokens, as
// in llama-perplexity; in a chat it is the answer.
func (s *Sample) Evaluation(tokens, context int) (sequences [][]int32, scored []Stretch) {
	add := func(sequence []int32, first int) {
		scored = append(scored, Stretch{len(sequences), first, len(sequence)})
		sequences, tokens = append(sequences, sequence), tokens-len(sequence)
	}
	for at := 0; tokens > 0 && at < len(s.Text) && (at == 0 || at+context <= len(s.Text)); at += context {
		window := s.window(s.Text, at, context)
		add(window, len(window)/2+1)
	}
	for i := 0; tokens > 0 && i < len(s.Chats); i++ {
		add(s.Chats[i].IDs(), len(s.Chats[i].Prompt))
	}
	return sequences, scored
}
