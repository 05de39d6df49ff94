package recipes

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
)

// A Ref names a stage's input: an earlier stage, or else a source. The zero Ref
// is an input that was not given.
type Ref struct {
	Name string
	// SHA256, if set, is the digest that a source must have.
	SHA256 string

	// typed marks a name from the command line, which starts at the working
	// folder.
	typed bool
	// NewPlan sets one of these.
	step   *step
	source *sourceFolder
}

// From is the Ref to a source named on the command line; "" gives the zero Ref.
func From(spec string) Ref { return Ref{Name: spec, typed: true} }

// IsZero reports whether the input was left out.
func (r Ref) IsZero() bool { return r.Name == "" }

type pinnedRef struct {
	Source string `json:"source" jsonschema:"a folder, a file, hf:owner/repo[@revision][:file] or builtin:name"`
	SHA256 string `json:"sha256,omitempty" jsonschema:"the digest that the source must have"`
}

// UnmarshalYAML reads a name, or a mapping of source and sha256.
func (r *Ref) UnmarshalYAML(node *yaml.Node) (err error) {
	*r = Ref{}
	if node.Kind == yaml.ScalarNode {
		r.Name, r.typed = node.Value, node.LineComment == typedMark
		return nil
	}
	var pinned pinnedRef
	if err := decodeFields(node, &pinned, nil); err != nil {
		return err
	}
	r.Name, r.typed = pinned.Source, valueOf(node, "source").LineComment == typedMark
	r.SHA256, err = parseDigest(pinned.SHA256)
	return err
}

// MarshalJSON writes a resolved source under the name that the manifest gives it.
func (r Ref) MarshalJSON() ([]byte, error) {
	if r.source != nil {
		r.Name = r.source.record.Name
	}
	if r.SHA256 != "" {
		return json.Marshal(pinnedRef{r.Name, r.SHA256})
	}
	return json.Marshal(r.Name)
}

// eachRef visits every Ref in v, with the path of JSON names that leads to it.
func eachRef(v reflect.Value, path string, visit func(path string, ref *Ref)) {
	switch v.Kind() {
	case reflect.Pointer:
		eachRef(v.Elem(), path, visit)
	case reflect.Slice:
		for i := range v.Len() {
			eachRef(v.Index(i), fmt.Sprintf("%s[%d]", path, i), visit)
		}
	case reflect.Struct:
		if ref, ok := v.Addr().Interface().(*Ref); ok {
			visit(path, ref)
			return
		}
		if path != "" {
			path += "."
		}
		for _, field := range fieldsOf(v.Type()) {
			eachRef(v.FieldByIndex(field.index), path+field.name, visit)
		}
	}
}

// A Size is a number of bytes, written as 5000000000, 5G, 5 GB or 4.7GiB.
type Size int64

// Set parses a size. It makes *Size a flag value.
func (s *Size) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 5000000000, 5G or 4.7GiB", text)
	}
	*s = Size(bytes)
	return nil
}

func (s Size) String() string { return strconv.FormatInt(int64(s), 10) }

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *Size) UnmarshalYAML(node *yaml.Node) error { return s.Set(node.Value) }
