package convert

import (
	"errors"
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
			Activation: "gelu_pytorch_tanh", SlidingWindow: 4096, SlidingWindowPattern: 6, Rope: Rope{Theta: 1e6, LocalTheta: 1e4},
		},
		check: checkGemma3, layer: gemma3Layer, describe: describeGemma3, normsAddOne: true,
	})
}

func checkGemma3(c *Config) error {
	if c.AttentionSoftcap != 0 {
		return errors.New("attn_logit_softcapping is set, but GGUF's gemma3 has none")
	}
	return checkDense(c)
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
	if c.SlidingWindowPattern != 1 {
		set("attention.sliding_window", c.SlidingWindow)
	}
}
