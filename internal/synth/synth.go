// Package synth makes seeded checkpoints of any geometry, with random weights,
// for tests and benchmarks. The same spec gives the same bytes everywhere.
package synth

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// A Spec describes a checkpoint.
type Spec struct {
	Class, ModelType string
	// Config holds the language model's fields of config.json, and VisionConfig the tower's.
	Config, VisionConfig map[string]any
	// Quantization is written as quantization_config; PutTensors supplies weights to match.
	Quantization map[string]any
	Seed         uint64
	// Head and Vision put those parts in the shards. The config declares them either way.
	Head, Vision bool
	// FusedExperts stores a trunk layer's experts in two tensors. A head's are always apart.
	FusedExperts bool
	// Shards is the number of files of about equal size; 0 means 1.
	Shards int
}

// Must returns the folder of a geometry, after any changes to its spec.
func Must(tb testing.TB, geometry string, changes ...func(*Spec)) *Folder {
	tb.Helper()
	spec, err := Geometry(geometry)
	if err != nil {
		tb.Fatal(err)
	}
	for _, change := range changes {
		change(&spec)
	}
	folder, err := spec.Folder()
	if err != nil {
		tb.Fatal(err)
	}
	return folder
}

// Folder plans the checkpoint. Its weights are made as they are read.
func (s Spec) Folder() (*Folder, error) {
	configJSON, err := json.MarshalIndent(s.config(), "", "  ")
	if err != nil {
		return nil, err
	}
	config, err := convert.ParseConfig(configJSON)
	if err != nil {
		return nil, err
	}
	folder := Empty()
	folder.Put(convert.ConfigName, configJSON)
	if s.Vision {
		folder.Put("preprocessor_config.json", []byte(`{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}`))
	}
	if s.ModelType == "mistral" || s.ModelType == "gemma3_text" {
		putSentencePiece(folder, int(config.Vocabulary))
	} else {
		putBPE(folder, int(config.Vocabulary), config.Architecture())
	}
	return folder, folder.PutTensors(s.tensors(config), max(s.Shards, 1))
}

func (s Spec) config() fields {
	top := fields{"architectures": []string{s.Class}, "model_type": s.ModelType, "dtype": "bfloat16"}
	if s.Quantization != nil {
		top["quantization_config"] = s.Quantization
	}
	if s.VisionConfig == nil {
		return with(s.Config, top)
	}
	return with(top, fields{
		"tie_word_embeddings": s.Config["tie_word_embeddings"],
		"text_config":         with(s.Config, fields{"model_type": s.ModelType + "_text"}),
		"vision_config":       with(s.VisionConfig, fields{"out_hidden_size": s.Config["hidden_size"]}),
	})
}

func (s Spec) tensors(config *convert.Config) (tensors []tensor.Tensor) {
	random := newGenerator(s.Seed)
	add := func(prefix string, w convert.Weight, fused bool) {
		switch {
		case w.Optional:
		case !w.IsStack():
			tensors = append(tensors, random.tensor(prefix+w.Name, w, w.Shape...))
		case !fused:
			for i := range w.Shape[0] {
				tensors = append(tensors, random.tensor(prefix+w.Expert(i), w, w.Shape[1:]...))
			}
		case strings.Contains(w.Name, "gate_proj"):
			name := strings.Replace(w.Name, "*.gate_proj.weight", "gate_up_proj", 1)
			tensors = append(tensors, random.tensor(prefix+name, w, w.Shape[0], 2*w.Shape[1], w.Shape[2]))
		case strings.Contains(w.Name, "down_proj"):
			tensors = append(tensors, random.tensor(prefix+strings.Replace(w.Name, "*.down_proj.weight", "down_proj", 1), w, w.Shape...))
		}
	}
	prefix := "model."
	if s.VisionConfig != nil {
		prefix = "model.language_model."
	}
	for _, w := range config.TrunkWeights() {
		if w.Name == "lm_head.weight" {
			add("", w, false)
		} else {
			add(prefix, w, s.FusedExperts)
		}
	}
	if s.Vision {
		for _, w := range config.VisionWeights() {
			add("model.", w, false)
		}
	}
	if s.Head {
		for _, w := range config.HeadWeights() {
			add("", w, false)
		}
	}
	return tensors
}

// PutTensors replaces the folder's weights, which it cuts into at most the given number of shards.
func (f *Folder) PutTensors(tensors []tensor.Tensor, shards int) error {
	total, placed := tensor.TotalBytes(tensors), int64(0)
	groups := [][]tensor.Tensor{nil}
	for _, t := range tensors {
		if placed > 0 && len(groups) < shards && placed+t.Bytes()/2 > total*int64(len(groups))/int64(shards) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], t)
		placed += t.Bytes()
	}
	planned, index, err := safetensors.PlanShards(groups)
	if err != nil {
		return err
	}
	for name := range f.files {
		if strings.HasSuffix(name, ".safetensors") {
			f.Remove(name)
		}
	}
	for _, shard := range planned {
		f.PutFile(shard.Name, shard.File)
	}
	f.Put(safetensors.IndexName, index)
	return nil
}
