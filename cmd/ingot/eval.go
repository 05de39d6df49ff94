package main

import (
	"encoding/json"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "eval",
		Usage:     "measure a model's divergence from a reference",
		ArgsUsage: "MODEL",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "reference", TakesFile: true, Usage: "compare with `SRC`, the model that MODEL was made from (required)"},
			textFlag(),
			&cli.Float64Flag{Name: "max-kl", Usage: "fail if the mean KL divergence is above `X`", DefaultText: "none"},
			&cli.Float64Flag{Name: "min-top1", Usage: "fail if top-1 agreement is below `X`, from 0 to 1", DefaultText: "none"},
		}, sampleFlags(calibrate.EvalTokens)),
		Action: runEval,
	})
}

func runEval(c *cli.Context) error {
	if err := require(c, "reference"); err != nil {
		return err
	}
	if err := requirePositive(c, "max-kl", "tokens", "context"); err != nil {
		return err
	}
	limits := calibrate.Limits{MaxKL: c.Float64("max-kl"), MinTop1: c.Float64("min-top1")}
	if err := limits.Validate(); err != nil {
		return usageError(c, "%v", err)
	}
	// The limits are checked here and not in the stage, so that a failure still prints the figures.
	params := &recipes.Eval{Model: recipes.From(c.Args().First()), Reference: recipes.From(c.String("reference")), Sample: sampleOf(c, "text")}
	options := recipes.Options{Device: c.String("device"), Memory: int64(sizeOf(c, "memory")), Progress: terminal.progress, Log: terminal.log}
	result, err := recipes.Build(c.Context, recipes.New("eval", &recipes.Stage{ID: "eval", Params: params}), options)
	if err != nil {
		return err
	}
	var d calibrate.Divergence
	if err := json.Unmarshal(result.Manifest.Stages[0].Results, &d); err != nil {
		return err
	}
	err = show(c, d, func(w io.Writer) {
		line(w, "tokens scored\t%d", d.Tokens)
		line(w, "KL divergence, mean\t%.5f ± %.5f", d.KL.Mean, d.KL.Error)
		line(w, "  median, 99%%, 99.9%%, max\t%.5f, %.4f, %.4f, %.4f", d.KLMedian, d.KL99, d.KL999, d.KLMax)
		line(w, "top-1 agreement\t%.2f%% ± %.2f%%", 100*d.Top1.Mean, 100*d.Top1.Error)
		line(w, "perplexity\t%.4f ± %.4f", d.Perplexity.Mean, d.Perplexity.Error)
		line(w, "perplexity of the reference\t%.4f ± %.4f", d.ReferencePerplexity.Mean, d.ReferencePerplexity.Error)
	})
	if err != nil {
		return err
	}
	return limits.Check(d)
}
