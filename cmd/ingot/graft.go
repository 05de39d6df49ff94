package main

import (
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "graft",
		Usage:     "add an MTP head to a model, or replace the one it has",
		ArgsUsage: "TRUNK",
		Flags: append(ggufFlags(),
			&cli.StringFlag{Name: "donor", TakesFile: true, Usage: "take the head from `SRC`: a checkpoint, a GGUF or a safetensors file (required)"},
		),
		Action: func(c *cli.Context) error {
			if err := require(c, "donor"); err != nil {
				return err
			}
			return mint(c, &recipes.Graft{Onto: recipes.From(c.Args().First()), Donor: recipes.From(c.String("donor"))})
		},
	})
}
