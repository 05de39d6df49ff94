package recipes

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/internal/fixture"
)

const cleanRecipe = `version: 1
name: sample
params:
  trunk: 1.7B-base
  type: q4_k_m
  top: 512
  k: [1, 2]
stages:
  - id: small
    quantize: {from: "${trunk}", type: "${type}", rules: 'x$=q8_0'}
    file: 0123-${type}.gguf
    split_max_size: 2 GB
    metadata: {a: 1, b: 1.0, c: 2026-01-02, d: [x, y], e: null, f: "$${top}"}
  - id: 2
    ranks: {model: small, top: "${top}"}
  - id: exact
    gate: {model: small, k: "${k}"}
`

func resolved(t *testing.T, text string, set map[string]string) string {
	t.Helper()
	recipe, err := Parse([]byte(text), set)
	fixture.Must(t, err)
	data, err := json.Marshal(recipe)
	fixture.Must(t, err)
	return string(data)
}

func TestParseFillsInParameters(t *testing.T) {
	const want = `{"version":1,"name":"sample","stages":[` +
		`{"id":"small","file":"0123-q8_0.gguf","split_max_size":2000000000,` +
		`"metadata":{"a":1,"b":1.0,"c":"2026-01-02","d":["x","y"],"e":null,"f":"${top}"},` +
		`"quantize":{"from":"007: #${top}","type":"q8_0","rules":["x$=q8_0"]}},` +
		`{"id":"2","ranks":{"model":"small","top":64}},` +
		`{"id":"exact","gate":{"model":"small","k":[3,4,5]}}]}`
	got := resolved(t, cleanRecipe, map[string]string{"trunk": "007: #${top}", "type": "q8_0", "top": "64", "k": "[3, 4,5]"})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRecipesAsPeopleSaveThem(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(cleanRecipe)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := resolved(t, cleanRecipe, nil)
	for name, text := range map[string]string{
		"BOM":               "\ufeff" + cleanRecipe,
		"CRLF":              strings.ReplaceAll(cleanRecipe, "\n", "\r\n"),
		"blank lines":       "\n\n" + strings.ReplaceAll(cleanRecipe, "\n", " \n\n"),
		"no last newline":   strings.TrimSpace(cleanRecipe),
		"document marker":   "# notes\n---\n" + cleanRecipe,
		"quoted numbers":    strings.NewReplacer("version: 1", "version: '1'", "512", `"512"`).Replace(cleanRecipe),
		"earlier parameter": strings.Replace(cleanRecipe, "  type: q4_k_m", "  bits: 4\n  type: q${bits}_k_m", 1),
		"UTF-16":            string(wide),
		"alias":             strings.NewReplacer("id: small", "id: &it small", "model: small", "model: *it").Replace(cleanRecipe),
		"as recorded":       strings.ReplaceAll(want, "${", "$${"),
	} {
		if diff := cmp.Diff(want, resolved(t, text, nil)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestParseErrorsNameTheirLines(t *testing.T) {
	bomb := "params:\n  a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for _, c := range "12345678" {
		bomb += "  a" + string(c) + ": &a" + string(c) + " [" + strings.Repeat("*a"+string(c-1)+", ", 8) + "]\n"
	}
	for _, c := range []struct{ old, replacement, want string }{
		{"version: 1", "version: 2", `line 1: the recipe has format version "2"`},
		{"version: 1\n", "", "line 1: version is missing"},
		{"name: sample", "name: a\nname: b", "line 3: name is given twice"},
		{"name: sample", "title: sample", `line 2: unknown field "title"; known here: description, engine, name, params, stages, version`},
		{"rules:", "rule:", `line 10: unknown field "rule"`},
		{`from: "${trunk}", `, "", "line 10: from is missing"},
		{"quantize:", "quantise:", `line 10: unknown field "quantise"`},
		{"${type}.gguf", "${kind}.gguf", `line 11: the recipe has no parameter "kind"; it has [k top trunk type]`},
		{"${type}.gguf", "${k}.gguf", "line 11: parameter k is not a single value"},
		{"trunk: 1.7B-base", "trunk:", "line 10: parameter trunk has no default: give it with --set trunk=VALUE"},
		{"top: 512", "top: many", "line 15: cannot"},
		{"top: 512", "top: 1.5", "line 15: cannot"},
		{"0123-", "../", "line 9: file:"},
		{"0123-", "/", "line 9: file:"},
		{"2 GB", "large", `line 12: "large" is not a size`},
		{"2 GB", "2 GB\n    sha256: abc", `line 9: sha256 "abc" is not 64`},
		{`"${trunk}"`, "{source: x, sha: y}", `line 10: unknown field "sha"`},
		{"d: [x, y]", "d: {x: y}", "line 13: d: GGUF has no nested keys"},
		{"id: 2", "id: 2\n    convert: {from: x}", "line 16: the stage already is a convert"},
		{"    ranks: {model: small, top: \"${top}\"}\n", "", "line 14: say what the stage does"},
		{"id: 2", "id: a/b", "line 14: an id is made of"},
		{"  - id: 2", "\t- id: 2", `"\t- id: 2"`},
		{"params:\n", bomb, "too large or too deeply nested"},
		{"name: sample", "name: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "too large or too deeply nested"},
		{"name: sample", "name: " + strings.Repeat("x", maxRecipeBytes), "larger than"},
		{cleanRecipe, "just text", "not a recipe"},
		{cleanRecipe, "# nothing", "not a recipe"},
	} {
		_, err := Parse([]byte(strings.Replace(cleanRecipe, c.old, c.replacement, 1)), nil)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %.40q: got %.300v, want %q", c.replacement, err, c.want)
		}
	}
}

func validate(t *testing.T, text []byte) error {
	t.Helper()
	schema, err := Schema()
	fixture.Must(t, err)
	checker, err := schema.Resolve(nil)
	fixture.Must(t, err)
	var document any
	fixture.Must(t, yaml.Load(text, &document))
	return checker.Validate(document)
}

func TestBuiltinsParseAndFitTheSchema(t *testing.T) {
	for _, name := range Builtins() {
		text, err := Builtin(name)
		fixture.Must(t, err)
		set := map[string]string{"trunk": "trunk-folder"}
		if strings.Contains(string(text), "${donor}") {
			set["donor"] = "donor-folder"
		}
		recipe, err := Load(name, set)
		fixture.Must(t, err)
		if recipe.Name != name || recipe.Description != BuiltinDescription(name) || recipe.Description == "" {
			t.Errorf("%s calls itself %q, described as %q", name, recipe.Name, recipe.Description)
		}
		if err := validate(t, text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSchemaRefusesWhatParseDoes(t *testing.T) {
	for _, stage := range []string{"{id: a}", "{id: a, convert: {}}", "{id: a, convert: {from: x, typo: 1}}", "{id: a, ranks: {model: x, top: many}}"} {
		if validate(t, []byte("{version: 1, name: x, stages: ["+stage+"]}")) == nil {
			t.Errorf("the schema accepts %s", stage)
		}
	}
}

func FuzzParse(f *testing.F) {
	sample, err := os.ReadFile("testdata/v1/recipe.yaml")
	fixture.Must(f, err)
	f.Add(sample, "x")
	f.Add([]byte(cleanRecipe), "${top}")
	f.Fuzz(func(t *testing.T, data []byte, trunk string) {
		if recipe, err := Parse(data, map[string]string{"trunk": trunk}); err == nil && recipe.check() == nil {
			for _, stage := range recipe.Stages {
				if strings.HasPrefix(stage.File, "/") || strings.Contains("/"+stage.File+"/", "/../") {
					t.Errorf("accepted the file %q", stage.File)
				}
			}
		}
	})
}
