package convert

import "fmt"

// The parts of a layer that several architectures share.

func (c *Config) projections() (q, k, v, o Weight) {
	return weight("self_attn.q_proj", "attn_q", c.Heads*c.HeadSize, c.Hidden),
		weight("self_attn.k_proj", "attn_k", c.KVHeads*c.HeadSize, c.Hidden),
		weight("self_attn.v_proj", "attn_v", c.KVHeads*c.HeadSize, c.Hidden),
		weight("self_attn.o_proj", "attn_output", c.Hidden, c.Heads*c.HeadSize)
}

// normedAttention is attention whose queries and keys are normed head by head.
// The query matrix comes first.
func (c *Config) normedAttention() []Weight {
	q, k, v, o := c.projections()
	return []Weight{q, k, v, o, c.norm("self_attn.q_norm", "attn_q_norm", c.HeadSize), c.norm("self_attn.k_norm", "attn_k_norm", c.HeadSize)}
}

// layerNorms are the norms before a layer's two halves; second is the latter's GGUF name.
func (c *Config) layerNorms(second string) []Weight {
	return []Weight{c.norm("input_layernorm", "attn_norm", c.Hidden), c.norm("post_attention_layernorm", second, c.Hidden)}
}

// gatedMLP is the gate, up and down matrices under module. suffix ends their GGUF names.
func (c *Config) gatedMLP(module, suffix string, width int64) []Weight {
	return []Weight{
		weight(module+".gate_proj", "ffn_gate"+suffix, width, c.Hidden),
		weight(module+".up_proj", "ffn_up"+suffix, width, c.Hidden),
		weight(module+".down_proj", "ffn_down"+suffix, c.Hidden, width),
	}
}

func (c *Config) denseMLP() []Weight { return c.gatedMLP("mlp", "", c.Intermediate) }

func (c *Config) routedExperts() []Weight {
	weights := c.gatedMLP("mlp.experts.*", "_exps", c.ExpertIntermediate)
	for i := range weights {
		weights[i].Shape = append([]int64{c.Experts}, weights[i].Shape...)
	}
	return append(weights, weight("mlp.gate", "ffn_gate_inp", c.Experts, c.Hidden).inF32())
}

func checkDense(c *Config) error { return checkSizes(size{"intermediate_size", c.Intermediate}) }

func checkExperts(c *Config) error {
	if c.ExpertsUsed > c.Experts {
		return fmt.Errorf("num_experts_per_tok is %d, but num_experts is %d", c.ExpertsUsed, c.Experts)
	}
	return checkSizes(size{"num_experts", c.Experts}, size{"num_experts_per_tok", c.ExpertsUsed}, size{"moe_intermediate_size", c.ExpertIntermediate})
}

// dropsWindow reports a sliding window that the architecture's GGUF form lacks.
func (c *Config) dropsWindow() bool {
	return c.UseSlidingWindow && c.SlidingWindow > 0 && c.SlidingWindow < c.Context
}

func windowCaveat(c *Config) string {
	if !c.dropsWindow() {
		return ""
	}
	return fmt.Sprintf("GGUF's %s has no sliding window, so results differ from transformers' past %d tokens", c.Architecture(), c.SlidingWindow)
}

func describeExperts(c *Config, set setter) {
	set("expert_count", c.Experts)
	set("expert_used_count", c.ExpertsUsed)
	set("expert_feed_forward_length", c.ExpertIntermediate)
}
