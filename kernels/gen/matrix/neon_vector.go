package main

import (
	"math"
	"slices"
)

// sweep emits a loop over 16 values at a time. It loads input i into registers 4i
// to 4i+3, and calls body for each of the four. With a dst it stores registers 0 to 3.
func (a *arm) sweep(inputs []string, dst bool, body func(j int)) {
	var pointers []string
	for _, name := range inputs {
		pointers = append(pointers, a.base(name))
	}
	n, out := a.length(inputs[0]), ""
	if dst {
		out = a.base("dst")
	}
	a.line("CBZ %s, end", n)
	a.repeat("loop", n, stepValues, func() {
		for i, pointer := range pointers {
			a.read(pointer, 4*i, 4)
		}
		for j := range 4 {
			body(j)
		}
		if dst {
			a.write(out, 0, 4)
		}
	})
	a.label("end")
}

// The vector kernels keep these registers apart from their inputs.
const (
	neonSpare     = 8  // and the next three
	neonSums      = 12 // and the next three
	neonFactor    = 16
	neonShift     = 17
	neonConstants = 18
)

func (a *arm) vectorKernels() {
	kernel := func(name string, body func()) { a.kernel(name, name, body) }
	kernel("dot", func() {
		a.zero(neonSums, 4)
		a.sweep([]string{"x", "y"}, false, func(j int) { a.native("VFMLA", "S4", neonSums+j, j, 4+j) })
		a.returnSum()
	})
	kernel("largest", func() {
		a.splat(float32(math.Inf(-1)), neonSums)
		a.sweep([]string{"x"}, false, func(j int) { a.op("fmax", neonSums, neonSums, j) })
		a.op("fmaxv", 0, neonSums)
		a.line("FMOVS F0, %s", a.result(0))
		a.line("FMOVS F0, %s", a.result(1))
	})
	kernel("find", a.find)
	kernel("scale", func() {
		a.number("factor", neonFactor)
		a.sweep([]string{"x"}, true, func(j int) { a.op("fmul", j, j, neonFactor) })
	})
	kernel("addScaled", func() {
		a.number("factor", neonFactor)
		a.sweep([]string{"dst", "x"}, true, func(j int) { a.native("VFMLA", "S4", j, 4+j, neonFactor) })
	})
	kernel("mulScaled", func() {
		a.number("factor", neonFactor)
		a.sweep([]string{"x", "y"}, true, func(j int) {
			a.op("fmul", j, j, neonFactor)
			a.op("fmul", j, j, 4+j)
		})
	})
	kernel("toHalf", func() {
		dst := a.base("dst")
		a.sweep([]string{"x"}, false, func(j int) {
			if a.op([]string{"fcvtn", "fcvtn2"}[j%2], 4+j/2, j); j == 3 {
				a.write(dst, 4, 2)
			}
		})
	})
	kernel("exp", func() {
		a.loadConstants()
		a.number("shift", neonShift)
		a.number("factor", neonFactor)
		a.zero(neonSums, 4)
		a.sweep([]string{"x"}, true, func(j int) {
			a.op("fsub", j, j, neonShift)
			a.op("fmul", j, j, neonFactor)
			a.exp(j)
			a.op("fadd", neonSums+j, neonSums+j, j)
		})
		a.returnSum()
	})
	for _, name := range []string{"mulSigmoid", "mulSiLU"} {
		kernel(name, func() {
			a.loadConstants()
			a.sweep([]string{"x", "y"}, true, func(j int) {
				if name == "mulSiLU" {
					a.op("fmul", 4+j, 4+j, j)
				}
				a.timesSigmoid(j, 4+j)
			})
		})
	}
	kernel("convolve", a.convolve)
}

func (a *arm) returnSum() {
	a.op("fadd", 0, neonSums, neonSums+1)
	a.op("fadd", 1, neonSums+2, neonSums+3)
	a.op("fadd", 0, 0, 1)
	a.op("faddp", 0, 0, 0)
	a.op("faddp", 0, 0, 0)
	a.line("FMOVS F0, %s", a.result(0))
}

func (a *arm) find() {
	a.number("floor", neonFactor)
	index := a.general("MOVD ZR")
	a.sweep([]string{"x"}, false, func(j int) {
		if a.op("fcmge", j, j, neonFactor); j > 0 {
			a.native("VORR", "B16", 0, 0, j)
		}
		if j == 3 {
			a.op("umaxv", 0, 0)
			a.line("CBNZ %s, end", a.general("VMOV V0.S[0]"))
			a.line("ADD $%d, %s", stepValues, index)
		}
	})
	a.line("MOVD %s, %s", index, a.result(0))
}

var expConstants = slices.Concat([]float32{lowestExponent, highestExponent, math.Log2E, rounder, ln2High, ln2Low}, slices.Compact(slices.Clone(taylor)))

func (a *arm) loadConstants() {
	for i, value := range expConstants {
		a.splat(value, neonConstants+i)
	}
}

// holding is the register that loadConstants put a value in.
func holding(value float32) int { return neonConstants + slices.Index(expConstants, value) }

// exp replaces x by its exponential.
func (a *arm) exp(x int) {
	power, sum, next := neonSpare, neonSpare+1, neonSpare+2
	a.op("fmax", x, x, holding(lowestExponent))
	a.move(power, holding(rounder))
	a.native("VFMLA", "S4", power, x, holding(math.Log2E))
	a.op("fsub", sum, power, holding(rounder))
	a.native("VFMLS", "S4", x, sum, holding(ln2High))
	a.native("VFMLS", "S4", x, sum, holding(ln2Low))
	a.move(sum, holding(taylor[0]))
	for _, coefficient := range taylor[1:] {
		a.move(next, holding(coefficient))
		a.native("VFMLA", "S4", next, sum, x)
		sum, next = next, sum
	}
	a.shift(power, power, 23)
	a.op("fmul", x, sum, power)
}

// timesSigmoid replaces x by y·sigmoid(x).
func (a *arm) timesSigmoid(x, y int) {
	a.op("fneg", x, x)
	a.op("fmin", x, x, holding(highestExponent))
	a.exp(x)
	a.op("fadd", x, x, holding(1))
	a.op("fdiv", x, y, x)
}

func (a *arm) convolve() {
	a.loadConstants()
	dst, n := a.base("dst"), a.length("dst")
	taps := []string{a.base("taps")}
	for i := range 3 {
		taps = append(taps, a.general("ADD %s<<2, %s", n, taps[i]))
	}
	inputs := []string{a.base("x0"), a.base("x1"), a.base("x2"), a.base("x3")}
	a.repeat("loop", n, 4, func() {
		a.zero(0, 1)
		for i, tap := range taps {
			a.read(tap, 1, 1)
			a.read(inputs[i], 2, 1)
			a.native("VFMLA", "S4", 0, 1, 2)
		}
		a.move(1, 0)
		a.timesSigmoid(0, 1)
		a.write(dst, 0, 1)
	})
}
