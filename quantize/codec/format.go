package codec

import (
	"fmt"
	"sync"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// A Block is one block with its bit fields taken apart. Weight i, in group
// g = i / GroupValues, is scale * Levels[Codes[i]] - minimum, where scale and
// minimum come from Format.Grid.
type Block struct {
	// Scale and Min are the block's two F16 factors. Types that store no
	// scale have 1, and types without minimums 0.
	Scale, Min float32
	// GroupScales and GroupMins multiply them. They are 1 and -1 in types of
	// one group. NVFP4 and MXFP4 have their scale bytes in GroupScales.
	GroupScales, GroupMins [maxGroups]int16
	Codes                  [256]uint8
}

// A Format describes a block type.
type Format struct {
	Type tensor.Type
	// GroupValues is the number of weights that share a scale.
	GroupValues int
	// Levels gives the integer that each code stands for. The FP4 types have
	// twice their E2M1 values here, and half their scales in Grid.
	Levels []int8
	HasMin bool

	layout
	packer                  packer
	blockValues, blockBytes int
	grid                    *encode.Grid
	// multiples is the grid of group scales, in the types that store them as
	// multiples of a unit. The other types store them in an encoding.
	multiples *encode.Grid
	encoding  int
	lane      func() *lane
}

func uniform(lowest, count int) []int8 {
	levels := make([]int8, count)
	for i := range levels {
		levels[i] = int8(lowest + i)
	}
	return levels
}

var (
	fp4Levels  = []int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
	iq4Levels  = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	byteLevels = uniform(0, 256)
)

var formats = map[tensor.Type]*Format{}

func init() {
	for typ, f := range map[tensor.Type]struct {
		group, kind, encoding int
		levels, multiples     []int8
	}{
		tensor.Q4_0:  {group: 32, levels: uniform(-8, 16)},
		tensor.Q4_1:  {group: 32, levels: uniform(0, 16)},
		tensor.Q5_0:  {group: 32, levels: uniform(-16, 32)},
		tensor.Q5_1:  {group: 32, levels: uniform(0, 32)},
		tensor.Q8_0:  {group: 32, levels: byteLevels},
		tensor.IQ4NL: {group: 32, levels: iq4Levels, kind: encode.IQ4},
		tensor.IQ4XS: {group: 32, levels: iq4Levels, kind: encode.IQ4, multiples: uniform(-32, 64)},
		tensor.MXFP4: {group: 32, levels: fp4Levels, kind: encode.FP4, encoding: encode.E8M0},
		tensor.NVFP4: {group: 16, levels: fp4Levels, kind: encode.FP4, encoding: encode.UE4M3},
		tensor.Q2K:   {group: 16, levels: uniform(0, 4), multiples: uniform(0, 16)},
		tensor.Q3K:   {group: 16, levels: uniform(-4, 8), multiples: uniform(-32, 64)},
		tensor.Q4K:   {group: 32, levels: uniform(0, 16), multiples: uniform(0, 64)},
		tensor.Q5K:   {group: 32, levels: uniform(0, 32), multiples: uniform(0, 64)},
		tensor.Q6K:   {group: 16, levels: uniform(-32, 64), multiples: byteLevels},
	} {
		format := &Format{
			Type: typ, GroupValues: f.group, Levels: f.levels, HasMin: layouts[typ].mins != nil,
			layout: layouts[typ], blockValues: int(typ.BlockValues()), blockBytes: int(typ.BlockBytes()),
			grid: encode.NewGrid(f.kind, f.group, f.levels), encoding: f.encoding,
		}
		if f.multiples != nil {
			format.multiples = encode.NewGrid(encode.Linear, format.Groups(), f.multiples)
		}
		format.packer = newPacker(format.layout, format.blockValues)
		format.lane = sync.OnceValue(format.newLane)
		formats[typ] = format
	}
}

// FormatOf returns the format of a block type.
func FormatOf(typ tensor.Type) (*Format, error) {
	if f := formats[typ]; f != nil {
		return f, nil
	}
	return nil, fmt.Errorf("%s: %w", typ, ErrUnsupported)
}

// Groups is the number of groups in a block.
func (f *Format) Groups() int { return f.blockValues / f.GroupValues }

// Grid returns the scale and the minimum of a group.
func (f *Format) Grid(b *Block, group int) (scale, minimum float32) {
	if f.grid.Kind == encode.FP4 {
		return encode.ScaleOf(f.encoding, int32(b.GroupScales[group])), 0
	}
	return b.Scale * float32(b.GroupScales[group]), b.Min * float32(b.GroupMins[group])
}

// Kernel describes the format's levels, and how it stores scales, to the kernels.
// Scales that are multiples count the block's Scale, and minimums its Min.
func (f *Format) Kernel() (*encode.Grid, encode.Storage) {
	const largestF16 = 65504
	switch {
	case f.multiples != nil:
		return f.grid, encode.Storage{Encoding: encode.Multiple, Least: f.multiples.Lowest, Most: f.multiples.Highest}
	case f.encoding == encode.BF16:
		return f.grid, encode.Storage{Encoding: f.encoding, Most: 0x1p120, Lead: 1}
	case f.encoding == encode.UE4M3:
		// It is encoded before halving.
		return f.grid, encode.Storage{Encoding: f.encoding, Most: largestF16, Lead: 2}
	case f.encoding == encode.E8M0:
		// It is encoded from a group's peak, which it puts at 8 to 16 scales.
		return f.grid, encode.Storage{Encoding: f.encoding, Most: 0x1p120, Lead: 32.0 / 3}
	}
	return f.grid, encode.Storage{Encoding: encode.F16, Least: -largestF16, Most: largestF16, Lead: 1}
}
