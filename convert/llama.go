package convert

import (
	"fmt"
	"slices"
)

// Mistral is Llama in all but its defaults, and GGUF calls both "llama".
func init() {
	llama := architecture{
		name: "llama", title: "Llama",
		classes: []string{"LlamaForCausalLM", "LLaMAForCausalLM"}, modelTypes: []string{"llama"},
		defaults: Config{Context: 2048, NormEpsilon: 1e-6, Rope: Rope{Theta: 10000}},
		check:    checkLlama, layer: llamaLayer, describe: describeLlama,
	}
	register(llama)

	mistral := llama
	mistral.title, mistral.classes, mistral.modelTypes = "Mistral", []string{"MistralForCausalLM"}, []string{"mistral"}
	mistral.defaults.Context, mistral.defaults.KVHeads, mistral.defaults.UseSlidingWindow = 131072, 8, true
	mistral.caveat = windowCaveat
	register(mistral)
}

func checkLlama(c *Config) error {
	if c.HeadSize%2 != 0 {
		return fmt.Errorf("head_dim is %d, but rotation needs an even size", c.HeadSize)
	}
	return checkDense(c)
}

func llamaLayer(c *Config, _ int) []Weight {
	// transformers rotates value i of a head with value i+half; GGUF's llama rotates neighbours.
	pairs := order{"interleave rotary halves", 1, func(row int64) int64 {
		i := row % c.HeadSize
		return row - i + i%2*(c.HeadSize/2) + i/2
	}}
	q, k, v, o := c.projections()
	matrices := append(c.denseMLP(), q.withRows(pairs), k.withRows(pairs), v, o)
	weights := slices.Concat(c.layerNorms("ffn_norm"), matrices)
	for _, matrix := range matrices {
		weights = append(weights, matrix.bias().optional())
	}
	return weights
}

func describeLlama(c *Config, set setter) {
	set("vocab_size", c.Vocabulary)
	set("rope.dimension_count", c.HeadSize)
}
