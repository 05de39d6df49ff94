package audit

import (
	"math"
	"slices"

	"github.com/ingot-build/ingot/quantize/codec"
)

// An orderCheck looks for a group in which a smaller weight has a larger stored
// value. Rounding never does that, whatever scale was chosen and whatever wider
// type the weights went through, while a slight change of the weights does.
type orderCheck struct {
	format *codec.Format
	// ranks gives each code's place among the format's distinct levels.
	ranks  [256]uint8
	levels int
	// spans holds, by rank, the least and the greatest weight of a group. They are empty between groups.
	spans [256]span
}

type span struct{ low, high int32 }

var emptySpan = span{math.MaxInt32, math.MinInt32}

func newOrderCheck(format *codec.Format) *orderCheck {
	levels := slices.Compact(slices.Sorted(slices.Values(format.Levels)))
	c := &orderCheck{format: format, levels: len(levels)}
	for code, level := range format.Levels {
		rank, _ := slices.BinarySearch(levels, level)
		c.ranks[code], c.spans[rank] = uint8(rank), emptySpan
	}
	return c
}

func (c *orderCheck) holds(stored []byte, weights []float32) bool {
	var b codec.Block
	size := c.format.GroupValues
	for packed := range slices.Chunk(stored, int(c.format.Type.BlockBytes())) {
		c.format.Unpack(packed, &b)
		for group := range c.format.Groups() {
			if scale, _ := c.format.Grid(&b, group); scale != 0 && !c.groupHolds(b.Codes[group*size:][:size], weights[:size], scale) {
				return false
			}
			weights = weights[size:]
		}
	}
	return true
}

// groupHolds works on integers in the order of the weights, which compare without branches.
func (c *orderCheck) groupHolds(codes []uint8, weights []float32, scale float32) bool {
	for i, w := range weights[:len(codes)] {
		bits := math.Float32bits(w)
		negative := int32(bits^math.Float32bits(scale)) >> 31
		key := (int32(bits&math.MaxInt32) ^ negative) - negative
		s := &c.spans[c.ranks[codes[i]]]
		s.low, s.high = min(s.low, key), max(s.high, key)
	}
	below, overlap := int64(math.MinInt32), int64(0)
	for rank, s := range c.spans[:c.levels] {
		overlap |= int64(s.low) - below
		below, c.spans[rank] = max(below, int64(s.high)), emptySpan
	}
	return overlap >= 0
}
