package synth

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

type fields = map[string]any

func with(base, changes fields) fields {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

func qwen35(hidden, layers, heads, kvHeads, valueHeads int, rest fields) fields {
	layerTypes := make([]string, layers)
	for i := range layerTypes {
		layerTypes[i] = "linear_attention"
		if i%4 == 3 {
			layerTypes[i] = "full_attention"
		}
	}
	return with(fields{
		"vocab_size": 248320, "hidden_size": hidden, "num_hidden_layers": layers, "layer_types": layerTypes,
		"num_attention_heads": heads, "num_key_value_heads": kvHeads, "head_dim": 256, "full_attention_interval": 4,
		"linear_num_key_heads": 16, "linear_num_value_heads": valueHeads, "linear_conv_kernel_dim": 4,
		"linear_key_head_dim": 128, "linear_value_head_dim": 128, "max_position_embeddings": 262144,
		"rms_norm_eps": 1e-6, "mtp_num_hidden_layers": 1, "tie_word_embeddings": false,
		"rope_parameters": fields{
			"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25,
			"mrope_section": []int{11, 11, 10}, "mrope_interleaved": true,
		},
	}, rest)
}

func experts(count, used, width int) fields {
	return fields{"num_experts": count, "num_experts_per_tok": used, "moe_intermediate_size": width, "shared_expert_intermediate_size": width}
}

func tower(depth, hidden, intermediate, heads, positions int) fields {
	return fields{
		"depth": depth, "hidden_size": hidden, "intermediate_size": intermediate, "num_heads": heads, "in_channels": 3,
		"patch_size": 16, "temporal_patch_size": 2, "spatial_merge_size": 2, "num_position_embeddings": positions,
		"deepstack_visual_indexes": []int{},
	}
}

func denseQwen35(config, vision fields) Spec {
	return Spec{Class: "Qwen3_5ForConditionalGeneration", ModelType: "qwen3_5", Config: config, VisionConfig: vision, Head: true}
}

func sparseQwen35(config, vision fields) Spec {
	return Spec{Class: "Qwen3_5MoeForConditionalGeneration", ModelType: "qwen3_5_moe", Config: config, VisionConfig: vision, Head: true, FusedExperts: true}
}

func small(class, modelType string, rest fields) Spec {
	return Spec{Class: class, ModelType: modelType, Config: with(fields{
		"vocab_size": 1024, "hidden_size": 256, "num_hidden_layers": 2, "intermediate_size": 512,
		"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 4096,
		"rms_norm_eps": 1e-6, "rope_theta": 1e6, "tie_word_embeddings": false,
	}, rest)}
}

func geometries() map[string]Spec {
	large, tiny := tower(27, 1152, 4304, 16, 2304), tower(2, 64, 160, 2, 64)
	shrunk := fields{"vocab_size": 1024, "linear_num_key_heads": 2, "max_position_embeddings": 4096}
	return map[string]Spec{
		"0.8b":      denseQwen35(qwen35(1024, 24, 8, 2, 16, fields{"intermediate_size": 3584, "tie_word_embeddings": true}), tower(12, 768, 3072, 12, 2304)),
		"9b":        denseQwen35(qwen35(4096, 32, 16, 4, 32, fields{"intermediate_size": 12288}), large),
		"35b-a3b":   sparseQwen35(qwen35(2048, 40, 16, 2, 32, experts(256, 8, 512)), large),
		"122b-a10b": sparseQwen35(qwen35(3072, 48, 32, 2, 64, experts(256, 8, 1024)), large),
		"smollm2-1.7b": small("LlamaForCausalLM", "llama", fields{
			"vocab_size": 49152, "hidden_size": 2048, "num_hidden_layers": 24, "intermediate_size": 8192,
			"num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 8192,
			"rms_norm_eps": 1e-5, "rope_theta": 130000.0, "tie_word_embeddings": true,
		}),

		"qwen35":    denseQwen35(qwen35(256, 4, 2, 1, 6, with(shrunk, fields{"intermediate_size": 512})), tiny),
		"qwen35moe": sparseQwen35(qwen35(256, 4, 2, 1, 6, with(shrunk, experts(12, 3, 256))), tiny),
		"qwen2":     small("Qwen2ForCausalLM", "qwen2", nil),
		"qwen3":     small("Qwen3ForCausalLM", "qwen3", fields{"head_dim": 128, "tie_word_embeddings": true}),
		"qwen3moe": small("Qwen3MoeForCausalLM", "qwen3_moe", fields{
			"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 256, "norm_topk_prob": true,
		}),
		"llama":   small("LlamaForCausalLM", "llama", nil),
		"mistral": small("MistralForCausalLM", "mistral", fields{"sliding_window": nil}),
		"gemma3": small("Gemma3ForCausalLM", "gemma3_text", fields{
			"num_hidden_layers": 6, "sliding_window": 32, "query_pre_attn_scalar": 64, "rope_local_base_freq": 1e4, "tie_word_embeddings": true,
		}),
	}
}

// Names lists the geometries. "0.8b", "9b", "35b-a3b" and "122b-a10b" are those
// of Qwen3.5's releases, and each architecture has a small one under its own name.
func Names() []string { return slices.Sorted(maps.Keys(geometries())) }

// Geometry returns a spec that the caller may change: one shard, with an MTP
// head if the architecture has one, and without a vision tower.
func Geometry(name string) (Spec, error) {
	spec, ok := geometries()[strings.ToLower(name)]
	if !ok {
		return spec, fmt.Errorf("no geometry %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return spec, nil
}
