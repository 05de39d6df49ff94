package main

import (
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "convert",
		Usage:     "convert a checkpoint to GGUF",
		ArgsUsage: "SRC",
		Flags: append(ggufFlags(),
			&cli.BoolFlag{Name: "no-mtp", Usage: "leave the MTP head out"},
		),
		Action: func(c *cli.Context) error {
			return mint(c, &recipes.Convert{From: recipes.From(c.Args().First()), NoMTP: c.Bool("no-mtp")})
		},
	})
}
