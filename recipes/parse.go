package recipes

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/internal/textfile"
)

// Limits on a recipe, before and after its parameters are filled in.
const (
	maxRecipeBytes = 1 << 20
	maxStages      = 256
)

//go:embed builtin/*.yaml
var builtinRecipes embed.FS

// Builtins lists the names of the built-in recipes.
func Builtins() (names []string) {
	entries, _ := builtinRecipes.ReadDir("builtin")
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	slices.Sort(names)
	return names
}

// Builtin returns the text of a built-in recipe.
func Builtin(name string) ([]byte, error) {
	text, err := builtinRecipes.ReadFile("builtin/" + strings.ToLower(name) + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("no recipe %q: name a recipe file or one of %s", name, strings.Join(Builtins(), ", "))
	}
	return text, nil
}

// BuiltinDescription says in a line what a built-in recipe makes.
func BuiltinDescription(name string) string {
	var recipe struct{ Description string }
	if text, err := Builtin(name); err != nil || yaml.Load(text, &recipe) != nil {
		return ""
	}
	return recipe.Description
}

// Load parses the built-in recipe of that name, or else the file at that path.
// set overrides the recipe's params.
func Load(name string, set map[string]string) (*Recipe, error) {
	text, unknown := Builtin(name)
	if unknown != nil {
		file, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, unknown
		}
		if err != nil {
			return nil, err
		}
		text, err = io.ReadAll(io.LimitReader(file, maxRecipeBytes+1))
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	recipe, err := Parse(text, set)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if unknown != nil {
		recipe.path = name
	}
	return recipe, nil
}

// Parse reads a recipe in YAML or JSON. set overrides the recipe's params.
func Parse(data []byte, set map[string]string) (*Recipe, error) {
	if len(data) > maxRecipeBytes {
		return nil, fmt.Errorf("not a recipe: it is larger than %d bytes", maxRecipeBytes)
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("not a recipe in UTF-8: %w", err)
	}
	var document yaml.Node
	if err := yaml.Load(text, &document); err != nil {
		return nil, syntaxError(string(text), err)
	}
	if len(document.Content) != 1 || document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("not a recipe: it must hold version, name and stages")
	}
	root, err := expand(document.Content[0], set)
	if err != nil {
		return nil, err
	}
	recipe := &Recipe{}
	if version := valueOf(root, "version"); version != nil && (decodeValue(version, reflect.ValueOf(&recipe.Version).Elem()) != nil || recipe.Version < 1 || recipe.Version > FormatVersion) {
		return nil, located(version, fmt.Errorf("the recipe has format version %q and this ingot reads 1 to %d", version.Value, FormatVersion))
	}
	err = decodeFields(root, recipe, map[string]func(*yaml.Node) error{
		"params": func(*yaml.Node) error { return nil },
		"stages": recipe.decodeStages,
	})
	if err != nil {
		return nil, err
	}
	return recipe, nil
}

// syntaxError quotes the line at fault, which shows a tab or a no-break space.
func syntaxError(text string, err error) error {
	err = located(&yaml.Node{}, err)
	lines := strings.Split(text, "\n")
	if at, ok := errors.AsType[*lineError](err); ok && at.line >= 1 && at.line <= len(lines) {
		return fmt.Errorf("not a recipe in YAML: %w: %.80q", err, lines[at.line-1])
	}
	return fmt.Errorf("not a recipe in YAML: %w", err)
}

func (r *Recipe) decodeStages(list *yaml.Node) (err error) {
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxStages {
		return fmt.Errorf("stages must be a list of at most %d", maxStages)
	}
	for _, node := range list.Content {
		stage := &Stage{line: node.Line}
		decoders := map[string]func(*yaml.Node) error{}
		for name, kind := range kinds {
			decoders[name] = func(params *yaml.Node) error {
				if stage.Params != nil {
					return fmt.Errorf("the stage already is a %s: give %s a stage of its own", kindOf(stage.Params).name, name)
				}
				stage.Params = kind.newParams()
				return decodeFields(params, stage.Params, nil)
			}
		}
		fault := decodeFields(node, stage, decoders)
		if fault == nil {
			fault = located(node, stage.check())
		}
		err = errors.Join(err, fault)
		r.Stages = append(r.Stages, stage)
	}
	return err
}

// A field is a struct's field as recipes spell it.
type field struct {
	name     string
	index    []int
	required bool
}

func fieldsOf(t reflect.Type) (fields []field) {
	for _, f := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(f.Tag.Get("json"), ","); f.IsExported() && name != "" && name != "-" {
			fields = append(fields, field{name, f.Index, options == ""})
		}
	}
	return fields
}

// decodeFields fills a struct from a mapping by its JSON names, and reports every
// unknown, missing or ill-typed field. special decodes the keys that it lists.
func decodeFields(node *yaml.Node, target any, special map[string]func(*yaml.Node) error) (err error) {
	if node.Kind != yaml.MappingNode {
		return located(node, errors.New("expected fields, as in {name: value}"))
	}
	value := reflect.ValueOf(target).Elem()
	decoders := map[string]func(*yaml.Node) error{}
	var missing error
	for _, f := range fieldsOf(value.Type()) {
		decoders[f.name] = func(n *yaml.Node) error { return decodeValue(n, value.FieldByIndex(f.index)) }
		if given := valueOf(node, f.name); f.required && (given == nil || isBlank(given)) {
			missing = errors.Join(missing, located(node, fmt.Errorf("%s is missing", f.name)))
		}
	}
	maps.Copy(decoders, special)
	for i := 0; i < len(node.Content); i += 2 {
		key, content := node.Content[i], node.Content[i+1]
		switch decode := decoders[key.Value]; {
		case decode == nil:
			known := strings.Join(slices.Sorted(maps.Keys(decoders)), ", ")
			err = errors.Join(err, located(key, fmt.Errorf("unknown field %q; known here: %s", key.Value, known)))
		case !isBlank(content):
			err = errors.Join(err, located(content, decode(content)))
		}
	}
	return errors.Join(err, missing)
}

func decodeValue(node *yaml.Node, target reflect.Value) error {
	// The field decides what a single value is, and not its quotes: text, a list of one or a number.
	if scalar := *node; node.Kind == yaml.ScalarNode {
		switch scalar.Style, scalar.Tag, node = 0, "", &scalar; target.Kind() {
		case reflect.String:
			scalar.Tag = "!!str"
		case reflect.Slice:
			node = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{&scalar}, Line: scalar.Line}
		}
	}
	return node.Load(target.Addr().Interface(), yaml.WithKnownFields())
}

// isBlank reports whether a value counts as not given.
func isBlank(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Value == "" || node.ShortTag() == "!!null")
}

// valueOf looks a key up in a mapping.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// A lineError is a fault at a line of a recipe.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.message) }

// located gives an error the line of node, unless it knows a better one.
func located(node *yaml.Node, err error) error {
	if list, ok := err.(*yaml.LoadErrors); ok { //nolint:errorlint // a list inside a joined error is located already
		var all error
		for _, each := range list.Errors {
			all = errors.Join(all, located(node, each))
		}
		return all
	}
	if load, ok := err.(*yaml.LoadError); ok { //nolint:errorlint // as above
		if _, ours := errors.AsType[*lineError](load); ours {
			return load.Unwrap()
		}
		return &lineError{max(load.Mark.Line, node.Line, 1), load.Message}
	}
	if _, known := errors.AsType[*lineError](err); known || err == nil {
		return err
	}
	return &lineError{node.Line, err.Error()}
}
