package codec

import (
	"cmp"
	"slices"

	"github.com/ingot-build/ingot/kernels/encode"
)

// shortLane is the size of a lane of small blocks: long enough to hide the cost
// of a kernel call, and short enough for a tile to stay in the first cache.
const shortLane = 128

// A lane is the run of blocks that one vector lane works on. Unpacked, it is a
// list of fields: scales, minimums, units and then codes.
type lane struct {
	values, bytes, groups int
	pack, unpack          []encode.Move
}

const (
	firstScale = 0
	firstMin   = maxGroups
	firstUnit  = 2 * maxGroups
	firstCode  = firstUnit + 2
)

func (f *Format) newLane() *lane {
	blocks := (shortLane + f.blockValues - 1) / f.blockValues
	l := &lane{values: blocks * f.blockValues, bytes: blocks * f.blockBytes, groups: blocks * f.Groups()}
	for b := range blocks {
		l.place(pieces(f.blockValues, f.codes...), firstCode+b*f.blockValues, b*f.blockBytes)
		l.place(f.scales, firstScale+b*f.Groups(), b*f.blockBytes)
		l.place(f.mins, firstMin+b*f.Groups(), b*f.blockBytes)
		l.place(f.units, firstUnit, 0)
	}
	// Moves that fill the same bits go to different words.
	for _, moves := range [][]encode.Move{l.pack, l.unpack} {
		slices.SortStableFunc(moves, func(a, b encode.Move) int { return cmp.Compare(a.Left, b.Left) })
	}
	return l
}

func (l *lane) place(list []piece, firstField, firstByte int) {
	for _, p := range list {
		field, at := firstField+p.field, firstByte+p.offset
		low, shift, mask := uint32(p.low), uint32(at%4*8+p.shift), uint32(p.mask())
		l.pack = append(l.pack, encode.Move{From: field, To: at / 4, Right: low, Mask: mask, Left: shift})
		l.unpack = append(l.unpack, encode.Move{From: at / 4, To: field, Right: shift, Mask: mask, Left: low})
	}
}
