package convert

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

func init() {
	register(architecture{
		name: "gemma3", title: "Gemma 3",
		classes:    []string{"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"},
		modelTypes: []string{"gemma3", "gemma3_text"},
		// The multimodal releases leave most of these out of their configs.
		defaults: Config{
			Vocabulary: 262208, Heads: 8, KVHeads: 4, HeadSize: 256, Context: 131072, NormEpsilon: 1e-6, Tied: true,
			Activation: "gelu_pytorch_tanh", SlidingWindow: 4096, SlidingWindowPattern: gemma3Period, QueryScalar: 256,
			Rope: Rope{Theta: 1e6, LocalTheta: 1e4},
		},
		check: checkGemma3, layer: gemma3Layer, describe: describeGemma3, caveat: gemma3Caveat, normsAddOne: true,
	})
}

// gemma3Period is the distance between layers without a window, where a GGUF does not give it.
const gemma3Period = 6

// windowPeriod is the distance between layers without a window. A list of layer types overrides the pattern.
func (c *Config) windowPeriod() int {
	if c.LayerTypes == nil {
		return c.SlidingWindowPattern
	}
	return cmp.Or(slices.Index(c.LayerTypes, "full_attention")+1, max(gemma3Period, c.Layers+1))
}

func gemma3Caveat(c *Config) string {
	assumed := c.HeadSize
	if c.Layers == 62 { // llama.cpp knows the 27B model by its depth.
		assumed = c.Hidden / c.Heads
	}
	if c.QueryScalar == float64(assumed) {
		return ""
	}
	return fmt.Sprintf("query_pre_attn_scalar is %g, but GGUF cannot say so and engines use %d, so results differ from transformers'", c.QueryScalar, assumed)
}

func checkGemma3(c *Config) error {
	if c.AttentionSoftcap != 0 {
		return errors.New("attn_logit_softcapping is set, but GGUF's gemma3 has none")
	}
	for i, kind := range c.LayerTypes {
		if (kind == "full_attention") != ((i+1)%c.windowPeriod() == 0) {
			return errors.New("layer_types does not repeat at a fixed distance, as GGUF's gemma3 needs")
		}
	}
	return cmp.Or(checkDense(c), checkSizes(size{"sliding_window_pattern", int64(c.windowPeriod())}))
}

func gemma3Layer(c *Config, _ int) []Weight {
	return slices.Concat(c.layerNorms("post_attention_norm"), c.normedAttention(), c.denseMLP(), []Weight{
		c.norm("pre_feedforward_layernorm", "ffn_norm", c.Hidden),
		c.norm("post_feedforward_layernorm", "post_ffw_norm", c.Hidden),
	})
}

func describeGemma3(c *Config, set setter) {
	set("rope.freq_base_swa", c.Rope.LocalTheta)
	if c.FinalSoftcap != 0 {
		set("final_logit_softcapping", c.FinalSoftcap)
	}
	if c.windowPeriod() != 1 {
		set("attention.sliding_window", c.SlidingWindow)
	}
	if c.windowPeriod() != gemma3Period {
		set("attention.sliding_window_pattern", c.windowPeriod())
	}
}
