package codec

import (
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

// maxGroups is the most groups that a block or a lane has.
const maxGroups = 16

// A layout says where a block keeps each bit of its fields.
type layout struct {
	// codes lists the plane of the lowest bits first.
	codes []plane
	// Units are the F16 factors of the scales and of the minimums.
	scales, mins, units []piece
}

var layouts = map[tensor.Type]layout{
	tensor.Q4_0:  {codes: []plane{{2, 4, 16}}, scales: halves(0)},
	tensor.Q4_1:  {codes: []plane{{4, 4, 16}}, scales: halves(0), mins: halves(2)},
	tensor.Q5_0:  {codes: []plane{{6, 4, 16}, {2, 1, 1}}, scales: halves(0)},
	tensor.Q5_1:  {codes: []plane{{8, 4, 16}, {4, 1, 1}}, scales: halves(0), mins: halves(2)},
	tensor.Q8_0:  {codes: []plane{{2, 8, 32}}, scales: halves(0)},
	tensor.IQ4NL: {codes: []plane{{2, 4, 16}}, scales: halves(0)},
	tensor.IQ4XS: {codes: []plane{{8, 4, 16}}, scales: pieces(8, plane{4, 4, 1}, plane{2, 2, 1}), units: halves(0)},
	tensor.MXFP4: {codes: []plane{{1, 4, 16}}, scales: pieces(1, plane{0, 8, 1})},
	tensor.NVFP4: {codes: []plane{{4, 4, 8}}, scales: pieces(4, plane{0, 8, 1})},
	tensor.Q2K:   {codes: []plane{{16, 2, 32}}, scales: column(0, 16, 0, 4), mins: column(0, 16, 4, 4), units: halves(80, 82)},
	tensor.Q3K:   {codes: []plane{{32, 2, 32}, {0, 1, 32}}, scales: pieces(16, plane{96, 4, 8}, plane{104, 2, 4}), units: halves(108)},
	tensor.Q4K:   {codes: []plane{{16, 4, 32}}, scales: sixBits(4, 0), mins: sixBits(8, 4), units: halves(0, 2)},
	tensor.Q5K:   {codes: []plane{{48, 4, 32}, {16, 1, 32}}, scales: sixBits(4, 0), mins: sixBits(8, 4), units: halves(0, 2)},
	tensor.Q6K:   {codes: []plane{{0, 4, 64}, {128, 2, 32}}, scales: pieces(16, plane{192, 8, 1}), units: halves(208)},
}

// A plane holds so many bits of every field, from a byte offset on. A run of
// fields takes the low bits of a run of bytes, the next run the bits above
// them, and so on until those bytes are full.
type plane struct{ offset, bits, run int }

// A piece is the bits of a field from bit low on, stored in one byte from bit
// shift on.
type piece struct{ field, low, bits, offset, shift int }

func (p piece) mask() uint8 { return 0xFF >> ((8 - p.bits) & 7) }

// pieces lists where planes keep count fields.
func pieces(count int, planes ...plane) (list []piece) {
	low := 0
	for _, p := range planes {
		perByte := 8 / p.bits
		for i := range count {
			list = append(list, piece{i, low, p.bits, p.offset + i/(p.run*perByte)*p.run + i%p.run, i / p.run % perByte * p.bits})
		}
		low += p.bits
	}
	return list
}

// halves places one 16-bit field at each offset.
func halves(offsets ...int) (list []piece) {
	for i, offset := range offsets {
		list = append(list, piece{i, 0, 8, offset, 0}, piece{i, 8, 8, offset + 1, 0})
	}
	return list
}

// column places one field in the same bits of each of count bytes.
func column(offset, count, shift, bits int) (list []piece) {
	for i := range count {
		list = append(list, piece{i, 0, bits, offset + i, shift})
	}
	return list
}

// sixBits places the eight scales or minimums of Q4_K and Q5_K. The first four
// have a byte each. The others have a nibble of bytes 12 to 15, and the two
// bits that the first four leave.
func sixBits(offset, nibbleShift int) []piece {
	var late []piece
	for i := range 4 {
		late = append(late, piece{4 + i, 0, 4, 12 + i, nibbleShift}, piece{4 + i, 4, 2, offset + i, 6})
	}
	return slices.Concat(column(offset, 4, 0, 6), late)
}
