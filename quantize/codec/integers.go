package codec

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// Integers is symmetric integer quantization as compressed-tensors stores it. A
// weight is a level from -2^(Bits-1) to 2^(Bits-1)-1 times its group's positive
// scale. Packed rows hold each level plus 2^(Bits-1), lowest bits first, and
// the scales are a tensor of their own.
type Integers struct {
	// Bits is 4 or 8.
	Bits int
	// GroupValues is a multiple of 8. It may be the length of a row.
	GroupValues int
	// ScaleType is BF16 or F16.
	ScaleType tensor.Type
}

const maxIntegerGroup = 1 << 18

var integerFormats sync.Map

func (n Integers) format() (*Format, error) {
	if f, known := integerFormats.Load(n); known {
		return f.(*Format), nil
	}
	switch {
	case n.Bits != 4 && n.Bits != 8:
		return nil, fmt.Errorf("integers have 4 or 8 bits, not %d", n.Bits)
	case n.GroupValues <= 0 || n.GroupValues%8 != 0 || n.GroupValues > maxIntegerGroup:
		return nil, fmt.Errorf("a group of integers is a multiple of 8 up to %d, not %d", maxIntegerGroup, n.GroupValues)
	case n.ScaleType != tensor.BF16 && n.ScaleType != tensor.F16:
		return nil, fmt.Errorf("the scales of integers are BF16 or F16, not %s", n.ScaleType)
	}
	f := &Format{
		GroupValues: n.GroupValues, layout: layout{codes: []plane{{0, n.Bits, 1}}},
		blockValues: n.GroupValues, blockBytes: n.GroupValues * n.Bits / 8,
		grid: encode.NewGrid(encode.Linear, n.GroupValues, uniform(-1<<(n.Bits-1), 1<<n.Bits)),
	}
	f.encoding, _ = encodingOf(n.ScaleType)
	f.lane = sync.OnceValue(f.newLane)
	integerFormats.Store(n, f)
	return f, nil
}

// Kernel is Format.Kernel for these integers, whose scales are positive.
func (n Integers) Kernel() (*encode.Grid, encode.Storage, error) {
	f, err := n.format()
	if err != nil {
		return nil, encode.Storage{}, err
	}
	grid, storage := f.Kernel()
	storage.Least = 0
	return grid, storage, nil
}

// cut checks the sizes for count values, and returns the bytes that hold them.
func (n Integers) cut(count int, packed, scales []byte) (_, _ []byte, err error) {
	packedBytes, scaleBytes := count*n.Bits/8, count/n.GroupValues*2
	if count%n.GroupValues != 0 || len(packed) < packedBytes || len(scales) < scaleBytes {
		return nil, nil, fmt.Errorf("%d values in groups of %d do not make %d bytes of INT%d and %d of scales",
			count, n.GroupValues, len(packed), n.Bits, len(scales))
	}
	return packed[:packedBytes], scales[:scaleBytes], nil
}

// Encode searches the scales of src, and writes its levels to packed. Importance
// is nil, or weighs each column's error.
func (n Integers) Encode(src []float32, cols int64, packed, scales []byte, importance []float32) (Stats, error) {
	return n.Transcode(tensor.F32, cast[byte](src), cols, packed, scales, importance)
}

// Transcode is Encode for rows that are stored as type from.
func (n Integers) Transcode(from tensor.Type, src []byte, cols int64, packed, scales []byte, importance []float32) (Stats, error) {
	f, err := n.format()
	if err != nil {
		return Stats{}, err
	}
	j, err := newJob(from, src, cols, f.blockValues, Options{Importance: importance})
	if err == nil {
		j.dst, j.scalesDst, err = n.cut(j.count, packed, scales)
	}
	if err != nil {
		return Stats{}, err
	}
	return j.run(f)
}

// Decode fills dst, a whole number of groups.
func (n Integers) Decode(packed, scales []byte, dst []float32) error {
	f, err := n.format()
	if err == nil {
		packed, scales, err = n.cut(len(dst), packed, scales)
	}
	if err == nil {
		decodeBlocks(f, packed, scales, dst)
	}
	return err
}

// Pack writes an even number of codes, each a level plus 2^(Bits-1), at the
// start of packed.
func (n Integers) Pack(codes, packed []byte) {
	if n.Bits == 8 {
		copy(packed, codes)
		return
	}
	for i := range len(codes) / 2 {
		packed[i] = codes[2*i] | codes[2*i+1]<<4
	}
}

// eachScale visits the tile's scale codes in stored order, as far as stored goes.
func (t *tile) eachScale(stored []byte, visit func(code *int32, stored []byte)) {
	for i := range min(len(stored)/2, t.Lanes*t.groups) {
		visit(&t.scaleCodes[i%t.groups*t.Lanes+i/t.groups], stored[2*i:])
	}
}

func readScale(code *int32, stored []byte) { *code = int32(binary.LittleEndian.Uint16(stored)) }

func writeScale(code *int32, stored []byte) { binary.LittleEndian.PutUint16(stored, uint16(*code)) }
