package codec

import (
	"encoding/binary"
	"fmt"

	"github.com/x448/float16"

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
	GroupScales, GroupMins [16]int16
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

	scaleAt, minAt int
	codes, scales  []plane
	scaleBias      int16
}

// A plane holds some bits of every field. A run of fields takes the low bits of
// a run of bytes, the next run the bits above them, and so on.
type plane struct{ offset, bits, run int }

func (p plane) locate(i int) (at int, shift uint) {
	perByte := 8 / p.bits
	return p.offset + i/(p.run*perByte)*p.run + i%p.run, uint(i / p.run % perByte * p.bits)
}

func readField(planes []plane, src []byte, i int) (field uint8) {
	low := 0
	for _, p := range planes {
		at, shift := p.locate(i)
		field |= src[at] >> shift & uint8(1<<p.bits-1) << low
		low += p.bits
	}
	return field
}

func writeField(planes []plane, dst []byte, i int, field uint8) {
	for _, p := range planes {
		at, shift := p.locate(i)
		dst[at] |= field & uint8(1<<p.bits-1) << shift
		field >>= p.bits
	}
}

func uniform(lowest, count int) []int8 {
	levels := make([]int8, count)
	for i := range levels {
		levels[i] = int8(lowest + i)
	}
	return levels
}

var (
	fp4Levels = []int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
	iq4Levels = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
)

var formats = []*Format{
	{Type: tensor.Q4_0, GroupValues: 32, Levels: uniform(-8, 16), codes: []plane{{2, 4, 16}}},
	{Type: tensor.Q4_1, GroupValues: 32, Levels: uniform(0, 16), HasMin: true, minAt: 2, codes: []plane{{4, 4, 16}}},
	{Type: tensor.Q5_0, GroupValues: 32, Levels: uniform(-16, 32), codes: []plane{{6, 4, 16}, {2, 1, 1}}},
	{Type: tensor.Q5_1, GroupValues: 32, Levels: uniform(0, 32), HasMin: true, minAt: 2, codes: []plane{{8, 4, 16}, {4, 1, 1}}},
	{Type: tensor.Q8_0, GroupValues: 32, Levels: uniform(0, 256), codes: []plane{{2, 8, 32}}},
	{Type: tensor.IQ4NL, GroupValues: 32, Levels: iq4Levels, codes: []plane{{2, 4, 16}}},
	{Type: tensor.IQ4XS, GroupValues: 32, Levels: iq4Levels, codes: []plane{{8, 4, 16}}, scales: []plane{{4, 4, 1}, {2, 2, 1}}, scaleBias: 32},
	{Type: tensor.MXFP4, GroupValues: 32, Levels: fp4Levels, scaleAt: -1, codes: []plane{{1, 4, 16}}, scales: []plane{{0, 8, 1}}},
	{Type: tensor.NVFP4, GroupValues: 16, Levels: fp4Levels, scaleAt: -1, codes: []plane{{4, 4, 8}}, scales: []plane{{0, 8, 1}}},
	{Type: tensor.Q2K, GroupValues: 16, Levels: uniform(0, 4), HasMin: true, scaleAt: 80, minAt: 82, codes: []plane{{16, 2, 32}}, scales: []plane{{0, 4, 16}}},
	{Type: tensor.Q3K, GroupValues: 16, Levels: uniform(-4, 8), scaleAt: 108, codes: []plane{{32, 2, 32}, {0, 1, 32}}, scales: []plane{{96, 4, 8}, {104, 2, 4}}, scaleBias: 32},
	{Type: tensor.Q4K, GroupValues: 32, Levels: uniform(0, 16), HasMin: true, minAt: 2, codes: []plane{{16, 4, 32}}},
	{Type: tensor.Q5K, GroupValues: 32, Levels: uniform(0, 32), HasMin: true, minAt: 2, codes: []plane{{48, 4, 32}, {16, 1, 32}}},
	{Type: tensor.Q6K, GroupValues: 16, Levels: uniform(-32, 64), scaleAt: 208, codes: []plane{{0, 4, 64}, {128, 2, 32}}, scales: []plane{{192, 8, 1}}},
}

// FormatOf returns the format of a block type.
func FormatOf(typ tensor.Type) (*Format, error) {
	for _, f := range formats {
		if f.Type == typ {
			return f, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", typ, ErrUnsupported)
}

// Groups is the number of groups in a block.
func (f *Format) Groups() int { return int(f.Type.BlockValues()) / f.GroupValues }

// Grid returns the scale and the minimum of a group.
func (f *Format) Grid(b *Block, group int) (scale, minimum float32) {
	code := b.GroupScales[group]
	switch f.Type {
	case tensor.NVFP4:
		if code == 0x7F {
			return 0, 0
		}
		return e4m3(uint8(code)&0x7F) / 2, 0
	case tensor.MXFP4:
		return halfE8M0(uint8(code)), 0
	}
	return b.Scale * float32(code), b.Min * float32(b.GroupMins[group])
}

// Unpack takes apart the block at the start of src.
func (f *Format) Unpack(src []byte, b *Block) {
	b.Scale, b.Min = 1, 0
	if f.scaleAt >= 0 {
		b.Scale = float16.Frombits(binary.LittleEndian.Uint16(src[f.scaleAt:])).Float32()
	}
	if f.HasMin {
		b.Min = float16.Frombits(binary.LittleEndian.Uint16(src[f.minAt:])).Float32()
	}
	for i := range int(f.Type.BlockValues()) {
		b.Codes[i] = readField(f.codes, src, i)
	}
	for g := range f.Groups() {
		s, m := int16(readField(f.scales, src, g))-f.scaleBias, int16(0)
		switch {
		case f.Type == tensor.Q6K:
			s = int16(int8(s))
		case f.Type == tensor.Q2K:
			m = int16(readField(f.scales, src, g+16))
		case f.Groups() == 8 && f.HasMin && g < 4:
			s, m = int16(src[4+g]&63), int16(src[8+g]&63)
		case f.Groups() == 8 && f.HasMin:
			s, m = int16(src[8+g]&15|src[g]>>6<<4), int16(src[8+g]>>4|src[4+g]>>6<<4)
		case f.scales == nil:
			s, m = 1, -1
		}
		b.GroupScales[g], b.GroupMins[g] = s, m
	}
}

// Pack writes b at the start of dst.
func (f *Format) Pack(b *Block, dst []byte) {
	clear(dst[:f.Type.BlockBytes()])
	if f.scaleAt >= 0 {
		binary.LittleEndian.PutUint16(dst[f.scaleAt:], float16.Fromfloat32(b.Scale).Bits())
	}
	if f.HasMin {
		binary.LittleEndian.PutUint16(dst[f.minAt:], float16.Fromfloat32(b.Min).Bits())
	}
	for i := range int(f.Type.BlockValues()) {
		writeField(f.codes, dst, i, b.Codes[i])
	}
	for g := range f.Groups() {
		s, m := uint8(b.GroupScales[g]+f.scaleBias), uint8(b.GroupMins[g])
		writeField(f.scales, dst, g, s)
		switch {
		case f.Type == tensor.Q2K:
			writeField(f.scales, dst, g+16, m)
		case f.Groups() == 8 && f.HasMin && g < 4:
			dst[4+g], dst[8+g] = s, m
		case f.Groups() == 8 && f.HasMin:
			dst[8+g] = s&15 | m<<4
			dst[g] |= s >> 4 << 6
			dst[4+g] |= m >> 4 << 6
		}
	}
}
