package main

import (
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "calibrate",
		Usage:     "collect activation statistics as a llama.cpp imatrix",
		ArgsUsage: "MODEL",
		Flags: slices.Concat(outputFlags("write the imatrix to `FILE`"), []cli.Flag{
			textFlag(),
			&cli.StringFlag{Name: "format", Usage: "write the imatrix in `FORM` gguf or legacy", DefaultText: "gguf"},
		}, sampleFlags(calibrate.ImatrixTokens)),
		Action: func(c *cli.Context) error {
			if err := requirePositive(c, "tokens", "context"); err != nil {
				return err
			}
			return mint(c, &recipes.Calibrate{Model: recipes.From(c.Args().First()), Sample: sampleOf(c, "text"), Format: c.String("format")})
		},
	})
}

func textFlag() cli.Flag {
	return &cli.StringFlag{Name: "text", TakesFile: true, Usage: "run on `FILE`: plain text, chats with their answers, or a corpus", DefaultText: "the model's own answers"}
}

// sampleFlags are for commands that run a model on text; sampleOf reads them.
func sampleFlags(tokens int) []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "prompts", TakesFile: true, Usage: "without text, have the model answer the prompts in `SRC`", DefaultText: "built in"},
		&cli.IntFlag{Name: "tokens", Usage: "run at most `N` tokens", DefaultText: strconv.Itoa(tokens)},
		&cli.IntFlag{Name: "context", Usage: "cut text into sequences of `N` tokens", DefaultText: strconv.Itoa(calibrate.DefaultContext)},
	}, deviceFlags()...)
}

func sampleOf(c *cli.Context, textFlag string) recipes.Sample {
	sample := recipes.Sample{Prompts: recipes.From(c.String("prompts")), Tokens: c.Int("tokens"), Context: c.Int("context")}
	if text := c.String(textFlag); text != "self" {
		sample.Text = recipes.From(text)
	}
	return sample
}
