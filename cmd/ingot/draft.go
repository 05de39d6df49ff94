package main

import (
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "draft",
		Usage:     "cut a model's MTP head into a draft file",
		ArgsUsage: "MODEL",
		Flags: append(outputFlags("write the draft to `FILE`"),
			&cli.StringFlag{Name: "ranks", TakesFile: true, Usage: "keep the output rows that `FILE` ranks (required, unless the draft is full)"},
			&cli.IntFlag{Name: "top", Usage: "use only the first `N` ranks", DefaultText: "all"},
			anyModelFlag(),
			&cli.BoolFlag{Name: "full", Usage: "keep the whole vocabulary, as llama.cpp needs", DisableDefaultText: true},
			&cli.BoolFlag{Name: "head-only", Usage: "copy the ranked output rows alone", DisableDefaultText: true},
			&cli.StringFlag{Name: "original", TakesFile: true, Usage: "take the weights from `SRC`, the model before quantizing, to round them once"},
			&cli.StringFlag{Name: "head", Usage: "store the output rows as `TYPE`", DefaultText: "nvfp4"},
			&cli.StringFlag{Name: "block", Usage: "store the MTP block as `MIX`", DefaultText: "q4_k_m"},
			&cli.StringFlag{Name: "token-embedding-type", Usage: "store the embeddings as `TYPE`", DefaultText: "q5_k"},
			&cli.StringFlag{Name: "d2t", Usage: "store ids as `TYPE`: i32 or i64", DefaultText: "i32"},
			&cli.BoolFlag{Name: "no-tensor-scales", Usage: "write no .scale tensors beside NVFP4 weights", DisableDefaultText: true},
			engineFlag(),
		),
		Action: cutDraft,
	})
}

func anyModelFlag() cli.Flag {
	return &cli.BoolFlag{Name: "any-model", Usage: "accept ranks of another model with the same vocabulary", DisableDefaultText: true}
}

func cutDraft(c *cli.Context) error {
	var layout frspec.Layout
	switch {
	case c.Bool("full") && c.Bool("head-only"):
		return usageError(c, "give --full or --head-only, not both")
	case c.Bool("full"):
		layout = frspec.Full
	case c.Bool("head-only"):
		layout = frspec.HeadOnly
	}
	layout, err := frspec.ParseLayout(string(layout), c.String("engine"))
	switch {
	case err != nil:
		return err
	case layout == frspec.Full && (c.IsSet("ranks") || c.IsSet("top")):
		return usageError(c, "a draft for llama.cpp has the whole vocabulary: leave out --ranks and --top")
	case layout != frspec.Full && c.String("ranks") == "":
		return usageError(c, "--ranks is required, or --full for a draft with the whole vocabulary")
	}
	return mint(c, &recipes.Draft{
		From: recipes.From(c.Args().First()), Ranks: recipes.From(c.String("ranks")), Top: c.Int("top"), AnyModel: c.Bool("any-model"),
		Layout: string(layout), D2T: c.String("d2t"), Original: recipes.From(c.String("original")),
		Head: c.String("head"), Block: c.String("block"), Embeddings: c.String("token-embedding-type"), NoTensorScales: c.Bool("no-tensor-scales"),
	})
}
