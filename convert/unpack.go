package convert

import (
	"math"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// An unpacker fills dst with (code - zero) * scale for the codes that start src.
type unpacker func(src []byte, dst []float32, zero, scale float32)

var (
	unpackE2M1 = nibbleCodes{0, 0.5, 1, 1.5, 2, 3, 4, 6, float32(math.Copysign(0, -1)), -0.5, -1, -1.5, -2, -3, -4, -6}.unpack
	unpackInt4 = nibbleCodes{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}.unpack

	unpackInt8       = wholeBytes(func(code byte) float32 { return float32(int8(code)) })
	unpackOffsetInt8 = wholeBytes(func(code byte) float32 { return float32(int(code) - 128) })
	unpackE4M3       = wholeBytes(func(code byte) float32 {
		var value [1]float32
		_ = codec.Decode(tensor.F8E4M3, []byte{code}, value[:]) // One byte is always one value.
		return value[0]
	})
)

type byteCodes [256]float32

func wholeBytes(value func(byte) float32) unpacker {
	var values byteCodes
	for code := range values {
		values[code] = value(byte(code))
	}
	return values.unpack
}

func (values *byteCodes) unpack(src []byte, dst []float32, zero, scale float32) {
	for ; len(src) >= 4 && len(dst) >= 4; src, dst = src[4:], dst[4:] {
		dst[0], dst[1] = (values[src[0]]-zero)*scale, (values[src[1]]-zero)*scale
		dst[2], dst[3] = (values[src[2]]-zero)*scale, (values[src[3]]-zero)*scale
	}
	for i := range dst {
		dst[i] = (values[src[i]] - zero) * scale
	}
}

type nibbleCodes [16]float32

// unpack reads the low nibble of each byte first.
func (values nibbleCodes) unpack(src []byte, dst []float32, zero, scale float32) {
	for i := range values {
		values[i] = (values[i] - zero) * scale
	}
	for ; len(src) >= 2 && len(dst) >= 4; src, dst = src[2:], dst[4:] {
		dst[0], dst[1], dst[2], dst[3] = values[src[0]&15], values[src[0]>>4], values[src[1]&15], values[src[1]>>4]
	}
	for i := range dst {
		dst[i] = values[src[i/2]>>(i%2*4)&15]
	}
}
