package main

import (
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

func init() {
	register(&cli.Command{
		Name:      "convert",
		Usage:     "convert a checkpoint to GGUF",
		ArgsUsage: "SRC",
		Flags: append(ggufFlags(),
			&cli.StringFlag{Name: "type", Usage: "write matrices as `TYPE`: bf16, f16 or f32", DefaultText: "as stored"},
			&cli.BoolFlag{Name: "no-mtp", Usage: "leave the MTP head out", DisableDefaultText: true},
			&cli.BoolFlag{Name: "mmproj", Usage: "convert the vision tower in place of the language model", DisableDefaultText: true},
			&cli.StringFlag{Name: "pre-tokenizer", Usage: "use llama.cpp's split rule `NAME` for a tokenizer that ingot does not know"},
		),
		Action: runConvert,
	})
}

func runConvert(c *cli.Context) error {
	params := &recipes.Convert{
		From: recipes.From(c.Args().First()), NoMTP: c.Bool("no-mtp"), MMProj: c.Bool("mmproj"), PreTokenizer: c.String("pre-tokenizer"),
	}
	if name := c.String("type"); name != "" {
		typ, err := tensor.ParseType(name)
		if err != nil || !typ.IsFloat() {
			return usageError(c, "--type is bf16, f16 or f32, not %s; ingot quantize writes the narrower types", name)
		}
		params.Type = &typ
	}
	return mint(c, params)
}
