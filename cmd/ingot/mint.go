package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

// mint runs a command as a recipe whose only stage has params and writes -o, with
// FILE.manifest.json beside it, and prints the summary.
func mint(c *cli.Context, params recipes.Params) error {
	if err := require(c, "output"); err != nil {
		return err
	}
	output := c.String("output")
	if os.IsPathSeparator(output[len(output)-1]) || filepath.Base(output) == "." || filepath.Base(output) == ".." {
		return usageError(c, "-o must name a file, and %s is a folder", output)
	}
	file := filepath.Base(output)
	stage := &recipes.Stage{ID: c.Command.Name, Params: params, File: file, SplitMaxSize: sizeOf(c, "split-max-size")}
	recipe := recipes.New(c.Command.Name, stage)
	recipe.Engine = c.String("engine")
	options, err := buildOptions(c)
	if err != nil {
		return err
	}
	options.Dir, options.Receipt = filepath.Dir(output), file+manifest.Suffix
	return runRecipe(c, recipe, options)
}

// runRecipe builds a recipe and prints its summary, or under --json its manifest.
func runRecipe(c *cli.Context, recipe *recipes.Recipe, options recipes.Options) error {
	result, err := recipes.Build(c.Context, recipe, options)
	if err != nil {
		return err
	}
	// Speeds are no part of the manifest, which is the result.
	for _, timing := range result.Timings {
		if speeds, ok := timing.Speeds.(fmt.Stringer); ok && c.Bool("json") {
			terminal.log(timing.Stages[0] + ": " + speeds.String())
		}
	}
	return show(c, result.Manifest, func(w io.Writer) { summarize(w, result, options.Dir) })
}

func summarize(w io.Writer, result *recipes.Result, dir string) {
	m := result.Manifest
	for _, stage := range m.Stages {
		cached := slices.ContainsFunc(result.Timings, func(t recipes.Timing) bool { return t.Cached && t.Stages[0] == stage.ID })
		if cached {
			line(w, "%s: unchanged, taken from the cache", stage.ID)
		}
		for _, note := range stage.Notes {
			line(w, "%s: %s", stage.ID, note)
		}
	}
	for _, timing := range result.Timings {
		if speeds, ok := timing.Speeds.(fmt.Stringer); ok {
			line(w, "%s: %s", timing.Stages[0], speeds)
		}
	}
	listOutputs(w, m.Outputs, dir)
}

func listOutputs(w io.Writer, outputs []manifest.Output, dir string) {
	for _, output := range outputs {
		line(w, "%s\t%s\tsha256 %s", filepath.Join(dir, output.Name), humanize.Bytes(uint64(output.Size)), output.SHA256)
	}
}

// openModel opens a source as a model for a command that reads all of its weights
// without a recipe. The model reads from the source, which the caller closes.
func openModel(c *cli.Context, spec string) (*tensor.Model, io.Closer, error) {
	s, err := source.Open(c.Context, spec, "")
	if err != nil {
		return nil, nil, err
	}
	model, err := convert.Load(s, s.File)
	if err == nil {
		err = fetchUsed(c, s)
	}
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return model, s, nil
}

// fetchUsed downloads the files of a source that have been opened.
func fetchUsed(c *cli.Context, s *source.Source) error {
	var done atomic.Int64
	total := s.Missing(s.Used())
	return s.Fetch(c.Context, s.Used(), func(bytes int64) {
		terminal.progress("downloading "+s.Name(), recipes.Bytes, done.Add(bytes), total)
	})
}
