package recipes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

// maxTemplateBytes is a hundred times the longest chat template in use.
const maxTemplateBytes = 2 << 20

// Metadata is what a recipe sets in a GGUF. A value is a string, bool, int64,
// float64, a []any of one of those, or nil to remove the key.
type Metadata map[string]any

// UnmarshalYAML implements yaml.Unmarshaler.
func (m *Metadata) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind != yaml.MappingNode {
		return errors.New("metadata must be keys with values")
	}
	*m = Metadata{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i].Value, node.Content[i+1]
		if (*m)[key], err = metadataValue(value); err != nil {
			return located(value, fmt.Errorf("%s: %w", key, err))
		}
	}
	return nil
}

func metadataValue(node *yaml.Node) (value any, err error) {
	switch node.ShortTag() {
	case "!!null":
		return nil, nil
	case "!!bool":
		return loadAs[bool](node)
	case "!!int":
		return loadAs[int64](node)
	case "!!float":
		return loadAs[float64](node)
	case "!!map":
		return nil, errors.New("GGUF has no nested keys: write the whole dotted name")
	case "!!seq":
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			if list[i], err = metadataValue(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return node.Value, nil
}

func loadAs[T any](node *yaml.Node) (any, error) {
	var value T
	err := node.Load(&value)
	return value, err
}

// MarshalJSON keeps the point in a whole float, whose GGUF type depends on it.
func (m Metadata) MarshalJSON() ([]byte, error) {
	marked := map[string]any{}
	for key, value := range m {
		marked[key] = markFloats(value)
	}
	return json.Marshal(marked)
}

func markFloats(value any) any {
	switch v := value.(type) {
	case float64:
		if v == math.Trunc(v) {
			return json.Number(strconv.FormatFloat(v, 'f', 1, 64))
		}
	case []any:
		marked := make([]any, len(v))
		for i, item := range v {
			marked[i] = markFloats(item)
		}
		return marked
	}
	return value
}

// setMetadata applies a stage's metadata and chat template.
func setMetadata(model *tensor.Model, p *planner) error {
	for _, key := range slices.Sorted(maps.Keys(p.step.Metadata)) {
		value := p.step.Metadata[key]
		existing, present := tensor.Lookup[any](model.Metadata, key)
		switch {
		case strings.HasPrefix(key, "split."):
			return fmt.Errorf("metadata %s: split_max_size sets it", key)
		case value == nil && !present:
			return fmt.Errorf("metadata %s: the model has no such key to remove", key)
		case value == nil:
			model.Metadata.Delete(key)
			continue
		}
		typ := reflect.TypeOf(existing)
		if !present {
			typ = defaultType(key, value)
		}
		converted, err := convertValue(value, typ)
		if err != nil {
			return fmt.Errorf("metadata %s: %w", key, err)
		}
		model.Metadata.Set(key, converted.Interface())
	}
	if p.step.ChatTemplate.IsZero() {
		return nil
	}
	file, err := p.file(p.step.ChatTemplate)
	if err != nil {
		return fmt.Errorf("chat_template: %w", err)
	}
	if file.Size() > maxTemplateBytes {
		return fmt.Errorf("%s is too large for a chat template: the limit is %d bytes", file.Name(), maxTemplateBytes)
	}
	text, err := io.ReadAll(textfile.NewReader(io.NewSectionReader(file, 0, file.Size())))
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name(), err)
	}
	model.Metadata.Set("tokenizer.chat_template", strings.ReplaceAll(string(text), "\r\n", "\n"))
	return nil
}

// defaultType is the type of a key that the model lacks: the one that llama.cpp
// demands of the keys that people add, and else GGUF's usual one for the value.
func defaultType(key string, value any) reflect.Type {
	sampling, isSampling := strings.CutPrefix(key, "general.sampling.")
	switch v := value.(type) {
	case int64:
		switch {
		case isSampling && !slices.Contains([]string{"top_k", "penalty_last_n", "mirostat"}, sampling),
			strings.HasSuffix(key, "factor"), strings.HasSuffix(key, ".freq_base"):
			return reflect.TypeFor[float32]()
		case v < math.MinInt32 || v > math.MaxUint32:
			return reflect.TypeFor[int64]()
		case v < 0 || isSampling:
			return reflect.TypeFor[int32]()
		}
		return reflect.TypeFor[uint32]()
	case float64:
		return reflect.TypeFor[float32]()
	case bool:
		return reflect.TypeFor[bool]()
	case []any:
		element := reflect.TypeFor[string]()
		if len(v) > 0 {
			if _, nested := v[0].([]any); !nested {
				element = defaultType(key, v[0])
			}
		}
		if element.Kind() == reflect.Uint32 {
			element = reflect.TypeFor[int32]()
		}
		return reflect.SliceOf(element)
	}
	return reflect.TypeFor[string]()
}

// convertValue gives value a type, if that loses nothing but a float's precision.
func convertValue(value any, typ reflect.Type) (reflect.Value, error) {
	result, given := reflect.New(typ).Elem(), reflect.ValueOf(value)
	switch list, isList := value.([]any); {
	case value == nil:
	case isList && typ.Kind() == reflect.Slice:
		result = reflect.MakeSlice(typ, 0, len(list))
		for _, item := range list {
			converted, err := convertValue(item, typ.Elem())
			if err != nil {
				return result, err
			}
			result = reflect.Append(result, converted)
		}
		return result, nil
	case given.Type() == typ,
		given.CanInt() && result.CanInt() && !result.OverflowInt(given.Int()),
		given.CanInt() && result.CanUint() && given.Int() >= 0 && !result.OverflowUint(uint64(given.Int())),
		given.CanInt() && result.CanFloat(),
		given.CanFloat() && result.CanFloat() && math.Abs(given.Float()) <= math.MaxFloat32:
		return given.Convert(typ), nil
	}
	return result, fmt.Errorf("%v is not a %s (text that looks like a number needs quotes)", value, typ)
}
