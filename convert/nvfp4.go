package convert

import (
	"encoding/binary"
	"fmt"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// nvfp4Group is the number of values under one E4M3 scale.
const nvfp4Group = 16

func (m *mapper) openNVFP4(name string, p *packed, scales tensor.Tensor) (err error) {
	if scales.Type != tensor.F8E4M3 || scales.Cols()*nvfp4Group != p.cols() || scales.RowCount() != p.codes.RowCount() {
		return fmt.Errorf("is U8 with scales of %v %v, which is not NVFP4", scales.Type, scales.Shape)
	}
	if p.global, err = m.multiplier(name, "weight_scale_2", "weight_global_scale", p.experts()); err != nil {
		return err
	}
	if p.global == nil {
		return fmt.Errorf("is NVFP4, with no weight_scale_2 or weight_global_scale beside it")
	}
	p.input, err = m.multiplier(name, "input_scale", "input_global_scale", p.experts())
	return err
}

// multiplier returns an F32 vector with a factor for each expert. ModelOpt
// stores the factor, and compressed-tensors its reciprocal.
func (m *mapper) multiplier(name, factor, reciprocal string, experts int64) (*tensor.Tensor, error) {
	stored, step := m.side(name, factor), "to F32"
	inverted := stored == nil
	if inverted {
		stored, step = m.side(name, reciprocal), "1/x"
	}
	if stored == nil {
		return nil, nil
	}
	if !stored.Type.IsFloat() || stored.Values() != 1 && stored.Values() != experts {
		return nil, fmt.Errorf("has %s of %v %v, not %d floats", stored.Name, stored.Type, stored.Shape, experts)
	}
	t := *stored
	t.Shape = []int64{experts}
	t = computed(t, step, tensor.F32, func(_, _ int64, dst []float32) error {
		values, err := codec.ReadAll(*stored)
		for i := range dst {
			if dst[i] = values[i%len(values)]; inverted {
				dst[i] = 1 / dst[i]
			}
		}
		return err
	})
	return &t, nil
}

// nvfp4 returns the same codes and scales in GGUF's blocks.
func (p *packed) nvfp4() tensor.Tensor {
	t := p.codes
	t.Type, t.Shape, t.Origin.Spans = tensor.NVFP4, p.shape, spansOf(p.codes, p.scales)
	groups := p.scales.Cols()
	return t.Derive("repack NVFP4", tensor.RowsFunc(func(first, n int64, dst []byte) error {
		return p.codes.WithRows(first, n, func(codes []byte) error {
			return p.scales.WithRows(first, n, func(scales []byte) error {
				if bad := int64(repackNVFP4(codes, scales, dst)); bad >= 0 {
					return fmt.Errorf("tensor %q holds NaN at row %d, column %d: check the source's download", p.scales.Name, first+bad/groups, bad%groups)
				}
				return nil
			})
		})
	}))
}

// repackNVFP4 returns the index of the first scale that is NaN, or -1. A
// checkpoint's byte holds values 2i and 2i+1 of a group, GGUF's i and i+8.
func repackNVFP4(codes, scales, dst []byte) int {
	const signs = 0x8888888888888888
	for i, scale := range scales {
		if scale&0x7F == 0x7F {
			return i
		}
		group := binary.LittleEndian.Uint64(codes[8*i:])
		if scale > 0x80 { // GGUF's scales have no sign, so the codes take it.
			group ^= signs
		}
		block := dst[i/4*36:][:36]
		block[i&3] = scale & 0x7F
		binary.LittleEndian.PutUint64(block[4+i&3*8:], spreadNibbles(uint32(group))|spreadNibbles(uint32(group>>32))<<4)
	}
	return -1
}

// spreadNibbles moves nibble i to the low half of byte i.
func spreadNibbles(nibbles uint32) uint64 {
	x := uint64(nibbles)
	x = (x | x<<16) & 0x0000FFFF0000FFFF
	x = (x | x<<8) & 0x00FF00FF00FF00FF
	return (x | x<<4) & 0x0F0F0F0F0F0F0F0F
}

// joinVectors puts the experts' one-value vectors end to end.
func joinVectors(parts []tensor.Tensor) tensor.Tensor {
	column := stack(parts)
	t := column
	t.Shape = []int64{int64(len(parts))}
	t.Rows = tensor.RowsFunc(func(_, n int64, dst []byte) error { return column.Rows.ReadRows(0, n*column.RowCount(), dst) })
	return t
}
