package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:         "build",
		Usage:        "run a recipe",
		ArgsUsage:    "RECIPE",
		Description:  recipeHelp(),
		Flags:        slices.Concat(outputFlags("write into the folder `DIR`"), []cli.Flag{setFlag()}, deviceFlags()),
		BashComplete: completeRecipes,
		Action:       runBuild,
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
	options.Dir = c.String("output")
	return runRecipe(c, recipe, options)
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

func completeRecipes(c *cli.Context) {
	if c.NArg() == 0 {
		line(c.App.Writer, "%s", strings.Join(recipes.Builtins(), "\n"))
	}
	cli.DefaultCompleteWithFlags(c.Command)(c)
}
