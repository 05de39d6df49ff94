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
	firstBare int
	applied   bool
}

// scaledArchitectures are those whose graphs are known to apply tensor scales.
var scaledArchitectures = []string{"llama", "qwen2", "qwen3", "qwen35", "qwen35moe"}

var scaledWeights = []string{
	"output", "attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ssm_out", "ssm_alpha", "ssm_beta",
	"ffn_gate", "ffn_up", "ffn_down", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp",
	"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps",
}

func newSideTensors(model *tensor.Model) *sideTensors {
	s := &sideTensors{
		scales: map[string]tensor.Tensor{}, dropped: map[string]bool{},
		applied: slices.Contains(scaledArchitectures, model.Architecture()),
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

// portable reports whether llama.cpp and memra both apply a scale beside t.
func (s *sideTensors) portable(t tensor.Tensor) bool {
	block, rest := tensor.BlockOf(t.Name)
	return s.applied && block < s.firstBare && slices.Contains(scaledWeights, strings.TrimSuffix(rest, ".weight"))
}

func (s *sideTensors) source(t tensor.Tensor) Source {
	if scale, ok := s.scales[tensor.ScaleName(t.Name)]; ok {
		return newScaledSource(t, scale)
	}
	return Source{Tensor: t}
}

func (s *sideTensors) drop(t tensor.Tensor) {
	s.dropped[tensor.ScaleName(t.Name)] = true
	s.dropped[strings.TrimSuffix(t.Name, ".weight")+".input_scale"] = true
}
