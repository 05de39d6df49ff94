// Package convert turns checkpoints, as transformers saves them, into models in
// GGUF's layout. It reads only headers; tensors are transformed as they are read.
package convert

import (
	"errors"
	"strings"

	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// A Checkpoint is a config and lazy tensors in the layout that transformers uses.
type Checkpoint struct {
	Config *Config
	// Tensors are as stored: under their full names, and still packed if quantized.
	Tensors []tensor.Tensor
	// Folder supplies the tokenizer and the other small files.
	Folder tensor.Folder
}

// Open reads a checkpoint's config and the headers of its shards.
func Open(folder tensor.Folder) (*Checkpoint, error) {
	config, err := ReadConfig(folder)
	if err != nil {
		return nil, err
	}
	tensors, err := safetensors.Open(folder)
	if errors.Is(err, safetensors.ErrNoShards) {
		return nil, ExplainFolder(folder, safetensors.ErrNoShards)
	}
	if err != nil {
		return nil, err
	}
	return &Checkpoint{Config: config, Tensors: tensors, Folder: folder}, nil
}

// ShortName removes the wrappers, such as "model.language_model.", that differ
// between releases of one architecture.
func ShortName(name string) string {
	for _, wrapper := range []string{"base_model.", "model.", "language_model.", "model."} {
		name = strings.TrimPrefix(name, wrapper)
	}
	return name
}

// A Part is one of the networks that a checkpoint can hold.
type Part string

// The parts of a checkpoint.
const (
	Trunk  Part = "trunk"
	Head   Part = "head"
	Vision Part = "vision"
)

const headPrefix = "mtp."

// PartOf tells from a checkpoint tensor's name which part it belongs to.
func PartOf(name string) Part {
	switch first, _, _ := strings.Cut(ShortName(name), "."); first {
	case "mtp":
		return Head
	case "visual", "vision_tower", "multi_modal_projector":
		return Vision
	}
	return Trunk
}

// Part returns the stored tensors of one part.
func (c *Checkpoint) Part(part Part) (tensors []tensor.Tensor) {
	for _, t := range c.Tensors {
		if PartOf(t.Name) == part {
			tensors = append(tensors, t)
		}
	}
	return tensors
}
