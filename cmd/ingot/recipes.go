package main

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "recipes",
		Usage:     "list the built-in recipes, or print one to copy and change",
		ArgsUsage: "[NAME]",
		Action:    runRecipes,
	})
	register(&cli.Command{
		Name:      "schema",
		Usage:     "print the JSON Schema of recipes or of manifests",
		ArgsUsage: "recipe|manifest",
		Action:    runSchema,
	})
}

func runRecipes(c *cli.Context) error {
	if c.NArg() == 1 {
		text, err := recipes.Builtin(c.Args().First())
		if err != nil {
			return err
		}
		return show(c, string(text), func(w io.Writer) { line(w, "%s", strings.TrimSpace(string(text))) })
	}
	descriptions := map[string]string{}
	for _, name := range recipes.Builtins() {
		descriptions[name] = recipes.BuiltinDescription(name)
	}
	return show(c, descriptions, func(w io.Writer) {
		for _, name := range recipes.Builtins() {
			line(w, "%s\t%s", name, descriptions[name])
		}
	})
}

func runSchema(c *cli.Context) error {
	build := map[string]func() (*jsonschema.Schema, error){"recipe": recipes.Schema, "manifest": manifest.Schema}[c.Args().First()]
	if build == nil {
		return usageError(c, "there is no schema of %q: name recipe or manifest", c.Args().First())
	}
	schema, err := build()
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(c.App.Writer)
	encoder.SetIndent("", " ")
	return encoder.Encode(schema)
}
