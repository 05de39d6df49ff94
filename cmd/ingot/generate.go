package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/tokenizer"
)

func init() {
	register(&cli.Command{
		Name:      "generate",
		Usage:     "answer a prompt",
		ArgsUsage: "MODEL",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "prompt", Aliases: []string{"p"}, Usage: "answer `TEXT` (required)"},
			&cli.IntFlag{Name: "k", Usage: "draft `K` tokens a step, which leaves the answer the same", DefaultText: "3 with --draft or --ranks, else 0"},
		}, answerFlags(), headFlags(), deviceFlags()),
		Action: func(c *cli.Context) error {
			if err := require(c, "prompt"); err != nil {
				return err
			}
			return withSubject(c, func(subject gate.Subject) error { return generate(c, subject) })
		},
	})
}

// An answer is what generate prints under --json.
type answer struct {
	Text            string             `json:"text"`
	Prompt          []int32            `json:"prompt_ids"`
	Tokens          []int32            `json:"ids"`
	Stopped         bool               `json:"stopped"`
	Device          string             `json:"device"`
	TokensPerSecond float64            `json:"tokens_per_second"`
	Hidden          engine.Convention  `json:"hidden,omitempty"`
	Acceptance      *engine.Acceptance `json:"acceptance,omitempty"`
}

func generationJob(c *cli.Context, subject gate.Subject, words *tokenizer.Tokenizer) (job engine.Job, err error) {
	m, err := miningOf(c)
	if err != nil {
		return job, err
	}
	job = engine.Job{Stop: words.EndOfGeneration(), K: c.Int("k")}
	if !c.IsSet("k") && (subject.Draft != nil || subject.Ranks != nil) {
		job.K = engine.DefaultK
	}
	switch {
	case job.K < 0 || job.K > engine.MaxK:
		return job, usageError(c, "--k must be from 0 to %d", engine.MaxK)
	case m.Temperature == 0 && (m.TopK != 0 || m.TopP != 0):
		return job, usageError(c, "--top-k and --top-p are for sampling: give a --temperature above 0 too")
	}
	request := engine.Request{
		Name: "--prompt", MaxTokens: cmp.Or(m.MaxTokens, corpus.DefaultMaxTokens), Seed: m.Seed,
		Sampling: engine.Sampling{Temperature: m.Temperature, TopK: m.TopK, TopP: m.TopP},
	}
	prompt := corpus.Prompt{Name: request.Name, Chat: tokenizer.UserChat(c.String("prompt"))}
	request.Prompt, err = prompt.Encode(words, corpus.Settings{Raw: m.Raw, Thinking: m.Thinking})
	job.Requests = []engine.Request{request}
	return job, err
}

func generate(c *cli.Context, subject gate.Subject) (err error) {
	words, err := tokenizer.New(subject.Model.Metadata)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	job, err := generationJob(c, subject, words)
	if err != nil {
		return err
	}
	e, err := engine.Load(c.Context, subject.Model, engineOptions(c))
	if err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	a := answer{Prompt: job.Requests[0].Prompt, Device: e.Device()}
	if job.K > 0 {
		if job.Head, err = e.LoadHead(engine.HeadOptions{Draft: subject.Draft, Ranks: subject.Ranks, Hidden: hiddenOf(c)}); err != nil {
			return fmt.Errorf("%s: %w", cmp.Or(c.String("draft"), c.Args().First()), err)
		}
	}
	terminal.clear()
	out := answerWriter(c.App.Writer, term.IsTerminal(int(os.Stdout.Fd())))
	job.Token = func(_ int, token int32) {
		if slices.Contains(job.Stop, token) {
			return
		}
		piece := words.Decode([]int32{token})
		if a.Text += piece; !c.Bool("json") {
			// A closed pipe shows in the last write.
			_, _ = io.WriteString(out, piece)
		}
	}
	results, err := e.Complete(c.Context, job)
	if err != nil {
		return err
	}
	return a.finish(c, results[0], &job)
}

// answerWriter keeps a model from steering a terminal, and gives a file or a pipe
// the model's own bytes. A character may come in several tokens.
func answerWriter(w io.Writer, toTerminal bool) io.Writer {
	if !toTerminal {
		return w
	}
	return transform.NewWriter(w, runes.Map(printableRune))
}

func (a *answer) finish(c *cli.Context, result engine.Result, job *engine.Job) error {
	a.Tokens, a.Stopped = result.Tokens, result.Stopped
	a.TokensPerSecond = float64(len(a.Tokens)-1) / max(result.Decoding.Seconds(), 1e-9)
	summary := fmt.Sprintf("%d tokens, %.1f a second on %s", len(a.Tokens), a.TokensPerSecond, a.Device)
	if job.Head != nil {
		a.Hidden, a.Acceptance = job.Head.Hidden, &result.Acceptance
		summary += fmt.Sprintf("; %.1f%% of drafts accepted (%s)", 100*a.Acceptance.Rate(), a.Hidden)
	}
	switch {
	case a.Stopped:
	case len(a.Tokens) == job.Requests[0].MaxTokens:
		summary += "; cut off by --max-tokens"
	default:
		summary += "; cut off by the end of the model's context"
	}
	defer terminal.log(summary)
	return show(c, a, func(w io.Writer) { line(w, "") })
}
