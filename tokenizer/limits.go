package tokenizer

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/ardanlabs/jinja"
)

// A template is a program that came with a model, and the library would let it run for
// ever. Real ones take a few steps for each message.
const (
	maxTemplateSteps = 1 << 22
	maxMacroDepth    = 200
	// maxRange is the limit of jinja2's sandbox, in which transformers renders.
	maxRange = 100_000
)

var (
	opensBody = regexp.MustCompile(`(?s)^\{%[-+]?\s*(for|macro)\b.*`)
	endsMacro = regexp.MustCompile(`^\{%[-+]?\s*endmacro\b`)
)

// withLimits makes a tag that opens a loop or a macro, or ends a macro, call the functions
// of limitFunctions. They print nothing, and the library trims whitespace across them.
func withLimits(tag string) string {
	return endsMacro.ReplaceAllString(opensBody.ReplaceAllString(tag, "${0}{{ limit_${1}() }}"), "{{ limit_endmacro() }}${0}")
}

// limitFunctions serve one rendering.
func limitFunctions() map[string]jinja.Value {
	steps, depth := 0, 0
	count := func(deeper int) jinja.Value {
		return jinja.NewCallable("limit", func([]jinja.Value, map[string]jinja.Value) (_ jinja.Value, err error) {
			if steps, depth = steps+1, depth+deeper; steps > maxTemplateSteps || depth > maxMacroDepth {
				err = fmt.Errorf("it takes over %d steps, or nests over %d macros: mend or replace it", maxTemplateSteps, maxMacroDepth)
			}
			return jinja.NewString(""), err
		})
	}
	boundedRange := func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		bounds := []int64{0, 0, 1}
		for i, arg := range args[:min(len(args), 3)] {
			bounds[i] = arg.AsInt()
		}
		if len(args) == 1 {
			bounds[0], bounds[1] = 0, bounds[0]
		}
		if len(args) == 0 || len(args) > 3 || bounds[2] == 0 {
			return jinja.Undefined(), errors.New("range takes one to three integers, and no step of 0")
		}
		var items []jinja.Value
		for i, stop, step := bounds[0], bounds[1], bounds[2]; step > 0 && i < stop || step < 0 && i > stop; i += step {
			if items = append(items, jinja.NewInt(i)); len(items) > maxRange {
				return jinja.Undefined(), fmt.Errorf("it asks for a range of over %d numbers: mend or replace it", maxRange)
			}
			steps++
		}
		return jinja.NewList(items), nil
	}
	return map[string]jinja.Value{
		"limit_for": count(0), "limit_macro": count(1), "limit_endmacro": count(-1), "range": jinja.NewCallable("range", boundedRange),
	}
}
