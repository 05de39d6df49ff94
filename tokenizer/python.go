package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
	"github.com/parquet-go/jsonlite"
)

const quoted = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`

var (
	// Comments and raw blocks are matched so that what is in them is passed over.
	tags = regexp.MustCompile(`(?s)\{#.*?#\}|\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}|\{%(?:` + quoted + `|[^"'])*?%\}|` +
		`\{\{(?:` + quoted + `|[^"'])*?\}\}+`)
	stringLiterals = regexp.MustCompile(`(?s)` + quoted)
	printedTag     = regexp.MustCompile(`(?s)^(\{\{[-+]?)(.*?)(-?\}\})$`)
	pythonisms     = regexp.MustCompile(`(?s)` + quoted + `|\|\s*(?:tojson|string)\b|\bsameas\s+(?:true|false|none)\b`)
)

// asInPython rewrites a template so that the library renders it as jinja2 does, within limits.
// The library's filters cannot be overridden, and it prints numbers, None and
// objects in its own way.
func asInPython(source string) string {
	return tags.ReplaceAllStringFunc(strings.TrimSuffix(unixNewlines.Replace(source), "\n"), func(tag string) string {
		code := stringLiterals.ReplaceAllString(tag, "")
		if isRaw := strings.Count(code, "%}") > 1; isRaw {
			return tag
		}
		tag = pythonisms.ReplaceAllStringFunc(tag, func(match string) string {
			if filter, ok := strings.CutPrefix(match, "|"); ok {
				return "|python_" + strings.TrimSpace(filter)
			}
			return strings.TrimPrefix(match, "sameas")
		})
		// Spare closing braces are text after the tag. Too few mean that it goes on.
		spare := strings.Count(code, "}") - strings.Count(code, "{")
		if spare < 0 {
			return tag
		}
		end := len(tag) - spare
		return withLimits(printedTag.ReplaceAllString(tag[:end], "$1 ($2)|python_string $3")) + tag[end:]
	})
}

// today is what templates see as the date, so that prompts do not depend on the clock.
var today = strings.NewReplacer(
	"%Y", "2026", "%y", "26", "%m", "01", "%-m", "1", "%B", "January", "%b", "Jan", "%d", "15", "%-d", "15",
	"%A", "Thursday", "%a", "Thu", "%H", "12", "%M", "00", "%S", "00", "%%", "%",
)

func pythonFunctions() map[string]jinja.Value {
	unary := func(name string, f func(jinja.Value, map[string]jinja.Value) string) jinja.Value {
		return jinja.NewCallable(name, func(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
			if len(args) == 0 {
				return jinja.Undefined(), errors.New(name + " needs an argument")
			}
			return jinja.NewString(f(args[0], options)), nil
		})
	}
	return map[string]jinja.Value{
		"python_tojson": unary("tojson", toJSON),
		"python_string": unary("string", func(v jinja.Value, _ map[string]jinja.Value) string { return toString(v) }),
		"strftime_now":  unary("strftime_now", func(v jinja.Value, _ map[string]jinja.Value) string { return today.Replace(toString(v)) }),
	}
}

func listValue(items []json.RawMessage) (jinja.Value, error) {
	list := make([]jinja.Value, len(items))
	for i, item := range items {
		parsed, err := jsonlite.Parse(string(item))
		if err != nil {
			return jinja.Undefined(), err
		}
		list[i] = fromJSON(parsed)
	}
	return jinja.NewList(list), nil
}

func fromJSON(v *jsonlite.Value) jinja.Value {
	switch v.Kind() {
	case jsonlite.True, jsonlite.False:
		return jinja.NewBool(v.Kind() == jsonlite.True)
	case jsonlite.String:
		return jinja.NewString(v.String())
	case jsonlite.Number:
		if n, err := strconv.ParseInt(v.JSON(), 10, 64); err == nil {
			return jinja.NewInt(n)
		}
		return jinja.NewFloat(v.Float())
	case jsonlite.Array:
		var items []jinja.Value
		for item := range v.Array {
			items = append(items, fromJSON(item))
		}
		return jinja.NewList(items)
	case jsonlite.Object:
		dict := jinja.NewDict()
		for key, field := range v.Object {
			dict.AsDict().Set(key, fromJSON(field))
		}
		return dict
	}
	return jinja.None()
}

// A printer writes values as Python's json.dumps or repr does.
type printer struct {
	strings.Builder
	quote             func(string) string
	none, yes, no     string
	comma, colon, tab string
	indented, sorted  bool
}

func toString(v jinja.Value) string {
	if v.IsString() {
		return v.AsString()
	}
	if v.IsUndefined() {
		return ""
	}
	p := printer{quote: quotePython, none: "None", yes: "True", no: "False", comma: ", ", colon: ": "}
	p.value(v, 0)
	return p.String()
}

func toJSON(v jinja.Value, options map[string]jinja.Value) string {
	ascii := options["ensure_ascii"].IsTruthy()
	p := printer{
		quote: func(s string) string { return quoteJSON(s, ascii) },
		none:  "null", yes: "true", no: "false", comma: ", ", colon: ": ", sorted: options["sort_keys"].IsTruthy(),
	}
	if indent := options["indent"]; indent.IsInt() {
		p.indented, p.comma, p.tab = true, ",", strings.Repeat(" ", int(indent.AsInt()))
	}
	if separators := options["separators"]; separators.IsList() {
		p.comma, p.colon = toString(separators.AsList().Get(0)), toString(separators.AsList().Get(1))
	}
	p.value(v, 0)
	return p.String()
}

func (p *printer) value(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		p.WriteString(p.quote(v.AsString()))
	case v.IsInt():
		p.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		p.WriteString(formatFloat(v.AsFloat()))
	case v.IsBool() && v.AsBool():
		p.WriteString(p.yes)
	case v.IsBool():
		p.WriteString(p.no)
	case v.IsList():
		items := v.AsList().Items
		p.container("[", "]", len(items), depth, func(i int) { p.value(items[i], depth+1) })
	case v.IsDict():
		dict := v.AsDict()
		keys := dict.Keys
		if p.sorted {
			keys = slices.Sorted(slices.Values(keys))
		}
		p.container("{", "}", len(keys), depth, func(i int) {
			p.WriteString(p.quote(keys[i]) + p.colon)
			p.value(dict.Data[keys[i]], depth+1)
		})
	default:
		p.WriteString(p.none)
	}
}

func (p *printer) container(opening, closing string, n, depth int, item func(i int)) {
	newline := func(depth int) {
		if p.indented && n > 0 {
			p.WriteString("\n" + strings.Repeat(p.tab, depth))
		}
	}
	p.WriteString(opening)
	for i := range n {
		if i > 0 {
			p.WriteString(p.comma)
		}
		newline(depth + 1)
		item(i)
	}
	newline(depth)
	p.WriteString(closing)
}

func formatFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

var shortEscapes = map[rune]string{'\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// quote encloses s in mark, with escape giving the form of a character that has
// no short escape.
func quote(s string, mark rune, escape func(rune) string) string {
	var b strings.Builder
	b.WriteRune(mark)
	for _, r := range s {
		if short, ok := shortEscapes[r]; ok {
			b.WriteString(short)
		} else if r == mark {
			b.WriteString(`\` + string(mark))
		} else {
			b.WriteString(escape(r))
		}
	}
	b.WriteRune(mark)
	return b.String()
}

func quoteJSON(s string, ascii bool) string {
	return quote(s, '"', func(r rune) string {
		switch {
		case r == '\b':
			return `\b`
		case r == '\f':
			return `\f`
		case ascii && r > 0xffff:
			high, low := utf16.EncodeRune(r)
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		case r < ' ' || ascii && r > '~':
			return fmt.Sprintf(`\u%04x`, r)
		}
		return string(r)
	})
}

func quotePython(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	return quote(s, mark, func(r rune) string {
		switch {
		case unicode.IsPrint(r):
			return string(r)
		case r <= 0xff:
			return fmt.Sprintf(`\x%02x`, r)
		case r <= 0xffff:
			return fmt.Sprintf(`\u%04x`, r)
		}
		return fmt.Sprintf(`\U%08x`, r)
	})
}
