package graft

import (
	"errors"
	"maps"
	"slices"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// A Source is one file of a folder or, when File is empty, the checkpoint in it.
type Source struct {
	Folder tensor.Folder
	File   string
}

func (s Source) isGGUF() bool { return s.File != "" && !safetensors.IsFile(s.File) }

// Model returns a file's metadata and tensors as they are stored, and a checkpoint converted.
func (s Source) Model() (*tensor.Model, error) {
	switch {
	case s.File == "":
		return convert.Load(s.Folder, "")
	case s.isGGUF():
		return gguf.Open(s.Folder, s.File)
	}
	file, err := s.Folder.Open(s.File)
	if err != nil {
		return nil, err
	}
	tensors, metadata, err := safetensors.Read(file)
	model := &tensor.Model{Tensors: tensors}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		model.Metadata = append(model.Metadata, tensor.Entry{Key: key, Value: metadata[key]})
	}
	return model, err
}

// stored reads the headers of a source in safetensors form. Of a folder's shards
// it opens those that hold a wanted tensor, and names the tensors of the others.
func (s Source) stored(wanted func(name string) bool) (tensors []tensor.Tensor, unread []string, err error) {
	if s.File == "" {
		tensors, unread, err = safetensors.OpenSome(s.Folder, wanted)
		if errors.Is(err, safetensors.ErrNoShards) {
			err = convert.ExplainFolder(s.Folder, safetensors.ErrNoShards)
		}
		return tensors, unread, err
	}
	model, err := s.Model()
	if err != nil {
		return nil, nil, err
	}
	return model.Tensors, nil, nil
}

// Take returns censuses that can be compared. They list tensors as stored,
// except that a checkpoint is converted when another source is a GGUF.
func Take(sources ...Source) ([]Census, error) {
	var censuses []Census
	for _, s := range sources {
		if slices.ContainsFunc(sources, Source.isGGUF) {
			model, err := s.Model()
			if err != nil {
				return nil, err
			}
			censuses = append(censuses, OfModel(model))
			continue
		}
		tensors, _, err := s.stored(func(string) bool { return true })
		if err != nil {
			return nil, err
		}
		censuses = append(censuses, OfCheckpoint(tensors))
	}
	return censuses, nil
}
