package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/source"
)

func init() {
	register(&cli.Command{
		Name:      "inspect",
		Usage:     "show the metadata and tensors of a file, or those that a checkpoint converts to",
		ArgsUsage: "FILE",
		Action:    runInspect,
	})
}

func runInspect(c *cli.Context) (err error) {
	s, err := source.Open(c.Context, c.Args().First(), "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	model, err := graft.Source{Folder: s, File: s.File}.Model()
	if err != nil {
		return err
	}
	census, metadata := graft.OfModel(model), map[string]any{}
	if c.Bool("json") {
		for _, entry := range model.Metadata {
			metadata[entry.Key] = jsonValue(entry.Value)
		}
	}
	return show(c, map[string]any{"metadata": metadata, "tensors": census}, func(w io.Writer) {
		for _, entry := range model.Metadata {
			line(w, "%s\t%s", entry.Key, abridge(entry.Value))
		}
		line(w, "")
		printCensus(w, census)
	})
}

// jsonValue keeps bytes from becoming base64, and spells out what JSON has no number for.
func jsonValue(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return fmt.Sprint(value)
	case v.Kind() == reflect.Slice:
		elements := make([]any, v.Len())
		for i := range elements {
			elements[i] = jsonValue(v.Index(i).Interface())
		}
		return elements
	}
	return value
}

// abridge shows a metadata value on one line.
func abridge(value any) string {
	const elements, characters = 6, 72
	switch v := reflect.ValueOf(value); {
	case value == nil:
		return "absent"
	case v.Kind() == reflect.String && v.Len() > characters:
		return fmt.Sprintf("%.*q… (%d bytes)", characters, value, v.Len())
	case v.Kind() == reflect.String:
		return fmt.Sprintf("%q", value)
	case v.Kind() == reflect.Slice:
		var shown []string
		for i := range min(v.Len(), elements) {
			shown = append(shown, abridge(v.Index(i).Interface()))
		}
		if v.Len() > elements {
			return fmt.Sprintf("[%s …] (%d values)", strings.Join(shown, " "), v.Len())
		}
		return "[" + strings.Join(shown, " ") + "]"
	}
	return fmt.Sprint(value)
}
