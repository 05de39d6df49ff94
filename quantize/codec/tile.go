package codec

import (
	"sync"
	"unsafe"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// kernels is the fastest form that this processor runs.
var kernels = encode.Sets()[0]

// A tile is the work space for one lane of blocks in every vector lane. All its
// numbers are interleaved.
type tile struct {
	*encode.Set
	*lane
	// format is nil for float types.
	format *Format

	x, decoded, weights, importance, scratch []float32
	// These have one entry for each group.
	scales, mins, inverses, spare, zeros []float32
	sums                                 []float32
	words, fields                        []int32
	// These are parts of fields.
	scaleCodes, minCodes, units, codes []int32
	// edge pads the last rows of a call.
	edge []byte

	memory []float32
}

var tiles = sync.Pool{New: func() any { return new(tile) }}

// newTile returns a tile for a block format, or for floats if f is nil.
func newTile(f *Format) *tile {
	t := tiles.Get().(*tile)
	l := &lane{values: shortLane}
	if f != nil {
		l = f.lane()
	}
	if t.Set == kernels && t.format == f {
		return t
	}
	t.Set, t.format, t.lane = kernels, f, l
	room := l.values + encode.Slack/4
	if need := (8*room + 8*maxGroups + 2*firstCode) * t.Lanes; len(t.memory) < need+16 {
		t.memory = make([]float32, need+16)
	}
	// Vectors must not straddle cache lines.
	free := t.memory[-uintptr(unsafe.Pointer(&t.memory[0]))%64/4:]
	take := func(count int) []float32 {
		taken := free[:count*t.Lanes]
		free = free[len(taken):]
		return taken
	}
	t.x, t.decoded, t.weights, t.importance = take(l.values), take(l.values), take(l.values), take(l.values)
	t.scales, t.mins, t.inverses, t.spare, t.zeros = take(l.groups), take(l.groups), take(l.groups), take(l.groups), take(l.groups)
	t.scratch, t.sums = t.decoded, take(2)
	t.fields, t.words, t.edge = cast[int32](take(firstCode+l.values)), cast[int32](take(room)), cast[byte](take(room))
	t.scaleCodes, t.minCodes = part(t, t.fields, firstScale, l.groups), part(t, t.fields, firstMin, l.groups)
	t.units, t.codes = part(t, t.fields, firstUnit, 2), part(t, t.fields, firstCode, l.values)
	clear(t.zeros)
	return t
}

func (t *tile) release() { tiles.Put(t) }

// part is s[first:first+count] of every lane.
func part[T any](t *tile, s []T, first, count int) []T { return s[first*t.Lanes:][:count*t.Lanes] }

// cast views memory as another type, which on our little-endian targets is also
// its stored form.
func cast[To, From byte | int32 | float32](s []From) []To {
	size := uintptr(len(s)) * unsafe.Sizeof(*new(From)) / unsafe.Sizeof(*new(To))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), size)
}

// gather interleaves the first rows of src, taking zeros where src has ended.
func (t *tile) gather(lanes, src []byte, size int) {
	if need := t.Lanes*size + encode.Slack; len(src) < need {
		clear(t.edge[copy(t.edge, src):need])
		src = t.edge
	}
	t.Gather(lanes, src, size)
}

// scatter writes as many rows as dst holds. It may overwrite the rows after them.
func (t *tile) scatter(dst, lanes []byte, size int) {
	if len(dst) >= t.Lanes*size+encode.Slack {
		t.Scatter(dst, lanes, size)
		return
	}
	t.Scatter(t.edge, lanes, size)
	copy(dst, t.edge[:t.Lanes*size])
}

// encodingOf takes F16, BF16 or F8_E4M3.
func encodingOf(typ tensor.Type) (encoding, size int) {
	switch typ {
	case tensor.F16:
		return encode.F16, 2
	case tensor.BF16:
		return encode.BF16, 2
	}
	return encode.E4M3, 1
}

// loadFloats fills x from the start of src.
func (t *tile) loadFloats(typ tensor.Type, src []byte) {
	if typ == tensor.F32 {
		t.gather(cast[byte](t.x), src, 4*t.values)
		return
	}
	encoding, size := encodingOf(typ)
	t.gather(cast[byte](t.words), src, size*t.values)
	t.Widen(encoding, part(t, t.words, 0, size*t.values/4), t.x)
}

// storeFloats writes x at the start of dst, and what was stored to decoded.
func (t *tile) storeFloats(typ tensor.Type, dst []byte) {
	if typ == tensor.F32 {
		t.scatter(dst, cast[byte](t.x), 4*t.values)
		copy(t.decoded, t.x)
		return
	}
	encoding, _ := encodingOf(typ)
	words := part(t, t.words, 0, t.values/2)
	t.Narrow(encoding, t.x, words)
	t.scatter(dst, cast[byte](words), 2*t.values)
	t.Widen(encoding, words, t.decoded)
}

func (t *tile) loadFields(src []byte) {
	t.gather(cast[byte](t.words), src, t.bytes)
	t.MoveBits(t.unpack, t.words, t.fields)
}

func (t *tile) storeFields(dst []byte) {
	t.MoveBits(t.pack, t.fields, part(t, t.words, 0, (t.bytes+3)/4))
	t.scatter(dst, cast[byte](t.words), t.bytes)
}

// loadGrids decodes scales and mins from the fields.
func (t *tile) loadGrids(tensorScale float32) {
	f := t.format
	if f.multiples != nil {
		t.LoadMultiples(f.multiples, t.units, t.scaleCodes, t.scales)
	} else {
		t.LoadScales(f.encoding, t.scaleCodes, tensorScale, t.scales)
	}
	switch {
	case !f.HasMin:
		clear(t.mins)
	case f.multiples != nil:
		t.LoadMultiples(f.multiples, t.minUnit(), t.minCodes, t.mins)
	default:
		t.LoadScales(f.encoding, t.minCodes, -1, t.mins)
	}
}

func (t *tile) minUnit() []int32 { return part(t, t.units, 1, 1) }

func (t *tile) dequantize(tensorScale float32, values []float32) {
	t.loadGrids(tensorScale)
	t.Dequantize(t.format.grid, t.codes, t.scales, t.mins, values)
}
