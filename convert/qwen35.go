package convert

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

// Qwen3.5 also covers 3.6 and 3.8, which keep its classes.
func init() {
	dense := architecture{
		name: "qwen35", title: "Qwen3.5",
		classes:    []string{"Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"},
		modelTypes: []string{"qwen3_5", "qwen3_5_text"},
		defaults: Config{
			HeadSize: 256, Context: 32768, NormEpsilon: 1e-6,
			AttentionInterval: 4, ConvKernel: 4, KeyHeads: 16, ValueHeads: 32, KeySize: 128, ValueSize: 128,
			Rope: Rope{Theta: 10000, Partial: 0.25, Sections: []int32{11, 11, 10}},
		},
		check: func(c *Config) error { return cmp.Or(checkDense(c), checkDeltaNet(c)) },
		layer: qwen35Layer, head: qwen35Head, vision: qwenVision, describe: describeQwen35, normsAddOne: true,
	}
	register(dense)

	moe := dense
	moe.name, moe.title = qwen35MoE, "Qwen3.5 MoE"
	moe.classes = []string{"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"}
	moe.modelTypes = []string{"qwen3_5_moe", "qwen3_5_moe_text"}
	moe.check = func(c *Config) error {
		return cmp.Or(checkExperts(c), checkSizes(size{"shared_expert_intermediate_size", c.SharedIntermediate}), checkDeltaNet(c))
	}
	register(moe)
}

const (
	qwen35MoE       = "qwen35moe"
	linearAttention = "linear_attention"
)

func checkDeltaNet(c *Config) error {
	err := checkSizes(size{"linear_num_key_heads", c.KeyHeads}, size{"linear_num_value_heads", c.ValueHeads},
		size{"linear_key_head_dim", c.KeySize}, size{"linear_value_head_dim", c.ValueSize},
		size{"linear_conv_kernel_dim", c.ConvKernel}, size{"full_attention_interval", int64(c.AttentionInterval)})
	if err != nil {
		return err
	}
	if c.ValueHeads%c.KeyHeads != 0 || c.KeySize != c.ValueSize {
		return fmt.Errorf("GGUF cannot hold linear attention with %d key heads of %d and %d value heads of %d", c.KeyHeads, c.KeySize, c.ValueHeads, c.ValueSize)
	}
	return nil
}

func (c *Config) isRecurrent(layer int) bool {
	if c.LayerTypes != nil {
		return c.LayerTypes[layer] == linearAttention
	}
	return (layer+1)%c.AttentionInterval != 0
}

func qwen35Layer(c *Config, i int) []Weight {
	if c.isRecurrent(i) {
		return qwen35Block(c, deltaNet(c))
	}
	return qwen35Block(c, gatedAttention(c))
}

func qwen35Block(c *Config, mixer []Weight) []Weight {
	mlp := c.denseMLP()
	if c.Architecture() == qwen35MoE {
		gate := weight("mlp.shared_expert_gate", "ffn_gate_inp_shexp", 1, c.Hidden).inF32().then(squeeze(0))
		mlp = slices.Concat(c.routedExperts(), c.gatedMLP("mlp.shared_expert", "_shexp", c.SharedIntermediate), []Weight{gate})
	}
	return slices.Concat(c.layerNorms("post_attention_norm"), mixer, mlp)
}

func gatedAttention(c *Config) []Weight {
	weights := c.normedAttention()
	weights[0].Shape[0] *= 2 // Each head's query is followed by its gate.
	return weights
}

func deltaNet(c *Config) []Weight {
	// Checkpoints group value heads by their key head. GGUF deals them out in
	// turns, so that value head h uses key head h mod KeyHeads.
	heads := func(skipped, size int64) order {
		return order{"reorder value heads", size, func(slot int64) int64 {
			if slot < skipped {
				return slot
			}
			slot -= skipped
			return skipped + slot%c.KeyHeads*(c.ValueHeads/c.KeyHeads) + slot/c.KeyHeads
		}}
	}
	afterKeys, values, scalars := heads(2*c.KeyHeads, c.ValueSize), heads(0, c.ValueSize), heads(0, 1)
	inner := c.ValueHeads * c.ValueSize
	channels := 2*c.KeyHeads*c.KeySize + inner
	return within("linear_attn.", "", []Weight{
		weight("in_proj_qkv", "attn_qkv", channels, c.Hidden).withRows(afterKeys),
		weight("in_proj_z", "attn_gate", inner, c.Hidden).withRows(values),
		weight("in_proj_a", "ssm_alpha", c.ValueHeads, c.Hidden).withRows(scalars),
		weight("in_proj_b", "ssm_beta", c.ValueHeads, c.Hidden).withRows(scalars),
		weight("conv1d", "ssm_conv1d", channels, 1, c.ConvKernel).withRows(afterKeys).inF32().then(squeeze(1)),
		Weight{Name: "A_log", GGUF: "ssm_a", Shape: []int64{c.ValueHeads}}.withRows(scalars).then(negatedExp),
		Weight{Name: "dt_bias", GGUF: "ssm_dt.bias", Shape: []int64{c.ValueHeads}}.withRows(scalars),
		weight("norm", "ssm_norm", c.ValueSize),
		weight("out_proj", "ssm_out", c.Hidden, inner).withColumns(values),
	})
}

func negatedExp(t tensor.Tensor) tensor.Tensor {
	return mapValues(t, "-exp", func(x float32) float32 { return float32(-exp(float64(x))) })
}

func qwen35Head(c *Config) []Weight {
	return append(within("layers.0.", "", qwen35Block(c, gatedAttention(c))),
		weight("fc", "nextn.eh_proj", c.Hidden, 2*c.Hidden),
		c.norm("pre_fc_norm_embedding", "nextn.enorm", c.Hidden),
		c.norm("pre_fc_norm_hidden", "nextn.hnorm", c.Hidden),
		c.norm("norm", "nextn.shared_head_norm", c.Hidden))
}

func describeQwen35(c *Config, set setter) {
	if c.Architecture() == qwen35MoE {
		describeExperts(c, set)
		set("expert_shared_feed_forward_length", c.SharedIntermediate)
	}
	sections := make([]int32, 4)
	copy(sections, c.Rope.Sections)
	set("rope.dimension_sections", sections)
	set("rope.dimension_count", int64(float64(float64(c.HeadSize)*c.Rope.Partial)+1e-6))
	set("ssm.conv_kernel", c.ConvKernel)
	set("ssm.state_size", c.KeySize)
	set("ssm.group_count", c.KeyHeads)
	set("ssm.time_step_rank", c.ValueHeads)
	set("ssm.inner_size", c.ValueHeads*c.ValueSize)
	recurrent := make([]bool, c.Layers)
	for i := range recurrent {
		recurrent[i] = c.isRecurrent(i)
	}
	set("attention.recurrent_layers", recurrent)
	// Older readers know only the interval, and a config may give only the list.
	set("full_attention_interval", cmp.Or(slices.Index(recurrent, false)+1, max(c.AttentionInterval, c.Layers+1)))
}
