package codec

import (
	"encoding/binary"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/kernels/encode"
)

// Unpack takes apart the block at the start of src.
func (f *Format) Unpack(src []byte, b *Block) {
	p := &f.packer
	readOctets(p.codes, src, &b.Codes)
	readNumbers(p.scales, src, &b.GroupScales)
	readNumbers(p.mins, src, &b.GroupMins)
	b.Scale, b.Min = 1, 0
	if f.grid.Kind == encode.FP4 {
		return
	}
	if f.multiples == nil {
		b.GroupScales[0], b.GroupMins[0] = 1, -1
	} else if !f.HasMin {
		for g, code := range b.GroupScales[:len(p.scales)] {
			b.GroupScales[g] = int16(int8(int32(code) - f.multiples.Bias))
		}
	}
	b.Scale = float16.Frombits(binary.LittleEndian.Uint16(src[p.halves[0]:])).Float32()
	if f.HasMin {
		b.Min = float16.Frombits(binary.LittleEndian.Uint16(src[p.halves[1]:])).Float32()
	}
}

// Pack writes b at the start of dst.
func (f *Format) Pack(b *Block, dst []byte) {
	p := &f.packer
	clear(dst[:f.blockBytes])
	var bias int16
	if f.multiples != nil {
		bias = int16(f.multiples.Bias)
	}
	writeOctets(p.codes, dst, &b.Codes)
	writeNumbers(p.scales, dst, &b.GroupScales, bias)
	writeNumbers(p.mins, dst, &b.GroupMins, 0)
	for i, at := range p.halves {
		binary.LittleEndian.PutUint16(dst[at:], float16.Fromfloat32([]float32{b.Scale, b.Min}[i]).Bits())
	}
}

// A packer is a layout in the form that is fastest for one block at a time.
type packer struct {
	codes        []octet
	scales, mins []number
	// halves are the offsets of the block's F16 factors.
	halves []int
}

func newPacker(l layout, values int) packer {
	p := packer{codes: octets(values, l.codes)}
	p.scales, p.mins = p.numbers(l.scales), p.numbers(l.mins)
	p.numbers(l.units)
	return p
}

// A number is a field of at most eight bits, in one or two pieces.
type number [2]struct{ offset, shift, mask, low uint8 }

// numbers gathers pieces by field. Fields of 16 bits go to halves instead.
func (p *packer) numbers(list []piece) (numbers []number) {
	if len(list) > 1 && list[1].low == 8 {
		for i := 0; i < len(list); i += 2 {
			p.halves = append(p.halves, list[i].offset)
		}
		return nil
	}
	for _, piece := range list {
		if piece.field == len(numbers) {
			numbers = append(numbers, number{})
		}
		part := &numbers[piece.field][min(piece.low, 1)]
		part.offset, part.shift, part.mask, part.low = uint8(piece.offset), uint8(piece.shift), piece.mask(), uint8(piece.low)
	}
	return numbers
}

func readNumbers(list []number, src []byte, fields *[maxGroups]int16) {
	for i := range list {
		low, high := &list[i][0], &list[i][1]
		field := src[low.offset] >> (low.shift & 7) & low.mask
		if high.mask != 0 {
			field |= src[high.offset] >> (high.shift & 7) & high.mask << (high.low & 7)
		}
		fields[i%maxGroups] = int16(field)
	}
}

func writeNumbers(list []number, dst []byte, fields *[maxGroups]int16, bias int16) {
	for i, n := range list {
		for _, part := range n {
			dst[part.offset] |= uint8(fields[i]+bias) >> part.low & part.mask << part.shift
		}
	}
}

const everyByte = 0x0101010101010101

// An octet is a piece for eight codes in a row. They lie in the same bits of
// eight bytes, or else they are the eight bits of one byte.
type octet struct {
	mask              uint64
	field, low, shift uint8
	offset            uint8
	oneByte           bool
}

// octets takes planes whose run is a multiple of 8, or whose run and bits are 1.
func octets(count int, planes []plane) (list []octet) {
	for i, p := range pieces(count, planes...) {
		if p.field%8 == 0 {
			list = append(list, octet{
				uint64(p.mask()) * everyByte, uint8(p.field), uint8(p.low), uint8(p.shift), uint8(p.offset), planes[i/count].run == 1,
			})
		}
	}
	return list
}

func readOctets(list []octet, src []byte, codes *[256]uint8) {
	le := binary.LittleEndian
	for _, o := range list {
		var word uint64
		if at := int(o.offset); o.oneByte {
			word = (uint64(src[at])*everyByte&0x8040201008040201 + 0x7F*everyByte) >> 7 & everyByte
		} else {
			word = le.Uint64(src[at:at+8]) >> (o.shift & 7) & o.mask
		}
		out := codes[o.field&^7:][:8]
		if o.low > 0 {
			word = word<<(o.low&7) | le.Uint64(out)
		}
		le.PutUint64(out, word)
	}
}

// writeOctets takes a block that starts out as zeros.
func writeOctets(list []octet, dst []byte, codes *[256]uint8) {
	le := binary.LittleEndian
	for _, o := range list {
		word := le.Uint64(codes[o.field&^7:]) >> (o.low & 7) & o.mask
		if out := dst[o.offset:]; o.oneByte {
			out[0] = uint8(word * 0x0102040810204080 >> 56)
		} else {
			le.PutUint64(out, le.Uint64(out)|word<<(o.shift&7))
		}
	}
}
