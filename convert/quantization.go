package convert

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ingot-build/ingot/internal/round"
)

// Quantization is the part of quantization_config that headers cannot show.
// Which tensors are quantized, and how, is read from the tensors themselves.
type Quantization struct {
	Method string  `json:"quant_method"`
	Tile   []int64 `json:"weight_block_size"`
	Groups map[string]struct {
		Weights struct {
			GroupSize int64   `json:"group_size"`
			Tile      []int64 `json:"block_structure"`
		} `json:"weights"`
	} `json:"config_groups"`
	Bits4 bool `json:"load_in_4bit"`
	Bits8 bool `json:"load_in_8bit"`
}

var errBitsAndBytes = errors.New("the weights are packed by bitsandbytes, which ingot does not read; start from the model's BF16 or F16 release")

func (q *Quantization) check() error {
	switch {
	case q == nil:
		return nil
	case q.Method == "bitsandbytes" || q.Bits4 || q.Bits8:
		return errBitsAndBytes
	case slices.Contains([]string{"", "modelopt", "compressed-tensors", "fp8", "fbgemm_fp8"}, q.Method):
		return nil
	}
	return fmt.Errorf("the weights are quantized with %s, but ingot reads only ModelOpt, compressed-tensors and FP8; start from the model's BF16 or F16 release", q.Method)
}

// tile returns how many of an axis's length values share each of its scales, or
// 0 if nothing fits. Axis 0 runs down the rows. A declared size may leave a
// short last tile.
func (q *Quantization) tile(axis int, length, scales int64) int64 {
	var declared []int64
	add := func(tile []int64) {
		if len(tile) == 2 {
			declared = append(declared, tile[axis])
		}
	}
	if q == nil || q.Method == "fp8" && q.Tile == nil {
		add([]int64{128, 128})
	}
	if q != nil {
		add(q.Tile)
		for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
			add(q.Groups[name].Weights.Tile)
			add([]int64{1, q.Groups[name].Weights.GroupSize})
		}
	}
	for _, size := range declared {
		if size > 0 && round.Blocks(length, size) == scales {
			return size
		}
	}
	if scales > 0 && length%scales == 0 {
		return length / scales
	}
	return 0
}
