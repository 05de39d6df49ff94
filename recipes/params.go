package recipes

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// typedMark, as a node's comment, says that its text began on the command line.
const typedMark = "\x00typed"

// maxDepth is several times the nesting of any stage.
const maxDepth = 32

// A placeholder is ${name}, or $${ for those two characters themselves.
var placeholder = regexp.MustCompile(`\$\$\{|\$\{([^{}]*)\}`)

// An expander copies a recipe with its aliases and parameters filled in.
type expander struct {
	params map[string]*yaml.Node
	// budget is what the copy may still take, so that aliases cannot multiply it.
	budget int
}

// expand returns a recipe without its params, which are filled in.
func expand(root *yaml.Node, set map[string]string) (*yaml.Node, error) {
	e := &expander{params: map[string]*yaml.Node{}, budget: 4 * maxRecipeBytes}
	if declared := valueOf(root, "params"); declared != nil && !isBlank(declared) {
		if err := e.declare(declared, set); err != nil {
			return nil, err
		}
		*declared = yaml.Node{Kind: yaml.ScalarNode}
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if e.params[name] == nil {
			return nil, fmt.Errorf("--set %s: %w", name, noParam(name, e.params))
		}
	}
	return e.copy(root, 0)
}

// declare reads the params in order, so that a default can use earlier ones.
func (e *expander) declare(declared *yaml.Node, set map[string]string) (err error) {
	if declared.Kind != yaml.MappingNode {
		return located(declared, errors.New("params must be names with their default values"))
	}
	for i := 0; i < len(declared.Content); i += 2 {
		name, value := declared.Content[i].Value, declared.Content[i+1]
		if e.params[name] != nil {
			return located(declared.Content[i], fmt.Errorf("%s is given twice", name))
		}
		if text, ok := set[name]; !ok {
			value, err = e.copy(value, 0)
		} else if value, err = typedValue(text, value); err != nil {
			err = fmt.Errorf("--set %s: %w", name, err)
		}
		if err != nil {
			return err
		}
		e.params[name] = value
	}
	return nil
}

func noParam(name string, params map[string]*yaml.Node) error {
	return fmt.Errorf("the recipe has no parameter %q; it has [%s]", name, strings.Join(slices.Sorted(maps.Keys(params)), " "))
}

// typedValue reads the text of --set: as a list where the default is one, and else as it is.
func typedValue(text string, fallback *yaml.Node) (*yaml.Node, error) {
	scalar := func(text string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: text, LineComment: typedMark}
	}
	switch fallback.Kind {
	case yaml.MappingNode:
		return nil, errors.New("this parameter holds fields, so change it in a copy of the recipe")
	case yaml.SequenceNode:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			text = text[1 : len(text)-1]
		}
		for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
			list.Content = append(list.Content, scalar(strings.TrimSpace(item)))
		}
		return list, nil
	case yaml.ScalarNode:
		if text == "" {
			return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str"}, nil
		}
	}
	return scalar(text), nil
}

func (e *expander) copy(node *yaml.Node, depth int) (*yaml.Node, error) {
	if e.budget -= len(node.Value) + 16; e.budget < 0 || depth > maxDepth {
		return nil, located(node, errors.New("the recipe is too large or too deeply nested once its aliases and parameters are filled in"))
	}
	if node.Kind == yaml.AliasNode {
		return e.copy(node.Alias, depth+1)
	}
	if node.Kind == yaml.ScalarNode && e.params != nil {
		return e.fill(node, depth)
	}
	result := *node
	result.Content, result.Anchor = nil, ""
	seen := map[string]bool{}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey && seen[child.Value] {
			return nil, located(child, fmt.Errorf("%s is given twice", child.Value))
		} else if isKey {
			seen[child.Value] = true
		}
		child, err := e.copy(child, depth+1)
		if err != nil {
			return nil, err
		}
		result.Content = append(result.Content, child)
	}
	return &result, nil
}

// fill replaces a scalar's placeholders. One that is the whole scalar keeps its
// parameter's type. Values are never scanned again.
func (e *expander) fill(node *yaml.Node, depth int) (*yaml.Node, error) {
	result := *node
	var text strings.Builder
	end := 0
	for _, match := range placeholder.FindAllStringSubmatchIndex(node.Value, -1) {
		text.WriteString(node.Value[end:match[0]])
		if end = match[1]; match[2] < 0 {
			text.WriteString("${")
			continue
		}
		name := node.Value[match[2]:match[3]]
		value, err := e.value(name, depth)
		switch {
		case err != nil:
			return nil, located(node, err)
		case match[0] == 0 && end == len(node.Value):
			value.Line = node.Line
			return value, nil
		case value.Kind != yaml.ScalarNode:
			return nil, located(node, fmt.Errorf("parameter %s is not a single value, so it cannot be part of a text", name))
		case match[0] == 0:
			result.LineComment = value.LineComment
		}
		text.WriteString(value.Value)
	}
	result.Value = text.String() + node.Value[end:]
	return &result, nil
}

func (e *expander) value(name string, depth int) (*yaml.Node, error) {
	params := e.params
	value := params[name]
	if value == nil {
		return nil, noParam(name, params)
	}
	if value.Kind == yaml.ScalarNode && value.ShortTag() == "!!null" {
		return nil, fmt.Errorf("parameter %s has no default: give it with --set %[1]s=VALUE", name)
	}
	e.params = nil
	defer func() { e.params = params }()
	return e.copy(value, depth+1)
}
