package encode

import (
	"math"

	"github.com/x448/float16"
)

// The generator replaces a call to any of these functions by an instruction.

// lesser and greater return b if either is a NaN, or if both are zeros.
func lesser(a, b float32) float32 {
	if a < b {
		return a
	}
	return b
}

func greater(a, b float32) float32 {
	if a > b {
		return a
	}
	return b
}

func sqrt(v float32) float32 { return float32(math.Sqrt(float64(v))) }

func toBits(v float32) int32 { return int32(math.Float32bits(v)) }

func fromBits(bits int32) float32 { return math.Float32frombits(uint32(bits)) }

func toHalf(v float32) int32 { return int32(float16.Fromfloat32(v).Bits()) }

// fromHalf takes a number below 65536.
func fromHalf(bits int32) float32 { return float16.Frombits(uint16(bits)).Float32() }
