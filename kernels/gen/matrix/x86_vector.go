package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// stepValues is how many values a pass of a vector kernel takes.
const stepValues = 16

// A sweep walks slices in step.
type sweep struct {
	isa
	index reg.Register
	bases map[string]reg.Register
	// vector counts the vectors of a pass.
	vector int
}

// sweep emits body for each vector of the named slices, which are as long as the first.
func (k isa) sweep(names []string, body func(s sweep)) (index reg.Register) {
	s := sweep{isa: k, index: asm.GP64(), bases: map[string]reg.Register{}}
	for _, name := range names {
		s.bases[name] = base(name)
	}
	n := length(names[0])
	asm.XORQ(s.index, s.index)
	asm.JMP(operand.LabelRef("test"))
	asm.Label("loop")
	for s.vector = range stepValues / k.lanes() {
		body(s)
	}
	advance(s.index, stepValues)
	asm.Label("test")
	asm.CMPQ(s.index, n)
	asm.JLT(operand.LabelRef("loop"))
	return s.index
}

func (s sweep) at(name string) operand.Mem { return s.from(s.bases[name], 4) }

func (s sweep) from(base reg.Register, size uint8) operand.Mem {
	return at(base, s.vector*s.lanes()*int(size)).Idx(s.index, size)
}

func (k isa) vectorKernel(name string, body func()) { k.kernel(name, name, body) }

func (k isa) vectorKernels() {
	k.reductions()
	k.scalings()
	k.exponentials()
	k.vectorKernel("toHalf", func() {
		k.sweep([]string{"x", "dst"}, func(s sweep) {
			asm.VMOVUPS(s.at("x"), k.v(0))
			asm.VCVTPS2PH(operand.U8(0), k.v(0), s.from(s.bases["dst"], 2))
		})
	})
}

// result folds register number into result i.
func (k isa) result(i int, combine func(...operand.Op), number int) {
	k.fold(combine, number, 15)
	asm.VZEROUPPER()
	asm.Store(xmm(number), asm.ReturnIndex(i))
}

func (k isa) reductions() {
	v := k.v
	k.vectorKernel("dot", func() {
		zero(v(0))
		zero(v(1))
		k.sweep([]string{"x", "y"}, func(s sweep) {
			asm.VMOVUPS(s.at("x"), v(2))
			asm.VFMADD231PS(s.at("y"), v(2), v(s.vector))
		})
		asm.VADDPS(v(1), v(0), v(0))
		k.result(0, asm.VADDPS, 0)
	})
	k.vectorKernel("largest", func() {
		splat(float32(math.Inf(-1)), v(0))
		zero(v(1))
		zero(v(2))
		k.sweep([]string{"x"}, func(s sweep) {
			asm.VMAXPS(s.at("x"), v(0), v(0))
			// The minimum with 0 lets a NaN through, and its sum makes no new one.
			asm.VMINPS(s.at("x"), v(2), v(3))
			asm.VADDPS(v(3), v(1), v(1))
		})
		k.fold(asm.VADDPS, 1, 15)
		k.result(0, asm.VMAXPS, 0)
		asm.Store(xmm(1), asm.ReturnIndex(1))
	})
	k.vectorKernel("find", func() {
		const lessOrEqual = operand.U8(0x12)
		asm.VBROADCASTSS(address("floor"), v(0))
		index := k.sweep([]string{"x"}, func(s sweep) {
			if k.is512() {
				asm.VCMPPS(lessOrEqual, s.at("x"), v(0), reg.K1)
				asm.KORTESTW(reg.K1, reg.K1)
			} else {
				asm.VCMPPS(lessOrEqual, s.at("x"), v(0), v(1))
				asm.VTESTPS(v(1), v(1))
			}
			asm.JNZ(operand.LabelRef("found"))
		})
		asm.Label("found")
		asm.Store(index, asm.ReturnIndex(0))
	})
}

func (k isa) scalings() {
	factor, value := k.v(0), k.v(1)
	scaling := func(name string, slices []string, compute func(s sweep)) {
		k.vectorKernel(name, func() {
			asm.VBROADCASTSS(address("factor"), factor)
			k.sweep(slices, func(s sweep) {
				compute(s)
				asm.VMOVUPS(value, s.at("dst"))
			})
		})
	}
	scaling("scale", []string{"x", "dst"}, func(s sweep) {
		asm.VMULPS(s.at("x"), factor, value)
	})
	scaling("addScaled", []string{"x", "dst"}, func(s sweep) {
		asm.VMOVUPS(s.at("dst"), value)
		asm.VFMADD231PS(s.at("x"), factor, value)
	})
	scaling("mulScaled", []string{"x", "y", "dst"}, func(s sweep) {
		asm.VMULPS(s.at("x"), factor, value)
		asm.VMULPS(s.at("y"), value, value)
	})
}

// exp replaces register 0 by its exponential, and uses registers 1 to 3.
func (k isa) exp() {
	x, power, sum, spare := k.v(0), k.v(1), k.v(2), k.v(3)
	asm.VMAXPS(x, splat(lowestExponent, spare), x)
	splat(math.Log2E, power)
	asm.VFMADD213PS(splat(rounder, spare), x, power)
	asm.VSUBPS(spare, power, sum)
	asm.VFNMADD231PS(splat(ln2High, spare), sum, x)
	asm.VFNMADD231PS(splat(ln2Low, spare), sum, x)
	splat(taylor[0], sum)
	for _, coefficient := range taylor[1:] {
		asm.VFMADD213PS(splat(coefficient, spare), x, sum)
	}
	asm.VPSLLD(operand.U8(23), power, power)
	asm.VMULPS(power, sum, x)
}

// timesSigmoid sets register 0 to y·sigmoid(x), for registers from 4 on.
func (k isa) timesSigmoid(x, y reg.VecPhysical) {
	zero(k.v(0))
	asm.VSUBPS(x, k.v(0), k.v(0))
	asm.VMINPS(k.v(0), splat(highestExponent, k.v(1)), k.v(0))
	k.exp()
	asm.VADDPS(splat(1, k.v(1)), k.v(0), k.v(0))
	asm.VDIVPS(k.v(0), y, k.v(0))
}

func (k isa) exponentials() {
	result, x, y, sum := k.v(0), k.v(4), k.v(5), k.v(6)
	k.vectorKernel("exp", func() {
		asm.VBROADCASTSS(address("shift"), x)
		asm.VBROADCASTSS(address("factor"), y)
		zero(sum)
		k.sweep([]string{"x", "dst"}, func(s sweep) {
			asm.VMOVUPS(s.at("x"), result)
			asm.VSUBPS(x, result, result)
			asm.VMULPS(y, result, result)
			k.exp()
			asm.VMOVUPS(result, s.at("dst"))
			asm.VADDPS(result, sum, sum)
		})
		k.result(0, asm.VADDPS, 6)
	})
	for _, name := range []string{"mulSigmoid", "mulSiLU"} {
		k.vectorKernel(name, func() {
			k.sweep([]string{"x", "y", "dst"}, func(s sweep) {
				asm.VMOVUPS(s.at("x"), x)
				if asm.VMOVUPS(s.at("y"), y); name == "mulSiLU" {
					asm.VMULPS(x, y, y)
				}
				k.timesSigmoid(x, y)
				asm.VMOVUPS(result, s.at("dst"))
			})
		})
	}
	k.vectorKernel("convolve", func() {
		names, n := []string{"x0", "x1", "x2", "x3", "dst"}, length("dst")
		taps := []reg.Register{base("taps"), asm.GP64(), asm.GP64(), asm.GP64()}
		for i, tap := range taps[1:] {
			asm.LEAQ(at(taps[i], 0).Idx(n, 4), tap)
		}
		k.sweep(names, func(s sweep) {
			zero(x)
			for i, tap := range taps {
				asm.VMOVUPS(s.from(tap, 4), y)
				asm.VFMADD231PS(s.at(names[i]), y, x)
			}
			k.timesSigmoid(x, x)
			asm.VMOVUPS(result, s.at("dst"))
		})
	})
}
