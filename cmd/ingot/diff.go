package main

import (
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

func init() {
	register(&cli.Command{
		Name:      "diff",
		Usage:     "show how two models differ in metadata, tensors and values",
		ArgsUsage: "A B",
		Action:    runDiff,
	})
}

func runDiff(c *cli.Context) (err error) {
	var models []*tensor.Model
	for _, spec := range c.Args().Slice() {
		s, openErr := source.Open(c.Context, spec, "")
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		model, openErr := openToCompare(c, s)
		if openErr != nil {
			return openErr
		}
		models = append(models, model)
	}
	a, b := models[0], models[1]
	census := graft.Compare(graft.OfModel(a), graft.OfModel(b))
	var done int64
	tensors, err := graft.DiffTensors(c.Context, a, b, func(bytes int64) {
		done += bytes
		terminal.progress("comparing", recipes.Bytes, done, census.A.Bytes)
	})
	if err != nil {
		return err
	}
	changes, keys := graft.DiffMetadata(a.Metadata, b.Metadata), map[string]any{}
	for _, change := range changes {
		keys[change.Key] = map[string]any{"a": jsonValue(change.A), "b": jsonValue(change.B)}
	}
	return show(c, map[string]any{"metadata": keys, "census": census, "tensors": tensors}, func(w io.Writer) {
		printComparison(w, c.Args().Slice(), census)
		line(w, "")
		for _, change := range changes {
			line(w, "%s\t%s", change.Key, describeChange(change.A, change.B))
		}
		line(w, "metadata keys that differ: %d\n", len(changes))
		printTensorDiffs(w, tensors)
	})
}

func openToCompare(c *cli.Context, s *source.Source) (*tensor.Model, error) {
	model, err := graft.Source{Folder: s, File: s.File}.Model()
	if err != nil {
		return nil, err
	}
	if err := fetchUsed(c, s); err != nil {
		return nil, err
	}
	return convert.Normalize(model)
}

// describeChange starts long values where they first differ, which abridging would hide.
func describeChange(a, b any) string {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	switch {
	case abridge(a) != abridge(b):
		return abridge(a) + " → " + abridge(b)
	case x.Type() != y.Type() || x.Kind() != reflect.Slice && x.Kind() != reflect.String:
		return fmt.Sprintf("%s as %T → as %T", abridge(a), a, b)
	}
	at := 0
	for at < x.Len() && x.Index(at).Equal(y.Index(at)) {
		at++
	}
	return fmt.Sprintf("from index %d: %s → %s", at, abridge(x.Slice(at, x.Len()).Interface()), abridge(y.Slice(at, y.Len()).Interface()))
}

func printTensorDiffs(w io.Writer, diffs []graft.TensorDiff) {
	identical := 0
	for _, d := range diffs {
		switch {
		case d.Identical:
			identical++
		case d.Unmeasured != "":
			line(w, "%s\t%v → %v\tdiffer; %s", d.Name, d.TypeA, d.TypeB, d.Unmeasured)
		default:
			line(w, "%s\t%v → %v\terror %.3g%%\tlargest %.3g", d.Name, d.TypeA, d.TypeB, 100*d.RelativeError, d.MaxError)
		}
	}
	line(w, "tensors in both: %d identical, %d differ", identical, len(diffs)-identical)
}
