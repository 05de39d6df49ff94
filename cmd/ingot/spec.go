package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/internal/source"
)

func init() {
	register(&cli.Command{
		Name:      "spec",
		Usage:     "check that speculation is exact, and measure acceptance",
		ArgsUsage: "MODEL",
		Flags: slices.Concat(headFlags(), []cli.Flag{
			&cli.StringFlag{Name: "k", Usage: "draft `K` tokens a step; a list such as 1,3", DefaultText: "1 to 8"},
			&cli.StringSliceFlag{Name: "prompts", TakesFile: true, Usage: "read prompts from `SRC`; may be repeated", DefaultText: "builtin:mixed"},
			&cli.IntFlag{Name: "count", Usage: "run `N` prompts, templated and raw in turn", DefaultText: "4"},
			&cli.IntFlag{Name: "max-tokens", Usage: "end each answer after `N` tokens", DefaultText: "32"},
			&cli.Float64Flag{Name: "min-acceptance", Usage: "call a head dead under this `SHARE` of first drafts", DefaultText: "0.1"},
			&cli.BoolFlag{Name: "no-speculation", Usage: "check a model that has no head", DisableDefaultText: true},
		}, deviceFlags()),
		Action: func(c *cli.Context) error {
			if err := requirePositive(c, "count", "max-tokens", "min-acceptance"); err != nil {
				return err
			}
			return withSubject(c, func(subject gate.Subject) error { return runGate(c, subject) })
		},
	})
}

func readPrompts(c *cli.Context, spec string) (prompts []corpus.Prompt, err error) {
	if ref, err := source.Parse(spec); err == nil && ref.Builtin != "" {
		return corpus.Builtin(ref.Builtin)
	}
	err = withSource(c, spec, func(s *source.Source) (err error) {
		prompts, err = corpus.ReadPrompts(s, s.File)
		return err
	})
	return prompts, err
}

func runGate(c *cli.Context, subject gate.Subject) error {
	for _, spec := range c.StringSlice("prompts") {
		prompts, err := readPrompts(c, spec)
		if err != nil {
			return err
		}
		subject.Prompts = append(subject.Prompts, prompts...)
	}
	settings := gate.Settings{
		Count: c.Int("count"), MaxTokens: c.Int("max-tokens"), Hidden: hiddenOf(c),
		MinAcceptance: c.Float64("min-acceptance"), NoSpeculation: c.Bool("no-speculation"),
	}
	if err := json.Unmarshal([]byte("["+c.String("k")+"]"), &settings.K); err != nil {
		return usageError(c, "--k %s: write numbers with commas between them", c.String("k"))
	}
	options, err := settings.Prepare(subject)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	options.Progress = func(done, total int) { terminal.progress("checking", "runs", int64(done), int64(total)) }
	report, err := gate.LoadAndRun(c.Context, subject.Model, engineOptions(c), options)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	return errors.Join(show(c, report, func(w io.Writer) { printGate(w, report) }), report.Err())
}

func printGate(w io.Writer, report *gate.Report) {
	line(w, "%d prompts on %s", report.Prompts, report.Device)
	if len(report.Sweeps) > 0 {
		s := report.Sampling
		line(w, "sampled means the model's own settings: temperature %v, top-k %d, top-p %v (0 keeps all)", s.Temperature, s.TopK, s.TopP)
		line(w, "\nhead\thidden\tdecoding\tK\tdrafts\taccepted\ttokens/step\tby depth")
	}
	for _, s := range report.Sweeps {
		decoding := "greedy"
		if s.Sampled {
			decoding = "sampled"
		}
		line(w, "%s\t%s\t%s\t%d\t%d\t%.3f\t%.2f\t%s", s.Head, s.Hidden, decoding, s.K, s.Drafts, s.Acceptance, s.TokensPerStep,
			strings.Trim(fmt.Sprintf("%.2f", s.ByDepth), "[]"))
	}
	line(w, "")
	for _, check := range report.Checks {
		verdict := "FAIL"
		if check.Passed {
			verdict = "ok"
		}
		line(w, "%s\t%s", verdict, check.Name)
	}
	for _, note := range report.Notes {
		line(w, "%s", note)
	}
}
