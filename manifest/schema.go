package manifest

import (
	"encoding/json"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ingot-build/ingot/tensor"
)

// SchemaDialect is the draft of JSON Schema that ingot's schemas follow.
const SchemaDialect = "https://json-schema.org/draft/2020-12/schema"

// Schema is the JSON Schema of manifests, made from the types that write them.
func Schema() (*jsonschema.Schema, error) {
	schema, err := jsonschema.For[Manifest](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[tensor.Type]():     {Type: "string"},
	}})
	if err != nil {
		return nil, err
	}
	schema.Schema, schema.Title = SchemaDialect, "ingot manifest"
	return schema, nil
}
