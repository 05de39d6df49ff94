package convert

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// VisionConfig describes the vision tower of a Qwen3.5 checkpoint.
type VisionConfig struct {
	Depth        int64 `json:"depth"`
	Hidden       int64 `json:"hidden_size"`
	Intermediate int64 `json:"intermediate_size"`
	Heads        int64 `json:"num_heads"`
	Patch        int64 `json:"patch_size"`
	Merge        int64 `json:"spatial_merge_size"`
	Positions    int64 `json:"num_position_embeddings"`
}

const (
	patchName = "v.patch_embd.weight"
	// A patch spans two video frames, which GGUF keeps as two tensors.
	frames = 2
	colors = 3
)

func (v *VisionConfig) check() error {
	if v.Depth > maxLayers || v.Merge > 64 || v.Patch > 1024 {
		return fmt.Errorf("vision_config's depth %d, spatial_merge_size %d or patch_size %d is too large", v.Depth, v.Merge, v.Patch)
	}
	return checkSizes(size{"vision_config.depth", v.Depth}, size{"vision_config.hidden_size", v.Hidden},
		size{"vision_config.intermediate_size", v.Intermediate}, size{"vision_config.num_heads", v.Heads},
		size{"vision_config.patch_size", v.Patch}, size{"vision_config.spatial_merge_size", v.Merge},
		size{"vision_config.num_position_embeddings", v.Positions})
}

func qwenVision(c *Config) []Weight {
	v := c.Vision
	merged := v.Hidden * v.Merge * v.Merge
	weights := []Weight{
		weight("patch_embed.proj", "v.patch_embd", v.Hidden, colors, frames, v.Patch, v.Patch),
		weight("merger.norm", "v.post_ln", v.Hidden),
		weight("merger.linear_fc1", "mm.0", merged, merged),
		weight("merger.linear_fc2", "mm.2", c.Hidden, merged),
	}
	for i := range v.Depth {
		number := strconv.FormatInt(i, 10) + "."
		weights = append(weights, within("blocks."+number, "v.blk."+number, []Weight{
			weight("norm1", "ln1", v.Hidden),
			weight("norm2", "ln2", v.Hidden),
			weight("attn.qkv", "attn_qkv", 3*v.Hidden, v.Hidden),
			weight("attn.proj", "attn_out", v.Hidden, v.Hidden),
			weight("mlp.linear_fc1", "ffn_up", v.Intermediate, v.Hidden),
			weight("mlp.linear_fc2", "ffn_down", v.Hidden, v.Intermediate),
		})...)
	}
	for _, w := range weights {
		weights = append(weights, w.bias())
	}
	return within("visual.", "", append(weights, weight("pos_embed", "v.position_embd", v.Positions, v.Hidden).inF32()))
}

// towerNote says that a language model leaves out a tower of that many tensors.
func (c *Config) towerNote(tensors int) string {
	note := fmt.Sprintf("the vision tower's %d tensors are left out", tensors)
	if c.architecture.vision != nil {
		note += "; ingot convert --mmproj writes them as a file of their own"
	}
	return note
}

// ConvertVision plans the vision tower as llama.cpp's mmproj file. Of the
// options only Type applies.
func (c *Checkpoint) ConvertVision(options Options) (*Result, error) {
	result, err := c.convertVision(options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Folder.Name(), err)
	}
	return result, nil
}

func (c *Checkpoint) convertVision(options Options) (*Result, error) {
	if c.Config.architecture.vision == nil || c.Config.Vision == nil || c.Part(Vision) == nil {
		return nil, errors.New("there is no Qwen3.5 vision tower to make an mmproj file from")
	}
	if err := cmp.Or(options.Check(), c.Config.Vision.check()); err != nil {
		return nil, err
	}
	m := newMapper(c.Config, options.Type, c.Part(Vision))
	if err := m.convert(c.Config.VisionWeights()); err != nil {
		return nil, err
	}
	model := &tensor.Model{Tensors: slices.Concat(splitFrames(m.converted[0]), m.converted[1:])}
	slices.SortFunc(model.Tensors, quantize.FileOrder)
	if err := c.describeVision(model); err != nil {
		return nil, err
	}
	return &Result{Model: model, Dropped: m.dropped}, nil
}

func splitFrames(patches tensor.Tensor) (parts []tensor.Tensor) {
	if patches.Type != tensor.F16 { // llama.cpp's convolution has no BF16 form.
		patches = cast(patches, tensor.F32)
	}
	shape := slices.Delete(slices.Clone(patches.Shape), 2, 3)
	side := shape[2]
	for frame, suffix := range [frames]string{"", ".1"} {
		part := pickRows(patches, order{fmt.Sprint("frame ", frame), 1, func(row int64) int64 {
			return (row/side*frames+int64(frame))*side + row%side
		}}, shape)
		part.Name = patchName + suffix
		parts = append(parts, part)
	}
	return parts
}

func (c *Checkpoint) describeVision(model *tensor.Model) error {
	type normalization struct {
		Mean      []float32 `json:"image_mean"`
		Deviation []float32 `json:"image_std"`
	}
	var image normalization
	nested := struct {
		Image *normalization `json:"image_processor"`
	}{&image}
	err := cmp.Or(readOptionalJSON(c.Folder, "preprocessor_config.json", &image), readOptionalJSON(c.Folder, "processor_config.json", &nested))
	if err != nil {
		return err
	}
	if len(image.Mean) != colors || len(image.Deviation) != colors {
		return errors.New("no preprocessor_config.json gives image_mean and image_std; copy that file from the base model")
	}
	set := setterOf(model, "")
	set("general.architecture", "clip")
	set("general.type", "mmproj")
	set("general.name", c.Config.architecture.title+" vision tower")
	set("clip.has_vision_encoder", true)
	set("clip.projector_type", "qwen3vl_merger")
	set("clip.use_gelu", true)

	v := c.Config.Vision
	set = setterOf(model, "clip.vision.")
	set("projection_dim", c.Config.Hidden)
	set("image_size", int64(math.Sqrt(float64(v.Positions))*float64(v.Patch)))
	set("patch_size", v.Patch)
	set("embedding_length", v.Hidden)
	set("feed_forward_length", v.Intermediate)
	set("block_count", v.Depth)
	set("attention.head_count", v.Heads)
	set("attention.layer_norm_epsilon", c.Config.NormEpsilon)
	set("image_mean", image.Mean)
	set("image_std", image.Deviation)
	set("spatial_merge_size", v.Merge)
	set("is_deepstack_layers", make([]bool, v.Depth))
	describeTypes(model)
	return nil
}
