package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

const headsKey = "nextn_predict_layers"

// A setter sets a key under some prefix. It stores an int or int64 as GGUF's
// usual uint32, and a float64 as float32.
type setter func(key string, value any)

func setterOf(model *tensor.Model, prefix string) setter {
	return func(key string, value any) {
		switch number := value.(type) {
		case int:
			value = uint32(number)
		case int64:
			value = uint32(number)
		case float64:
			value = float32(number)
		}
		model.Metadata.Set(prefix+key, value)
	}
}

// describe sets all metadata but the tokenizer's, as for a model without a head.
func (c *Checkpoint) describe(model *tensor.Model) error {
	config := c.Config
	general := setterOf(model, "general.")
	general("architecture", config.Architecture())
	general("type", "model")
	label := sizeLabel(model.Tensors, config)
	general("name", config.architecture.title+" "+label)
	general("size_label", label)
	if err := describeSampling(c.Folder, general); err != nil {
		return err
	}
	config.describe(model)
	describeTypes(model)
	return nil
}

// describe sets the keys under the architecture's name.
func (c *Config) describe(model *tensor.Model) {
	set := setterOf(model, model.Key(""))
	set("block_count", c.Layers)
	set("context_length", c.Context)
	set("embedding_length", c.Hidden)
	if c.Intermediate > 0 {
		set("feed_forward_length", c.Intermediate)
	}
	set("attention.head_count", c.Heads)
	set("attention.head_count_kv", c.KVHeads)
	set("attention.key_length", c.HeadSize)
	set("attention.value_length", c.HeadSize)
	set("attention.layer_norm_rms_epsilon", c.NormEpsilon)
	if c.dropsWindow() {
		// llama.cpp does not read this here; ingot's engine stops at it.
		set("attention.sliding_window", c.SlidingWindow)
	}
	describeRope(c, set)
	if c.architecture.describe != nil {
		c.architecture.describe(c, set)
	}
}

// DeclareHeads makes a model's metadata say that count MTP blocks follow its
// trunk. Arrays with a value for each block get zero values for them.
func DeclareHeads(model *tensor.Model, count int) {
	trunk, _ := model.Blocks()
	for i, entry := range model.Metadata {
		if old := reflect.ValueOf(entry.Value); IsPerBlock(model, entry.Key) {
			resized := reflect.MakeSlice(old.Type(), trunk+count, trunk+count)
			reflect.Copy(resized.Slice(0, trunk), old)
			model.Metadata[i].Value = resized.Interface()
		}
	}
	set := setterOf(model, model.Key(""))
	set("block_count", trunk+count)
	// The key always follows block_count, so that a graft and a conversion give one file.
	model.Metadata.Delete(model.Key(headsKey))
	if count > 0 {
		at := slices.IndexFunc(model.Metadata, func(e tensor.Entry) bool { return e.Key == model.Key("block_count") })
		model.Metadata = slices.Insert(model.Metadata, at+1, tensor.Entry{Key: model.Key(headsKey), Value: uint32(count)})
	}
}

// IsPerBlock reports whether a key is an array with a value for each of the model's blocks.
func IsPerBlock(model *tensor.Model, key string) bool {
	trunk, heads := model.Blocks()
	if !strings.HasPrefix(key, model.Key("")) || key == model.Key("rope.dimension_sections") || min(trunk, heads) < 0 {
		return false
	}
	value, _ := tensor.Lookup[any](model.Metadata, key)
	array := reflect.ValueOf(value)
	return array.Kind() == reflect.Slice && array.Len() == trunk+heads
}

// describeTypes names the file after NVFP4 if it holds any, and otherwise after
// the commoner 16-bit type, or F32 if it holds neither.
func describeTypes(model *tensor.Model) {
	values := map[tensor.Type]int64{}
	for _, t := range model.Tensors {
		values[t.Type] += t.Values()
	}
	fileType := 0
	switch {
	case values[tensor.NVFP4] > 0:
		fileType = 39
	case values[tensor.BF16] > values[tensor.F16]:
		fileType = 32
	case values[tensor.F16] > 0:
		fileType = 1
	}
	general := setterOf(model, "general.")
	general("file_type", fileType)
	general("quantization_version", 2)
}

// sizeLabel counts the trunk's parameters, as in "9.0B" or "35B".
func sizeLabel(tensors []tensor.Tensor, config *Config) string {
	var count float64
	for _, t := range tensors {
		if block, _ := tensor.BlockOf(t.Name); block < config.Layers {
			count += float64(t.Values())
		}
	}
	unit := 0
	for count /= 1000; count >= 999.5 && unit < 3; count /= 1000 {
		unit++
	}
	if count < 9.95 {
		return fmt.Sprintf("%.1f%c", count, "KMBT"[unit])
	}
	return fmt.Sprintf("%.0f%c", count, "KMBT"[unit])
}

func describeSampling(folder tensor.Folder, general setter) error {
	var sampling struct {
		TopK        *int32   `json:"top_k"`
		TopP        *float32 `json:"top_p"`
		MinP        *float32 `json:"min_p"`
		Temperature *float32 `json:"temperature"`
	}
	if err := readOptionalJSON(folder, "generation_config.json", &sampling); err != nil {
		return err
	}
	setPresent(general, "sampling.top_k", sampling.TopK)
	setPresent(general, "sampling.top_p", sampling.TopP)
	setPresent(general, "sampling.min_p", sampling.MinP)
	setPresent(general, "sampling.temp", sampling.Temperature)
	return nil
}

func readOptionalJSON(folder tensor.Folder, name string, value any) error {
	file, err := folder.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return safetensors.ReadJSON(file, value)
}
