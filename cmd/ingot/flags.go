package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/recipes"
)

// sizeFlag takes bytes, or a size with a unit; sizeOf reads it.
func sizeFlag(name, usage string) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: new(recipes.Size), DefaultText: "none"}
}

// sizeOf is 0 if the command lacks the flag or it was not given.
func sizeOf(c *cli.Context, name string) recipes.Size {
	if size, ok := c.Generic(name).(*recipes.Size); ok {
		return *size
	}
	return 0
}

// deviceFlags are for commands that run a model; engineOptions reads them.
func deviceFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "device", Value: "auto", Usage: "run the model on `DEVICE`: auto, cpu, cuda, or GPUs such as cuda:0,2"},
		sizeFlag("memory", "use at most `SIZE` of each device's memory"),
	}
}

func engineOptions(c *cli.Context) engine.Options {
	return engine.Options{Device: c.String("device"), Memory: int64(sizeOf(c, "memory")), Progress: func(done, total int) {
		terminal.progress("loading", "layers", int64(done), int64(total))
	}}
}

func cacheFlag() cli.Flag {
	return &cli.StringFlag{Name: "cache", EnvVars: []string{"INGOT_CACHE"}, TakesFile: true, Usage: "keep the stage cache in `DIR`", DefaultText: "ingot in the user's cache folder"}
}

func cacheDir(c *cli.Context) (string, error) {
	if dir := c.String("cache"); dir != "" {
		return dir, nil
	}
	dir, err := recipes.DefaultCache()
	if err != nil {
		return "", fmt.Errorf("name a cache folder with --cache: %w", err)
	}
	return dir, nil
}

// outputFlags are for every command that writes through a recipe. usage describes
// -o, with its placeholder in backquotes.
func outputFlags(usage string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: usage + " (required)"},
		cacheFlag(),
		&cli.BoolFlag{Name: "no-cache", Usage: "neither read nor write the stage cache", DisableDefaultText: true},
	}
}

// ggufFlags are outputFlags for the commands that write a GGUF model.
func ggufFlags() []cli.Flag {
	return append(outputFlags("write the model to `FILE`"),
		sizeFlag("split-max-size", "write llama.cpp's split files of at most `SIZE`, such as 45G"),
		engineFlag(),
	)
}

func engineFlag() cli.Flag {
	return &cli.StringFlag{Name: "engine", Usage: "make files for `ENGINE` alone: llama.cpp, memra or vllm"}
}

// buildOptions reads outputFlags and deviceFlags, all but -o.
func buildOptions(c *cli.Context) (options recipes.Options, err error) {
	options = recipes.Options{Device: c.String("device"), Memory: int64(sizeOf(c, "memory")), Progress: terminal.progress, Log: terminal.log}
	if !c.Bool("no-cache") {
		options.Cache, err = cacheDir(c)
	}
	return options, err
}
