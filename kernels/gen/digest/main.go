// Command digest writes the assembly of package internal/digest: SHA-256 of two
// streams at once, so that each runs while the other waits for its last round.
package main

import (
	"math"
	"math/big"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	vectorBytes = 16
	// A step is four rounds, and takes one vector of the message schedule.
	steps = 16
)

// A stream is one digest's registers. The SHA instructions take their round input in X0.
type stream struct {
	state, data operand.Mem
	abef, cdgh  reg.Register
	// words holds the next four vectors of the schedule, in rotation.
	words   []reg.Register
	scratch reg.Register
}

func newStream(state, data string, registers ...reg.Register) stream {
	return stream{
		state: operand.Mem{Base: build.Load(build.Param(state), build.GP64())},
		data:  operand.Mem{Base: build.Load(build.Param(data).Base(), build.GP64())},
		abef:  registers[0], cdgh: registers[1], scratch: registers[2], words: registers[3:],
	}
}

// roundConstants are the fractional parts of the cube roots of the first primes.
func roundConstants() operand.Mem {
	table := build.GLOBL("roundConstants", build.RODATA|build.NOPTR)
	for n, found := int64(2), 0; found < 4*steps; n++ {
		if big.NewInt(n).ProbablyPrime(0) {
			_, fraction := math.Modf(math.Cbrt(float64(n)))
			build.DATA(4*found, operand.U32(fraction*(1<<32)))
			found++
		}
	}
	return table
}

func main() {
	build.ConstraintExpr("!noasm")
	constants := roundConstants()
	byteSwap := build.GLOBL("byteSwap", build.RODATA|build.NOPTR)
	build.DATA(0, operand.U64(0x0405060700010203))
	build.DATA(8, operand.U64(0x0c0d0e0f08090a0b))

	build.TEXT("blockPairs", build.NOSPLIT, "func(a, b *[8]uint32, x, y []byte)")
	streams := []stream{
		newStream("a", "x", reg.X1, reg.X2, reg.X3, reg.X4, reg.X5, reg.X6, reg.X7),
		newStream("b", "y", reg.X8, reg.X9, reg.X10, reg.X11, reg.X12, reg.X13, reg.X14),
	}
	each := func(emit func(s stream)) {
		for _, s := range streams {
			emit(s)
		}
	}
	left := build.Load(build.Param("x").Len(), build.GP64())
	each(func(s stream) {
		build.VMOVDQU(s.state, s.abef)
		build.VMOVDQU(s.state.Offset(vectorBytes), s.cdgh)
	})
	build.Label("block")
	each(func(s stream) {
		for i, word := range s.words {
			build.VMOVDQU(s.data.Offset(i*vectorBytes), word)
			build.VPSHUFB(byteSwap, word, word)
		}
		build.ADDQ(operand.U8(64), s.data.Base)
	})
	for step := range steps {
		each(func(s stream) {
			build.VPADDD(constants.Offset(step*vectorBytes), s.words[step%4], reg.X0)
			build.SHA256RNDS2(reg.X0, s.abef, s.cdgh)
			build.VPSHUFD(operand.U8(0x0e), reg.X0, reg.X0)
			build.SHA256RNDS2(reg.X0, s.cdgh, s.abef)
			if step < steps-4 {
				s.extend(step)
			}
		})
	}
	each(func(s stream) {
		for i, half := range []reg.Register{s.abef, s.cdgh} {
			build.VPADDD(s.state.Offset(i*vectorBytes), half, half)
			build.VMOVDQU(half, s.state.Offset(i*vectorBytes))
		}
	})
	build.SUBQ(operand.U8(64), left)
	build.JNZ(operand.LabelRef("block"))
	build.RET()
	build.Generate()
}

// extend replaces the vector that a step has used by the one for four steps later.
func (s stream) extend(step int) {
	word := func(i int) reg.Register { return s.words[(step+i)%4] }
	build.SHA256MSG1(word(1), word(0))
	build.VPALIGNR(operand.U8(4), word(2), word(3), s.scratch)
	build.VPADDD(s.scratch, word(0), word(0))
	build.SHA256MSG2(word(3), word(0))
}
