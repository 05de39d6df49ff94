package safetensors

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

const maxJSONBytes = 256 << 20

// ReadJSON decodes one of the JSON files that lie beside a checkpoint's shards.
func ReadJSON(file tensor.File, value any) error {
	if file.Size() > maxJSONBytes {
		return fmt.Errorf("%s has %d bytes, above the limit of %d", file.Name(), file.Size(), maxJSONBytes)
	}
	data, err := io.ReadAll(textfile.NewReader(io.NewSectionReader(file, 0, file.Size())))
	if err == nil {
		err = DecodeJSON(data, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name(), err)
	}
	return nil
}

// DecodeJSON is json.Unmarshal with errors that speak of the file, not of Go's types.
func DecodeJSON(data []byte, value any) error {
	err := json.Unmarshal(data, value)
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not JSON: %w; correct the file or download it again", 1+bytes.Count(data[:bad.Offset], []byte("\n")), err)
	}
	if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := cmp.Or(bad.Field[strings.LastIndex(bad.Field, ".")+1:], "it")
		return fmt.Errorf("%s holds a JSON %s, where %s is needed; correct the file", field, bad.Value, jsonKind(bad.Type))
	}
	return err
}

func jsonKind(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt() || zero.CanUint():
		return "a whole number without a point"
	case zero.CanFloat():
		return "a number"
	}
	return cmp.Or(map[reflect.Kind]string{reflect.Bool: "true or false", reflect.String: "a string", reflect.Slice: "an array"}[t.Kind()], "an object")
}
