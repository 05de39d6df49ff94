package convert

import "slices"

func init() {
	register(architecture{
		name: "qwen3", title: "Qwen3",
		classes: []string{"Qwen3ForCausalLM"}, modelTypes: []string{"qwen3"},
		defaults: Config{HeadSize: 128, Context: 32768, NormEpsilon: 1e-6, Rope: Rope{Theta: 10000}},
		check:    checkDense, caveat: windowCaveat,
		layer: func(c *Config, _ int) []Weight {
			return slices.Concat(c.layerNorms("ffn_norm"), c.normedAttention(), c.denseMLP())
		},
	})
	register(architecture{
		name: "qwen3moe", title: "Qwen3 MoE",
		classes: []string{"Qwen3MoeForCausalLM"}, modelTypes: []string{"qwen3_moe"},
		defaults: Config{Intermediate: 6144, KVHeads: 4, Context: 32768, NormEpsilon: 1e-6, Rope: Rope{Theta: 10000}},
		check:    checkExperts,
		layer: func(c *Config, _ int) []Weight {
			return slices.Concat(c.layerNorms("ffn_norm"), c.normedAttention(), c.routedExperts())
		},
		describe: describeExperts,
		caveat: func(c *Config) string {
			if !c.NormalizeExperts {
				return "norm_topk_prob is off, but engines always rescale the chosen experts' weights, so results differ from transformers'"
			}
			return windowCaveat(c)
		},
	})
}
