package convert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// Normalize returns a GGUF model in the one form that every engine loads. For
// Qwen3.5 it cuts merged projections and fused experts apart, without changing
// a row's bytes. Models of other architectures are returned as they are.
func Normalize(model *tensor.Model) (*tensor.Model, error) {
	if !slices.Contains([]string{"qwen35", qwen35MoE}, model.Architecture()) {
		return model, nil
	}
	normal := &tensor.Model{Metadata: slices.Clone(model.Metadata)}
	for _, t := range model.Tensors {
		parts, err := unmerge(model, t)
		if err != nil {
			return nil, err
		}
		normal.Tensors = append(normal.Tensors, parts...)
	}
	if len(normal.Tensors) > len(model.Tensors) {
		slices.SortFunc(normal.Tensors, quantize.FileOrder)
	}
	return normal, nil
}

var merged = map[string][2]string{
	"attn_qkv_gate":    {"attn_qkv", "attn_gate"},
	"ssm_beta_alpha":   {"ssm_beta", "ssm_alpha"},
	"ffn_gate_up_exps": {"ffn_gate_exps", "ffn_up_exps"},
}

func unmerge(model *tensor.Model, t tensor.Tensor) ([]tensor.Tensor, error) {
	block, rest := tensor.BlockOf(t.Name)
	module, kind, _ := strings.Cut(rest, ".")
	names, isMerged := merged[module]
	if !isMerged {
		return []tensor.Tensor{t}, nil
	}
	second := t.RowCount() / 2
	if module == "attn_qkv_gate" {
		inner, _ := model.Metadata.Int(model.Key("ssm.inner_size"))
		second = int64(inner)
	}
	var parts []tensor.Tensor
	switch first := t.RowCount() - second; {
	case kind != "weight": // Both halves keep a side tensor's scales.
		parts = []tensor.Tensor{t, t}
	case len(t.Shape) == 3 && t.Shape[1] > 0 && t.Shape[1]%2 == 0:
		parts = []tensor.Tensor{half(t, 0), half(t, 1)}
	case len(t.Shape) == 2 && first > 0 && second > 0:
		parts = []tensor.Tensor{rowRange(t, 0, first), rowRange(t, first, second)}
	default:
		return nil, fmt.Errorf("tensor %q of shape %v cannot hold both %s and %s", t.Name, t.Shape, names[0], names[1])
	}
	for i := range parts {
		parts[i].Name = tensor.BlockName(block, names[i]+"."+kind)
	}
	return parts, nil
}

func rowRange(t tensor.Tensor, first, n int64) tensor.Tensor {
	t = t.Slice(first, n)
	return t.Derive(fmt.Sprintf("rows %d to %d", first, first+n-1), t.Rows)
}
