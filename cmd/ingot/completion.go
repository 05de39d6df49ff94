package main

import (
	"embed"
	"io"
	"slices"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

// The scripts list every word themselves. The library's would run the command
// that is being typed, with one more flag, at each press of Tab.
//
//go:embed completion
var completionScripts embed.FS

func init() {
	register(&cli.Command{
		Name:        "completion",
		Usage:       "print a completion script for bash, zsh, fish or powershell",
		ArgsUsage:   "SHELL",
		Description: "For example, in ~/.bashrc: source <(ingot completion bash)",
		Action:      runCompletion,
	})
}

// A completion is what may follow a command's name, apart from file names.
type completion struct {
	Name, Usage  string
	Flags, Words []string
}

func runCompletion(c *cli.Context) error {
	scripts, err := template.New("").Funcs(template.FuncMap{"join": strings.Join}).ParseFS(completionScripts, "completion/*")
	if err != nil {
		return err
	}
	script := scripts.Lookup(c.Args().First() + ".tmpl")
	if script == nil {
		return usageError(c, "no completion for the shell %q", c.Args().First())
	}
	var completions []completion
	for _, command := range commands {
		completions = append(completions, completionOf(command))
	}
	var text strings.Builder
	if err := script.Execute(&text, completions); err != nil {
		return err
	}
	return show(c, text.String(), func(w io.Writer) { line(w, "%s", strings.TrimSpace(text.String())) })
}

func completionOf(command *cli.Command) completion {
	c := completion{Name: command.Name, Usage: strings.ReplaceAll(command.Usage, "'", "’"), Flags: []string{"help"}}
	for _, flag := range command.Flags {
		c.Flags = append(c.Flags, flag.Names()[0])
	}
	for _, sub := range command.Subcommands {
		c.Words, c.Flags = append(c.Words, sub.Name), append(c.Flags, completionOf(sub).Flags...)
	}
	switch command.ArgsUsage {
	case "RECIPE":
		c.Words = recipes.Builtins()
	case "SHELL":
		c.Words = []string{"bash", "fish", "powershell", "zsh"}
	}
	slices.Sort(c.Flags)
	c.Flags = slices.Compact(c.Flags)
	return c
}
