package convert

import "slices"

func init() {
	register(architecture{
		name: "qwen2", title: "Qwen2",
		classes: []string{"Qwen2ForCausalLM"}, modelTypes: []string{"qwen2"},
		defaults: Config{Context: 32768, NormEpsilon: 1e-6, Rope: Rope{Theta: 10000}},
		check:    checkDense, caveat: windowCaveat,
		layer: func(c *Config, _ int) []Weight {
			q, k, v, o := c.projections()
			return slices.Concat(c.layerNorms("ffn_norm"), []Weight{q, k, v, o, q.bias(), k.bias(), v.bias()}, c.denseMLP())
		},
	})
}
