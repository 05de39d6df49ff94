package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/export"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "export",
		Usage:     "write a checkpoint for vLLM",
		ArgsUsage: "SRC",
		Flags: slices.Concat(outputFlags("write the checkpoint into `DIR`"), []cli.Flag{
			&cli.StringFlag{Name: "type", Usage: "store projections as `TYPE`: w4a16, w8a16, nvfp4 or bf16 (required)"},
			&cli.StringSliceFlag{Name: "rule", Usage: "give modules another type, as `REGEXP=TYPE`, such as linear_attn=int8; the first match wins"},
			&cli.IntFlag{Name: "group-size", Usage: "let `N` weights share an integer scale: 32, 64 or 128", DefaultText: "128"},
			&cli.BoolFlag{Name: "allow-requantize", Usage: "accept a source whose weights have 4 bits already", DisableDefaultText: true},
			&cli.StringFlag{Name: "head", TakesFile: true, Usage: "take the MTP head from `SRC`: a checkpoint, or what ingot train wrote"},
			&cli.IntFlag{Name: "gpus", Usage: "check and estimate for `N` GPUs that share the model", DefaultText: "1"},
			&cli.IntFlag{Name: "serve-context", Usage: "estimate memory for a sequence of `N` tokens", DefaultText: "the model's context"},
			sizeFlag("shard-size", "write safetensors files of about `SIZE` in place of 4G"),
			&cli.StringFlag{Name: "calibrate", TakesFile: true, Usage: "round with error feedback, on `TEXT`: a file, or self for the model's own answers"},
			&cli.BoolFlag{Name: "kv-cache", Usage: "add calibrated FP8 scales for the KV cache", DisableDefaultText: true},
		}, sampleFlags(calibrate.FeedbackTokens)),
		Action: runExport,
	})
}

func runExport(c *cli.Context) error {
	if err := require(c, "output", "type"); err != nil {
		return err
	}
	params := &recipes.Export{
		From: recipes.From(c.Args().First()), Head: recipes.From(c.String("head")), ShardSize: sizeOf(c, "shard-size"),
		Calibrate: c.IsSet("calibrate"), Sample: sampleOf(c, "calibrate"),
		Options: export.Options{
			Type: c.String("type"), Rules: c.StringSlice("rule"), GroupSize: c.Int("group-size"), Requantize: c.Bool("allow-requantize"),
			KVCache: c.Bool("kv-cache"), GPUs: c.Int("gpus"), ServeContext: c.Int("serve-context"),
		},
	}
	options, err := buildOptions(c)
	if err != nil {
		return err
	}
	options.Dir = c.String("output")
	return runRecipe(c, recipes.New(c.Command.Name, &recipes.Stage{ID: c.Command.Name, Params: params, File: "."}), options)
}
