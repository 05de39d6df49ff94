// Package manifest defines the receipt of a build, and checks and signs it.
package manifest

import (
	"encoding/json"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

// FormatVersion is the version of the manifests that this release writes.
const FormatVersion = 1

// The names of a build's receipts.
const (
	// FileName is the manifest of a recipe's output folder.
	FileName = "manifest.json"
	// Suffix follows the output's name in the manifest of a one-stage command.
	Suffix = ".manifest.json"
	// SumsName lists the digests of the outputs and of the manifest.
	SumsName = "SHA256SUMS"
	// TimingsName holds times and speeds. Nothing hashes it.
	TimingsName = "timings.json"
)

// A Manifest says how a set of files was made. It holds no time, host, secret or
// absolute path, so equal builds give equal manifests.
type Manifest struct {
	Version int    `json:"version" jsonschema:"format version"`
	Ingot   string `json:"ingot" jsonschema:"version of the ingot that made the files"`
	Name    string `json:"name" jsonschema:"name of the recipe"`
	// Recipe has its parameters filled in and names each source by Source.Name.
	Recipe  json.RawMessage `json:"recipe" jsonschema:"the resolved recipe"`
	Sources []Source        `json:"sources"`
	Stages  []Stage         `json:"stages"`
	Outputs []Output        `json:"outputs"`
	// Seal is set by Encode and checked by Sealed.
	Seal string `json:"seal" jsonschema:"sha256 of this file with the seal left empty"`
}

// A File is pinned by its content. Name is relative and slash-separated.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// A Source is a repository, folder or file that stages read.
type Source struct {
	Name       string `json:"name" jsonschema:"hf:owner/repo@commit[:file], builtin:name, or ./name for a local path"`
	Repository string `json:"repository,omitempty"`
	Commit     string `json:"commit,omitempty"`
	License    string `json:"license,omitempty"`
	// LicenseName and LicenseLink go with the licence "other".
	LicenseName string `json:"license_name,omitempty"`
	LicenseLink string `json:"license_link,omitempty"`
	Files       []File `json:"files" jsonschema:"the files that can change an output, sorted by name"`
	// Dropped is set where no convert stage lists them in its results.
	Dropped []string `json:"dropped,omitempty" jsonschema:"the tensors that were left out when a stage read the checkpoint as a model"`
}

// A Stage is one step of the recipe.
type Stage struct {
	ID string `json:"id"`
	Action
	Key     string          `json:"key" jsonschema:"digest of kind, algorithm, engine, device, params, metadata and inputs"`
	Notes   []string        `json:"notes,omitempty"`
	Results json.RawMessage `json:"results,omitempty" jsonschema:"what the stage measured or found; the form depends on its kind"`
}

// An Action is everything that can change a stage's result.
type Action struct {
	Kind      string `json:"kind"`
	Algorithm int    `json:"algorithm" jsonschema:"rises whenever equal inputs would give other bytes"`
	Engine    string `json:"engine,omitempty"`
	// Device is set on the stages that run a model, and on no other.
	Device   string          `json:"device,omitempty" jsonschema:"the kind of device on which a stage that runs a model repeats exactly"`
	Params   json.RawMessage `json:"params" jsonschema:"the stage's parameters without its inputs"`
	Metadata json.RawMessage `json:"metadata,omitempty" jsonschema:"GGUF metadata that the recipe set"`
	Inputs   []Input         `json:"inputs"`
}

// Pinned reports whether the stage ran a model. Such a stage repeats on its own
// kind of device only, so later stages depend on its files and not on its key.
func (a Action) Pinned() bool { return a.Device != "" }

// An Input is an earlier stage or a source, and the parameter that named it.
type Input struct {
	Param  string `json:"param"`
	Stage  string `json:"stage,omitempty"`
	Source string `json:"source,omitempty"`
	Digest string `json:"digest" jsonschema:"the source's key, the lazy stage's key, or the digest of the pinned stage's files"`
}

// An Output is a file of the build: a stage's, or a licence copied from a source.
type Output struct {
	File
	Stage   string   `json:"stage,omitempty"`
	Source  string   `json:"source,omitempty" jsonschema:"the source whose licence this is"`
	Tensors []Tensor `json:"tensors,omitempty" jsonschema:"in file order"`
}

// A Tensor is the receipt of one tensor of an output.
type Tensor struct {
	Name   string      `json:"name"`
	Type   tensor.Type `json:"type"`
	Shape  []int64     `json:"shape" jsonschema:"slowest axis first"`
	Offset int64       `json:"offset" jsonschema:"from the start of the file"`
	Size   int64       `json:"size"`
	SHA256 string      `json:"sha256"`
	From   []Span      `json:"from,omitempty"`
	Steps  []string    `json:"steps,omitempty" jsonschema:"what was done to the stored values, in order"`
	Error  float64     `json:"error,omitempty" jsonschema:"relative RMS error of the last encoding"`
}

// A Span is a stored tensor that an output tensor was made from. It lies in a
// file of a source or of a pinned stage.
type Span struct {
	Source string `json:"source,omitempty"`
	Stage  string `json:"stage,omitempty"`
	File   string `json:"file"`
	Tensor string `json:"tensor"`
	Offset int64  `json:"offset"`
	Size   int64  `json:"size"`
}

// Source finds a source by name.
func (m *Manifest) Source(name string) (Source, bool) {
	return find(m.Sources, func(s Source) bool { return s.Name == name })
}

// Stage finds a stage by id.
func (m *Manifest) Stage(id string) (Stage, bool) {
	return find(m.Stages, func(s Stage) bool { return s.ID == id })
}

// Output finds an output by name.
func (m *Manifest) Output(name string) (Output, bool) {
	return find(m.Outputs, func(o Output) bool { return o.Name == name })
}

// OutputsOf returns the files of the stage with the given id.
func (m *Manifest) OutputsOf(id string) []Output {
	return slices.DeleteFunc(slices.Clone(m.Outputs), func(o Output) bool { return o.Stage != id })
}

func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}
