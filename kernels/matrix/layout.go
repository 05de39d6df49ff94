package matrix

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/x448/float16"
)

// A ScaleKind says how a group's scale and minimum are stored.
type ScaleKind int

const (
	// HalfScales are one F16 for each group.
	HalfScales ScaleKind = iota
	// NestedScales are one signed byte for each group, times one F16 for 256 weights.
	NestedScales
	// E4M3Scales are one unsigned E4M3 byte for each group.
	E4M3Scales
	// E8M0Scales are one exponent byte for each group.
	E8M0Scales
)

// nestedRuns is the number of runs that share the F16 factors of NestedScales.
const nestedRuns = 8

// A Form describes quantized weights: each is scale·Levels[code] + minimum.
type Form struct {
	// Levels has 4, 8, 16, 32, 64 or 256 entries. Unless there are 16 they count
	// upwards; 256 do so from 0 and wrap around.
	Levels []int8
	// GroupValues, 16 or 32, is the number of weights that share a scale.
	GroupValues int
	Scales      ScaleKind
	HasMin      bool
}

// A shape is what a block kernel is specialized for.
type shape struct {
	bits, groups int
	scales       ScaleKind
	hasMin       bool
	// lookup sends codes through a table. wide levels need all 8 bits.
	lookup, wide bool
}

// planes lists the widths of the fields that a code is split into, lowest first.
func (s shape) planes() []int { return planesOf[s.bits] }

var planesOf = [...][]int{2: {2}, 3: {2, 1}, 4: {4}, 5: {4, 1}, 6: {4, 2}, 8: {8}}

// A Layout is the order in which one set keeps weights of one form, at about their
// stored size.
//
// A panel interleaves BlockPanel outputs, so that each is one lane of a vector.
// For each run of 32 inputs it holds the groups' scales, their minimums, then the
// codes. With NestedScales, every eighth run starts with the F16 factors. A lane
// holds codes four inputs (a quad) at a time. A plane of b bits takes b lines of
// 4 bytes a lane, with quad q in line q mod b, from bit b·(q div b) of its bytes.
type Layout struct {
	shape
	// Rounding prepares this layout's activations.
	Rounding Rounding
	// Factor is still to be applied to products.
	Factor float32

	lanes int
	// levels maps stored codes to what is multiplied: unsigned, but for wide
	// levels in sets without unsignedBytes.
	levels [256]uint8
	// flip is toggled in each 8-bit code.
	flip   uint64
	kernel blockKernel
}

// NewLayout returns the layout for a form.
func (s *Set) NewLayout(form Form) *Layout {
	lowest, highest := int(slices.Min(form.Levels)), int(slices.Max(form.Levels))
	l := &Layout{lanes: s.BlockPanel, Factor: 1, shape: shape{
		bits: bits.Len(uint(len(form.Levels) - 1)), groups: RunValues / form.GroupValues,
		scales: form.Scales, hasMin: form.HasMin,
		lookup: highest-lowest >= len(form.Levels),
	}}
	l.wide = l.bits == 8 || l.lookup && highest-lowest > 31
	offset := -lowest
	if l.wide && !s.unsignedBytes {
		offset = 0
	}
	if l.bits == 8 {
		l.flip = uint64(offset) * everyByte
	}
	for code, level := range form.Levels {
		l.levels[uint8(code)^uint8(l.flip)] = uint8(int(level) + offset)
	}
	if form.Scales == E4M3Scales {
		l.Factor = 1 << 8 // Kernels read the byte as the middle of an F16.
	}
	l.Rounding = Rounding{s, correction{factor: int32(-offset), joined: allOnes(l.groups == 1), float: allOnes(l.hasMin)}}
	if l.kernel = s.blocks[l.shape]; l.kernel == nil {
		l.kernel = l.multiply
	}
	return l
}

const everyByte = 0x0101010101010101

func allOnes(set bool) int32 {
	if set {
		return -1
	}
	return 0
}

// fields is 2 with minimums and 1 without.
func (s shape) fields() int { return 1 - int(allOnes(s.hasMin)) }

// scaleBytes is the size of one lane's scales in one run; minimums take as much.
func (s shape) scaleBytes() int {
	if s.scales == HalfScales {
		return 2
	}
	return s.groups
}

// runStart is where in a panel a run's scales are.
func (l *Layout) runStart(run int) int {
	size := run * (l.fields()*l.scaleBytes() + 4*l.bits)
	if l.scales == NestedScales {
		size += (run/nestedRuns + 1) * l.fields() * 2
	}
	return size * l.lanes
}

// factorStart is where in a panel the F16 factors that cover a run are.
func (l *Layout) factorStart(run int) int {
	return l.runStart(run/nestedRuns*nestedRuns) - l.fields()*2*l.lanes
}

// PanelBytes is the size of a panel whose rows are cols long.
func (l *Layout) PanelBytes(cols int) int {
	if l.scales == NestedScales {
		return l.factorStart(cols / RunValues)
	}
	return l.runStart(cols / RunValues)
}

// A Block is some whole runs of one output's weights: one with HalfScales, and
// eight with NestedScales.
type Block struct {
	// Scale and Min are F16 values.
	Scale, Min float32
	// GroupScales holds each group's byte. A minimum is -Min·GroupMins with
	// NestedScales, and Min with HalfScales.
	GroupScales, GroupMins []int16
	Codes                  []uint8
}

// Put stores a block that starts at column col in one lane of a panel.
func (l *Layout) Put(panel []byte, lane, col int, b *Block) {
	first := col / RunValues
	factors := [2]float32{b.Scale, b.Min}
	at := l.runStart(first)
	if l.scales == NestedScales {
		at = l.factorStart(first)
	}
	if l.scales == HalfScales || l.scales == NestedScales {
		for _, factor := range factors[:l.fields()] {
			binary.LittleEndian.PutUint16(panel[at+2*lane:], float16.Fromfloat32(factor).Bits())
			at += 2 * l.lanes
		}
	}
	for run := range len(b.Codes) / RunValues {
		if l.scales != HalfScales {
			at = l.putGroups(panel, at, lane, b, run)
		}
		l.putCodes(panel[at+4*lane:], (*[RunValues]uint8)(b.Codes[run*RunValues:]))
		at += 4 * l.lanes * l.bits
	}
}

func (l *Layout) putGroups(panel []byte, at, lane int, b *Block, run int) int {
	for _, scale := range b.GroupScales[run*l.groups:][:l.groups] {
		if l.scales == E4M3Scales && scale >= 0x7F {
			scale = scale & 0x7F % 0x7F // 0x7F stands for zero.
		}
		panel[at+lane] = uint8(scale)
		at += l.lanes
	}
	for g := 0; l.hasMin && g < l.groups; g++ {
		panel[at+lane] = uint8(-b.GroupMins[run*l.groups+g])
		at += l.lanes
	}
	return at
}

// putCodes works on two quads at a time.
func (l *Layout) putCodes(dst []byte, codes *[RunValues]uint8) {
	w0, w1 := binary.LittleEndian.Uint64(codes[0:]), binary.LittleEndian.Uint64(codes[8:])
	w2, w3 := binary.LittleEndian.Uint64(codes[16:]), binary.LittleEndian.Uint64(codes[24:])
	at, line := 0, 4*l.lanes
	put := func(pair uint64) {
		binary.LittleEndian.PutUint32(dst[at:], uint32(pair))
		binary.LittleEndian.PutUint32(dst[at+line:], uint32(pair>>32))
		at += 2 * line
	}
	if l.bits == 8 {
		put(w0 ^ l.flip)
		put(w1 ^ l.flip)
		put(w2 ^ l.flip)
		put(w3 ^ l.flip)
	}
	if l.bits&4 != 0 {
		const m = 15 * everyByte
		put(w0&m | w2&m<<4)
		put(w1&m | w3&m<<4)
		w0, w1, w2, w3 = w0>>4, w1>>4, w2>>4, w3>>4
	}
	if l.bits&2 != 0 {
		const m = 3 * everyByte
		put(w0&m | w1&m<<2 | w2&m<<4 | w3&m<<6)
		w0, w1, w2, w3 = w0>>2, w1>>2, w2>>2, w3>>2
	}
	if l.bits&1 != 0 {
		const m = everyByte
		pair := w0&m | w1&m<<2 | w2&m<<4 | w3&m<<6
		binary.LittleEndian.PutUint32(dst[at:], uint32(pair)|uint32(pair>>32)<<1)
	}
}
