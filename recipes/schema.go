package recipes

import (
	"maps"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// Schema is the JSON Schema of recipe files, made from the types that parse them.
func Schema() (*jsonschema.Schema, error) {
	pinned, err := jsonschema.For[pinnedRef](nil)
	if err != nil {
		return nil, err
	}
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[Ref]():         {AnyOf: []*jsonschema.Schema{{Type: "string"}, pinned}},
		reflect.TypeFor[Size]():        {Types: []string{"integer", "string"}},
		reflect.TypeFor[tensor.Type](): {Type: "string"},
	}}
	schema, err := jsonschema.For[Recipe](options)
	if err != nil {
		return nil, err
	}
	stage := schema.Properties["stages"].Items
	stage.Type, stage.Types = "object", nil
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		params, err := jsonschema.ForType(kinds[name].params, options)
		if err != nil {
			return nil, err
		}
		allowPlaceholders(params)
		stage.Properties[name] = params
		stage.OneOf = append(stage.OneOf, &jsonschema.Schema{Required: []string{name}})
	}
	schema.Schema, schema.Title = manifest.SchemaDialect, "ingot recipe"
	schema.Properties["version"].Minimum = new(1.0)
	schema.Properties["version"].Maximum = new(float64(FormatVersion))
	schema.Properties["params"] = &jsonschema.Schema{Type: "object", Description: "defaults for ${name}, which --set overrides; null makes one required"}
	return schema, nil
}

// allowPlaceholders lets "${name}" stand for any value below schema, and one value for a list.
func allowPlaceholders(schema *jsonschema.Schema) {
	for name, property := range schema.Properties {
		allowPlaceholders(property)
		choices := []*jsonschema.Schema{property, {Type: "string", Pattern: `\$\{`}}
		if property.Items != nil {
			allowPlaceholders(property.Items)
			property.Items = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{property.Items, choices[1].CloneSchemas()}}
			choices = append(choices, property.Items.CloneSchemas())
		}
		if property.Type != "string" && property.AnyOf == nil {
			schema.Properties[name] = &jsonschema.Schema{Description: property.Description, AnyOf: choices}
			property.Description = ""
		}
	}
}
