package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

func init() {
	register(&cli.Command{
		Name:        "plan",
		Usage:       "show a recipe's downloads, files, types and sizes without building",
		ArgsUsage:   "RECIPE",
		Description: recipeHelp(),
		Flags:       []cli.Flag{setFlag(), &cli.BoolFlag{Name: "tensors", Usage: "list every tensor", DisableDefaultText: true}},
		Action:      runPlan,
	})
}

func runPlan(c *cli.Context) error {
	recipe, err := loadRecipe(c)
	if err != nil {
		return err
	}
	plan, err := recipes.NewPlan(c.Context, recipe, recipes.Options{})
	if err != nil {
		return err
	}
	described := plan.Describe()
	return errors.Join(plan.Close(), show(c, described, func(w io.Writer) {
		for _, s := range described.Sources {
			line(w, "source %s: %d files, %s, %s to download", s.Name, s.Files, humanize.Bytes(uint64(s.Bytes)), humanize.Bytes(uint64(s.Download)))
		}
		for _, stage := range described.Stages {
			printPlannedStage(w, stage, c.Bool("tensors"))
		}
	}))
}

func printPlannedStage(w io.Writer, stage recipes.StageDescription, everyTensor bool) {
	state := ""
	switch {
	case stage.Pending:
		state = ", planned once its inputs are made"
	case stage.RunsModel:
		state = ", runs the model"
	case !stage.Written:
		state = ", not written"
	}
	line(w, "\nstage %s (%s%s)", stage.ID, stage.Kind, state)
	for _, note := range stage.Notes {
		line(w, "  %s", note)
	}
	var tensors []manifest.Tensor
	for _, file := range stage.Files {
		tensors = append(tensors, file.Tensors...)
		if stage.Written && file.Size > 0 {
			line(w, "  writes %s, %s bytes", file.Name, humanize.Comma(file.Size))
		} else if stage.Written {
			line(w, "  writes %s", file.Name)
		}
	}
	if len(tensors) > 0 {
		printPlannedTypes(w, stage, tensors)
	}
	if everyTensor {
		for _, t := range tensors {
			line(w, "      %s\t%s\t%v\t%s", t.Name, t.Type, t.Shape, humanize.Comma(t.Size))
		}
	}
}

func printPlannedTypes(w io.Writer, stage recipes.StageDescription, tensors []manifest.Tensor) {
	counts, sizes := map[tensor.Type]int{}, map[tensor.Type]int64{}
	var bytes, values int64
	for _, t := range tensors {
		counts[t.Type]++
		sizes[t.Type] += t.Size
		bytes += t.Size
		values += tensor.Tensor{Shape: t.Shape}.Values()
	}
	bits := fmt.Sprintf(", %.2f bits a weight", 8*float64(bytes)/float64(max(values, 1)))
	if slices.ContainsFunc(stage.Files, func(f manifest.Output) bool { return path.Ext(f.Name) == ".safetensors" }) {
		bits = "" // a checkpoint's packed words are not weights
	}
	line(w, "  %d tensors of %s bytes%s", len(tensors), humanize.Comma(bytes), bits)
	if !stage.Written {
		return
	}
	largestFirst := func(a, b tensor.Type) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b)) }
	for _, t := range slices.SortedFunc(maps.Keys(sizes), largestFirst) {
		line(w, "    %s\t%d tensors\t%s", t, counts[t], humanize.Bytes(uint64(sizes[t])))
	}
}
