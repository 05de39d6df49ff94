package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:        "quantize",
		Usage:       "quantize a checkpoint or a GGUF",
		ArgsUsage:   "SRC",
		Description: "Types: " + strings.Join(quantize.Mixes(), ", ") + ".",
		Flags: slices.Concat(ggufFlags(), []cli.Flag{
			&cli.StringFlag{Name: "type", Usage: "write `TYPE`, such as nvfp4 or q4_k_m"},
			&cli.StringFlag{Name: "token-embedding-type", Usage: "give the embeddings `TYPE`"},
			&cli.StringFlag{Name: "output-tensor-type", Usage: "give the output head `TYPE`"},
			&cli.StringSliceFlag{Name: "tensor-type", Usage: "give a type by name, as `REGEXP=TYPE`; the first match wins"},
			&cli.StringFlag{Name: "tensor-type-file", TakesFile: true, Usage: "read further such rules from `FILE`"},
			&cli.StringFlag{Name: "imatrix", TakesFile: true, Usage: "weigh the search for scales by the imatrix in `FILE`"},
			&cli.StringFlag{Name: "encoder", Usage: "with `NAME` reference, write llama-quantize's bytes"},
			&cli.BoolFlag{Name: "no-tensor-scales", Usage: "write no .scale tensors beside NVFP4 weights"},
			&cli.BoolFlag{Name: "four-bit-activations", Usage: "let llama.cpp round the inputs of NVFP4 weights to 4 bits on Blackwell"},
			&cli.BoolFlag{Name: "allow-requantize", Usage: "accept a source that is already quantized"},
			&cli.StringFlag{Name: "calibrate", TakesFile: true, Usage: "round with error feedback, on `TEXT`: a file, or self for the model's own answers"},
			&cli.BoolFlag{Name: "smooth", Usage: "move the outliers of inputs into the weights, for K-quants on CPUs; LoRA adapters then no longer fit"},
			sizeFlag("target-size", "in place of --type: calibrate, and choose types for a file of at most `SIZE`"),
			&cli.Float64Flag{Name: "target-bits", Usage: "the same for `N` bits per weight", DefaultText: "none"},
		}, sampleFlags(calibrate.FeedbackTokens)),
		Action: runQuantize,
	})
}

func runQuantize(c *cli.Context) error {
	if !c.IsSet("target-size") && !c.IsSet("target-bits") {
		if err := require(c, "type"); err != nil {
			return err
		}
	}
	return mint(c, &recipes.Quantize{
		From: recipes.From(c.Args().First()), Type: c.String("type"),
		Embeddings: c.String("token-embedding-type"), Output: c.String("output-tensor-type"),
		Rules: c.StringSlice("tensor-type"), RulesFile: recipes.From(c.String("tensor-type-file")),
		Imatrix: recipes.From(c.String("imatrix")), Encoder: c.String("encoder"),
		NoTensorScales: c.Bool("no-tensor-scales"), FourBitActivations: c.Bool("four-bit-activations"),
		Requantize: c.Bool("allow-requantize"), Smooth: c.Bool("smooth"),
		Calibrate: c.IsSet("calibrate"), TargetSize: sizeOf(c, "target-size"), TargetBits: c.Float64("target-bits"),
		Sample: sampleOf(c, "calibrate"),
	})
}
