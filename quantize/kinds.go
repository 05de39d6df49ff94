package quantize

import (
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A kind is a role that the mixes treat alike in every architecture.
type kind int

const (
	other kind = iota
	embeddings
	output
	values
	keys
	attentionOutput
	down
)

func kindOf(name string) kind {
	switch {
	case name == "output.weight":
		return output
	case name == "token_embd.weight" || name == "per_layer_token_embd.weight":
		return embeddings
	case containsAny(name, "attn_v.weight", "attn_qkv.weight", "attn_qkv_gate.weight", "attn_kv_b.weight"):
		return values
	case strings.Contains(name, "attn_k.weight"):
		return keys
	case strings.Contains(name, "attn_output.weight"):
		return attentionOutput
	case strings.Contains(name, "ffn_down"):
		return down
	}
	return other
}

func containsAny(name string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
}

// keptParts mark the tensors that llama.cpp needs unquantized, or that are too
// small to be worth it. A leading ^ stands for the start of the name.
var keptParts = []string{
	"_norm.weight", "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "engram_gate.weight",
	"altup", "laurel", "per_layer_model_proj", "^position_embd.weight", "^token_types.weight",
	"ssm_conv1d", "shortconv.conv.weight", "conv2d_spatial.weight", "^a.conv1d.", "conv_dw", "^a.gen.wav.quant.",
	"indexer.k_proj.weight", "indexer.q_proj.weight", "attn_rel_b.weight",
	"time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight",
	"time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight",
	"time_mix_a0.weight", "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
	"time_mix_decay_w1.weight", "time_mix_decay_w2.weight", "time_mix_lerp_fused.weight",
	".position_embd", "sam.pos_embd", "sam.neck.", "sam.net_", ".rel_pos", ".patch_embd", ".patch_merger",
	"a.rvq.codebook", "mm.a.code_embd",
}

var (
	indexerParts = []string{"indexer.attn_q_b", "indexer.attn_k", "indexer.proj"}
	inklingParts = []string{"_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_"}
)

var keptPartsByArchitecture = map[string][]string{
	"glm5-next": append([]string{
		"hc_", "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight",
		"ssm_g_b.weight", "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
	}, indexerParts...),
	"inkling2":       inklingParts,
	"inkling2_loop":  inklingParts,
	"kimi-k31":       indexerParts,
	"limite":         {"attn_gate.weight", "attn_ve_gate.weight", "mudd_"},
	"metis16":        {"^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"},
	"vllm-decision2": {"^decision."},
	"xing4_0":        {"hc_"},
	"zaya1":          {"ffn_router_", "cca_conv_grp"},
}

// eightBitParts mark the tensors that no mix takes below Q8_0.
var eightBitParts = map[string][]string{
	"glm5-next":  {"attn_q_a", "attn_q_b", "nextn.eh_proj"},
	"muse-spark": {"ffn_latent", "attn_gate.weight"},
}

// quantizable reports whether t is a matrix that may change its type.
func quantizable(architecture string, t tensor.Tensor) bool {
	marked := "^" + t.Name
	return t.RowCount() > 1 && t.Cols() > 0 && strings.HasSuffix(t.Name, "weight") &&
		!slices.Contains([]tensor.Type{tensor.I8, tensor.I16, tensor.I32, tensor.I64}, t.Type) &&
		!containsAny(marked, keptParts...) && !containsAny(marked, keptPartsByArchitecture[architecture]...)
}

// Experts is the number of matrices stacked in t; 1 for a plain or empty one.
func Experts(t tensor.Tensor) int64 {
	if len(t.Shape) < 3 || t.RowCount() == 0 {
		return 1
	}
	return t.RowCount() / t.Shape[len(t.Shape)-2]
}
