// Package recipes parses, plans and runs the recipes that every output comes from.
package recipes

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
)

// FormatVersion is the newest version of the recipe format.
const FormatVersion = 1

// Engines lists the values of Recipe.Engine.
var Engines = []string{"llama.cpp", "memra", "vllm"}

// A Recipe is a list of stages, with its parameters filled in.
type Recipe struct {
	Version     int      `json:"version" jsonschema:"format version"`
	Name        string   `json:"name"`
	Description string   `json:"description,omitempty"`
	Engine      string   `json:"engine,omitempty" jsonschema:"the only engine that must load the outputs"`
	Stages      []*Stage `json:"stages"`

	// path is the recipe's file, where relative sources start; "" if it has none.
	path string
}

// A Stage is one step of a recipe.
type Stage struct {
	ID string `json:"id" jsonschema:"the name by which later stages take this one's result"`
	// File is relative to the output folder. Without it a lazy stage is never written.
	File         string   `json:"file,omitempty" jsonschema:"where to write the result, inside the output folder"`
	SHA256       string   `json:"sha256,omitempty" jsonschema:"the digest that the file must have"`
	SplitMaxSize Size     `json:"split_max_size,omitempty" jsonschema:"write llama.cpp's split files of at most this size"`
	Metadata     Metadata `json:"metadata,omitempty" jsonschema:"GGUF metadata to set; null removes a key"`
	ChatTemplate Ref      `json:"chat_template,omitzero" jsonschema:"a file that replaces the chat template"`
	// Params is a pointer to one kind's parameters, such as *Convert.
	Params Params `json:"-"`

	line int
}

// New returns the recipe of a command that runs these stages.
func New(name string, stages ...*Stage) *Recipe {
	return &Recipe{Version: FormatVersion, Name: name, Stages: stages}
}

// MarshalJSON puts the parameters under the name of their kind.
func (s *Stage) MarshalJSON() ([]byte, error) {
	type plain Stage
	data, err := json.Marshal((*plain)(s))
	if err != nil {
		return nil, err
	}
	params, err := json.Marshal(s.Params)
	return fmt.Appendf(data[:len(data)-1], ",%q:%s}", kindOf(s.Params).name, params), err
}

var isID = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN_.-]*$`).MatchString

// check finds the faults that show without opening a source.
func (r *Recipe) check() error {
	r.Engine = strings.ToLower(r.Engine)
	switch {
	case r.Engine != "" && !slices.Contains(Engines, r.Engine):
		return fmt.Errorf("unknown engine %q: use %s, or leave it out", r.Engine, strings.Join(Engines, ", "))
	case len(r.Stages) == 0:
		return errors.New("the recipe has no stages")
	}
	seen := map[string]bool{}
	for _, stage := range r.Stages {
		if seen[stage.ID] {
			return r.blame(stage, errors.New("an earlier stage has the same id"))
		}
		seen[stage.ID] = true
		if err := stage.check(); err != nil {
			return r.blame(stage, err)
		}
	}
	return nil
}

func (s *Stage) check() (err error) {
	if !isID(s.ID) {
		return errors.New("an id is made of letters, digits, dots, dashes and underscores")
	}
	if s.Params == nil {
		return fmt.Errorf("say what the stage does with one of: %s", strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	}
	if s.File != "." {
		s.File = strings.TrimPrefix(s.File, "./")
	}
	if s.File != "" && s.File != "." {
		if err := manifest.CheckName(s.File); err != nil {
			return fmt.Errorf("file: %w", err)
		}
	}
	s.SHA256, err = parseDigest(s.SHA256)
	return err
}

// parseDigest accepts an optional digest as tools print it.
func parseDigest(text string) (string, error) {
	digest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	if digest != "" && !cache.IsDigest(digest) {
		return "", fmt.Errorf("sha256 %q is not 64 hexadecimal digits", text)
	}
	return digest, nil
}

// blame says where in the recipe an error belongs. A command's only stage needs no name.
func (r *Recipe) blame(stage *Stage, err error) error {
	switch {
	case err == nil || stage.line == 0 && len(r.Stages) == 1:
		return err
	case stage.line == 0 || r.path == "":
		return fmt.Errorf("stage %s: %w", stage.ID, err)
	}
	return fmt.Errorf("%s: line %d: stage %s: %w", r.path, stage.line, stage.ID, err)
}
