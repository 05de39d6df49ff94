package quantize

import (
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// sideTensors tracks the ".scale" and ".input_scale" tensors beside a model's weights.
type sideTensors struct {
	scales map[string]tensor.Tensor
	// dropped names those that no longer describe their weight.
	dropped map[string]bool
	// Weights of blocks from firstBare on cannot take a scale.
	firstBare    int
	architecture string
}

var (
	attentionWeights = []string{"attn_q", "attn_k", "attn_v", "attn_output"}
	blockWeights     = append([]string{
		"attn_qkv", "attn_gate", "ssm_out", "ssm_alpha", "ssm_beta", "ffn_gate", "ffn_up", "ffn_down",
		"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps",
	}, attentionWeights...)
	allWeights = append([]string{"output"}, blockWeights...)
)

// scaledWeights lists what each architecture's graph is known to apply scales to.
// llama.cpp b9222 loads others too, and silently ignores them.
var scaledWeights = map[string][]string{
	"qwen2": attentionWeights, "gemma3": attentionWeights,
	"llama": blockWeights, "qwen3": blockWeights, "qwen3moe": blockWeights,
	"qwen35": allWeights, "qwen35moe": allWeights,
}

// TakesScale reports whether llama.cpp and memra both apply a ".scale" tensor beside the
// named NVFP4 weight, unless it is in an MTP block that shares a file with its trunk.
func TakesScale(architecture, name string) bool {
	_, rest := tensor.BlockOf(name)
	return slices.Contains(scaledWeights[architecture], strings.TrimSuffix(rest, ".weight"))
}

func newSideTensors(model *tensor.Model) *sideTensors {
	s := &sideTensors{
		scales: map[string]tensor.Tensor{}, dropped: map[string]bool{},
		architecture: model.Architecture(),
	}
	trunk, mtp := model.Blocks()
	s.firstBare = trunk + mtp
	for _, t := range model.Tensors {
		if strings.HasSuffix(t.Name, ".scale") {
			s.scales[t.Name] = t
		}
		// With MTP off, llama.cpp skips the head's weights but not their scales, and
		// then refuses the file. A draft file is only ever loaded with MTP on.
		if block, _ := tensor.BlockOf(t.Name); block >= 0 && block < trunk {
			s.firstBare = trunk
		}
	}
	return s
}

func (s *sideTensors) portable(t tensor.Tensor) bool {
	block, _ := tensor.BlockOf(t.Name)
	return block < s.firstBare && TakesScale(s.architecture, t.Name)
}

func (s *sideTensors) source(t tensor.Tensor) Source {
	if scale, ok := s.scales[tensor.ScaleName(t.Name)]; ok {
		return newScaledSource(t, scale)
	}
	return Source{Tensor: t}
}

func (s *sideTensors) drop(t tensor.Tensor) {
	s.dropped[tensor.ScaleName(t.Name)] = true
	s.dropped[tensor.InputScaleName(t.Name)] = true
}
