package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/source"
)

func init() {
	register(&cli.Command{
		Name:      "census",
		Usage:     "list a model's tensors as they are stored, or compare two models' lists",
		ArgsUsage: "A [B]",
		Action:    runCensus,
	})
}

func runCensus(c *cli.Context) (err error) {
	var sources []graft.Source
	for _, spec := range c.Args().Slice() {
		s, openErr := source.Open(c.Context, spec, "")
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		sources = append(sources, graft.Source{Folder: s, File: s.File})
	}
	censuses, err := graft.Take(sources...)
	if err != nil {
		return err
	}
	if len(censuses) == 1 {
		return show(c, censuses[0], func(w io.Writer) { printCensus(w, censuses[0]) })
	}
	comparison := graft.Compare(censuses[0], censuses[1])
	return show(c, comparison, func(w io.Writer) {
		printComparison(w, c.Args().Slice(), comparison)
		for _, pair := range comparison.Retyped {
			line(w, "type\t%s\t%v\t%v", pair.A.Name, pair.A.Type, pair.B.Type)
		}
	})
}

func printCensus(w io.Writer, census graft.Census) {
	for _, e := range census {
		line(w, "%s\t%v\t%v\t%d", e.Name, e.Type, e.Shape, e.Bytes)
	}
	line(w, "%s", describeTotal(census.Total()))
}

func describeTotal(total graft.Total) string {
	var parts []string
	for _, part := range []convert.Part{convert.Trunk, convert.Vision, convert.Head} {
		if count := total.Parts[part]; count > 0 {
			parts = append(parts, fmt.Sprintf("%s %d", part, count))
		}
	}
	text := fmt.Sprintf("%d tensors, %s bytes", total.Tensors, humanize.Comma(total.Bytes))
	if len(parts) > 1 {
		text += " (" + strings.Join(parts, ", ") + ")"
	}
	return text
}

// printComparison leaves out the tensors that differ only in type.
func printComparison(w io.Writer, names []string, comparison graft.Comparison) {
	line(w, "A %s: %s\nB %s: %s", names[0], describeTotal(comparison.A), names[1], describeTotal(comparison.B))
	for i, only := range []graft.Census{comparison.OnlyA, comparison.OnlyB} {
		for _, e := range only {
			line(w, "only in %c\t%s\t%v\t%v", 'A'+i, e.Name, e.Type, e.Shape)
		}
	}
	for _, pair := range comparison.Reshaped {
		line(w, "shape\t%s\t%v\t%v", pair.A.Name, pair.A.Shape, pair.B.Shape)
	}
}
