package main

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:        "build",
		Usage:       "run a recipe",
		ArgsUsage:   "RECIPE",
		Description: recipeHelp(),
		Flags: slices.Concat(outputFlags("write into the folder `DIR`"), deviceFlags(), []cli.Flag{
			setFlag(),
			&cli.StringFlag{Name: "part", Usage: "write only share `I/N` of the split files, from 1/N to N/N"},
			&cli.BoolFlag{Name: "join", Usage: "take the files of all parts, and complete the build", DisableDefaultText: true},
		}),
		Action: runBuild,
	})
}

func runBuild(c *cli.Context) error {
	if err := require(c, "output"); err != nil {
		return err
	}
	recipe, err := loadRecipe(c)
	if err != nil {
		return err
	}
	options, err := buildOptions(c)
	if err != nil {
		return err
	}
	options.Dir, options.Join = c.String("output"), c.Bool("join")
	if c.IsSet("part") {
		return runPart(c, recipe, options)
	}
	return runRecipe(c, recipe, options)
}

func runPart(c *cli.Context, recipe *recipes.Recipe, options recipes.Options) error {
	part, err := recipes.ParsePart(c.String("part"))
	if err != nil {
		return usageError(c, "--part: %v", err)
	}
	if options.Join {
		return usageError(c, "--join follows the parts: give it without --part")
	}
	plan, err := recipes.NewPlan(c.Context, recipe, options)
	if err != nil {
		return err
	}
	outputs, err := plan.RunPart(c.Context, part)
	if err = errors.Join(err, plan.Close()); err != nil {
		return err
	}
	return show(c, outputs, func(w io.Writer) {
		listOutputs(w, outputs, part.Dir(options.Dir))
		line(w, "part %d of %d is done; when all are, run the same command with --join in place of --part", part.Number, part.Count)
	})
}

func recipeHelp() string {
	return "RECIPE is a YAML file, or a built-in recipe: " + strings.Join(recipes.Builtins(), ", ") + "."
}

func setFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "set", Usage: "give one of the recipe's params a value, as `NAME=VALUE`"}
}

func loadRecipe(c *cli.Context) (*recipes.Recipe, error) {
	set := map[string]string{}
	for _, pair := range c.StringSlice("set") {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usageError(c, "--set %s: write it as NAME=VALUE", pair)
		}
		set[name] = value
	}
	return recipes.Load(c.Args().First(), set)
}
