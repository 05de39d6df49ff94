package convert

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A packed weight is a matrix, or a stack of them, stored as narrow codes and
// scales. Each value is (code - zero) * scale * global.
type packed struct {
	shape  []int64
	codes  tensor.Tensor
	unpack unpacker
	// bits is the width of a code.
	bits int64

	// scales is a matrix with scaleRows rows for each expert, or with one in all.
	scales                        tensor.Tensor
	scaleRows, tileRows, tileCols int64
	// The rest may be absent. zeros is packed down the rows, groups names each
	// column's scale, and global and input hold one value for each expert.
	zeros, groups, global, input *tensor.Tensor
}

func (p *packed) cols() int64 { return p.shape[len(p.shape)-1] }
func (p *packed) rows() int64 { return p.shape[len(p.shape)-2] }

func (p *packed) experts() int64 {
	if len(p.shape) == 3 {
		return p.shape[0]
	}
	return 1
}

// side takes the first of a weight's side tensors that has one of the suffixes.
// They follow a name that ends in ".weight", which fused experts may lack.
func (m *mapper) side(name string, suffixes ...string) *tensor.Tensor {
	module := strings.TrimSuffix(name, ".weight")
	for _, suffix := range suffixes {
		for _, candidate := range []string{module + "." + suffix, module + "_" + suffix, module + strings.TrimPrefix(suffix, "weight")} {
			if t, ok := m.take(candidate); ok {
				return &t
			}
		}
	}
	return nil
}

// openPacked recognises a quantized weight by its tensors' types and shapes.
func (m *mapper) openPacked(name string, codes tensor.Tensor, shape []int64) (*packed, error) {
	scales := m.side(name, "weight_scale", "weight_scale_inv")
	if len(shape) < 2 || scales == nil {
		return nil, fmt.Errorf("is %v, with no weight_scale beside it", codes.Type)
	}
	p := &packed{shape: shape, codes: codes, bits: 8}
	stored := slices.Clone(shape)
	last := &stored[len(stored)-1]
	var err error
	switch codes.Type {
	case tensor.F8E4M3:
		p.unpack = unpackE4M3
	case tensor.I8:
		p.unpack = unpackInt8
	case tensor.U8:
		*last, p.bits, p.unpack = round.Blocks(p.cols(), 2), 4, unpackE2M1
		err = m.openNVFP4(name, p, *scales)
	case tensor.I32:
		p.bits, p.unpack = 4, unpackInt4
		if codes.Cols() != round.Blocks(p.cols(), 8) {
			p.bits, p.unpack = 8, unpackOffsetInt8
		}
		*last = round.Blocks(p.cols()*p.bits, 32)
		p.zeros, p.groups = m.side(name, "weight_zero_point"), m.side(name, "weight_g_idx")
	default:
		return nil, fmt.Errorf("is %v, which ingot does not read", codes.Type)
	}
	m.side(name, "weight_shape") // The config has said it already.
	if !slices.Equal(codes.Shape, stored) {
		return nil, fmt.Errorf("has shape %v, not %v", codes.Shape, stored)
	}
	if err != nil {
		return nil, err
	}
	if err := p.layScales(*scales, m.config.Quantization); err != nil {
		return nil, err
	}
	return p, p.checkIntegerSides()
}

// layScales finds the tile of values that each scale covers.
func (p *packed) layScales(scales tensor.Tensor, q *Quantization) error {
	if !codec.CanDecode(scales.Type) {
		return fmt.Errorf("has %v scales, which ingot does not read", scales.Type)
	}
	each, grid := scales.Values()/p.experts(), scales.Shape[min(len(p.shape)-2, len(scales.Shape)):]
	p.scaleRows = 1
	if scales.Values() == 1 {
		each = 1
	} else if len(grid) > 0 {
		p.scaleRows = max(grid[0], 1)
	}
	scaleCols := each / p.scaleRows
	p.tileRows, p.tileCols = q.tile(0, p.rows(), p.scaleRows), q.tile(1, p.cols(), scaleCols)
	if p.tileRows == 0 || p.tileCols == 0 || scales.Values() > 1 && scales.Values() != p.experts()*p.scaleRows*scaleCols {
		return fmt.Errorf("has scales of shape %v, which do not tile %v", scales.Shape, p.shape)
	}
	p.scales = reshape(scales, scales.Values()/scaleCols, scaleCols)
	return nil
}

// reshape reads a stored tensor's bytes in another shape.
func reshape(t tensor.Tensor, shape ...int64) tensor.Tensor {
	if slices.Equal(t.Shape, shape) {
		return t
	}
	whole, rowBytes := sync.OnceValues(t.ReadAll), t.Type.Bytes(shape[len(shape)-1])
	if t.Cols() != shape[len(shape)-1] {
		t.Rows = tensor.RowsFunc(func(first, n int64, dst []byte) error {
			data, err := whole()
			copy(dst, data[first*rowBytes:(first+n)*rowBytes])
			return err
		})
	}
	t.Shape = shape
	return t
}

func (p *packed) checkIntegerSides() error {
	zeros := []int64{round.Blocks(p.rows()*p.bits, 32), p.scales.Cols()}
	if p.zeros != nil && (p.zeros.Type != tensor.I32 || !slices.Equal(p.zeros.Shape, zeros) || p.tileRows != 1 || p.experts() != 1) {
		return fmt.Errorf("has zero points of %v %v, not I32 %v", p.zeros.Type, p.zeros.Shape, zeros)
	}
	if p.groups != nil && (p.groups.Type != tensor.I32 || p.groups.Values() != p.cols()) {
		return fmt.Errorf("has a weight_g_idx of %v %v, not I32 [%d]", p.groups.Type, p.groups.Shape, p.cols())
	}
	return nil
}

// expand returns the weight's values as the float type typ.
func (p *packed) expand(typ tensor.Type) tensor.Tensor {
	t := p.codes
	t.Shape = p.shape
	t.Origin.Spans = spansOf(p.codes, p.scales)
	for _, side := range []*tensor.Tensor{p.zeros, p.groups, p.global} {
		if side != nil {
			t.Origin.Spans = append(t.Origin.Spans, side.Origin.Spans...)
		}
	}
	groups := sync.OnceValues(p.readGroups)
	return computed(t, "apply scales, to "+typ.String(), typ, byExpert(p.rows(), p.cols(), func(first, n int64, dst []float32) error {
		groups, err := groups()
		if err != nil {
			return err
		}
		return p.readValues(first, n, groups, dst)
	}))
}

// readGroups returns nil when columns use their scales in order.
func (p *packed) readGroups() ([]int32, error) {
	if p.groups == nil {
		return nil, nil
	}
	data, err := p.groups.ReadAll()
	if err != nil {
		return nil, err
	}
	groups := make([]int32, p.cols())
	if _, err := binary.Decode(data, binary.LittleEndian, groups); err != nil || slices.Max(groups) == -1 {
		return nil, err
	}
	if slices.Min(groups) < 0 || int64(slices.Max(groups)) >= p.scales.Cols() {
		return nil, fmt.Errorf("tensor %q names groups outside 0 to %d", p.groups.Name, p.scales.Cols()-1)
	}
	return groups, nil
}

// readValues reads rows of one expert.
func (p *packed) readValues(first, n int64, groups []int32, dst []float32) error {
	cols, rowBytes, width := p.cols(), p.codes.RowBytes(), p.scales.Cols()
	inExpert := first % p.rows()
	low, high := inExpert/p.tileRows, (inExpert+n-1)/p.tileRows
	return p.codes.WithRows(first, n, func(codes []byte) error {
		return scratch.With(2*(high-low+1)*width, func(buffer []float32) error {
			scales, zeros := buffer[:len(buffer)/2], buffer[len(buffer)/2:]
			if err := p.readScales(first/p.rows(), low, scales, zeros); err != nil {
				return err
			}
			for i := range n {
				row, at := dst[i*cols:][:cols], ((inExpert+i)/p.tileRows-low)*width
				p.decodeRow(codes[i*rowBytes:][:rowBytes], row, scales[at:][:width], zeros[at:][:width], groups)
			}
			return nil
		})
	})
}

func (p *packed) decodeRow(codes []byte, row, scales, zeros []float32, groups []int32) {
	if groups == nil && p.tileCols*p.bits%8 == 0 {
		for tile, scale := range scales {
			start := int64(tile) * p.tileCols
			p.unpack(codes[start*p.bits/8:], row[start:min(start+p.tileCols, int64(len(row)))], zeros[tile], scale)
		}
		return
	}
	p.unpack(codes, row, 0, 1)
	for i := range row {
		group := int64(i) / p.tileCols
		if groups != nil {
			group = int64(groups[i])
		}
		row[i] = (row[i] - zeros[group]) * scales[group]
	}
}

// readScales fills scales and zeros with an expert's rows of them from row first on.
func (p *packed) readScales(expert, first int64, scales, zeros []float32) error {
	width := p.scales.Cols()
	n := int64(len(scales)) / width
	if err := codec.ReadRows(p.scales, (expert*p.scaleRows+first)%p.scales.RowCount(), n, scales); err != nil {
		return err
	}
	if p.global != nil {
		global, err := codec.ReadAll(*p.global)
		if err != nil {
			return err
		}
		for i := range scales {
			scales[i] *= global[expert]
		}
	}
	clear(zeros)
	if p.zeros == nil {
		return nil
	}
	perWord := 32 / p.bits
	low := first / perWord
	words, err := p.zeros.Slice(low, (first+n-1)/perWord-low+1).ReadAll()
	for i := range zeros {
		row, group := first+int64(i)/width, int64(i)%width
		word := binary.LittleEndian.Uint32(words[4*((row/perWord-low)*width+group):])
		zeros[i] = float32(int32(word>>(row%perWord*p.bits)&(1<<p.bits-1)) - 1<<(p.bits-1))
	}
	return err
}
