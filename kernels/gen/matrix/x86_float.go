package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// floatVectors is the width of a float panel. Six rows of sums leave just enough registers.
func (k isa) floatVectors() int { return k.bytes / 16 }

func (k isa) floatKernels() {
	k.set("s.FloatPanel = %d", k.floatVectors()*k.lanes())
	elements := []string{"Float32", "Half", "BrainPairs"}
	if k.is512() {
		elements = append(elements, "Coarse")
		k.roundings()
	}
	eachTile(elements, func(field, name, element string, rows int) { k.kernel(field, name, tile{k, element, rows}.emit) })
}

// A tile is the sums that one float kernel keeps in registers.
type tile struct {
	isa
	element string
	rows    int
}

func (t tile) sum(row, j int) reg.VecPhysical { return t.v(row*t.floatVectors() + j) }
func (t tile) weight(j int) reg.VecPhysical   { return t.sum(tileRows, j) }
func (t tile) spare(i int) reg.VecPhysical    { return t.sum(tileRows+1, i) }

// rowAddresses addresses up to six rows from the first and its stride.
func rowAddresses(first, stride reg.Register, rows int) []operand.Mem {
	addresses := []operand.Mem{at(first, 0), at(first, 0).Idx(stride, 1), at(first, 0).Idx(stride, 2)}
	if rows > 3 {
		triple := asm.GP64()
		asm.LEAQ(at(stride, 0).Idx(stride, 2), triple)
		addresses = append(addresses, at(first, 0).Idx(triple, 1), at(first, 0).Idx(stride, 4))
	}
	if rows > 5 {
		fivefold := asm.GP64()
		asm.LEAQ(at(stride, 0).Idx(stride, 4), fivefold)
		addresses = append(addresses, at(first, 0).Idx(fivefold, 1))
	}
	return addresses[:rows]
}

func (t tile) emit() {
	c := rowAddresses(base("c"), stride("cStride"), t.rows)
	eachSum := func(visit func(sum reg.VecPhysical, home operand.Mem)) {
		for row := range t.rows {
			for j := range t.floatVectors() {
				visit(t.sum(row, j), c[row].Offset(j*t.bytes))
			}
		}
	}
	asm.CMPB(address("resume"), operand.U8(0))
	asm.JEQ(operand.LabelRef("fresh"))
	eachSum(func(sum reg.VecPhysical, home operand.Mem) { asm.VMOVUPS(home, sum) })
	asm.JMP(operand.LabelRef("start"))
	asm.Label("fresh")
	eachSum(func(sum reg.VecPhysical, _ operand.Mem) { zero(sum) })
	asm.Label("start")
	t.loop()
	eachSum(func(sum reg.VecPhysical, home operand.Mem) { asm.VMOVUPS(sum, home) })
}

func (t tile) loop() {
	first, b, bStride, ahead := base("a"), base("b"), integer("bStride"), integer("ahead")
	a := rowAddresses(first, stride("aStride"), t.rows)
	vectorBytes, steps := t.bytes, []func(from operand.Mem, to reg.VecPhysical){
		func(from operand.Mem, to reg.VecPhysical) { asm.VMOVUPS(from, to) },
	}
	switch t.element {
	case "Half":
		vectorBytes, steps[0] = t.bytes/2, func(from operand.Mem, to reg.VecPhysical) { asm.VCVTPH2PS(from, to) }
	case "BrainPairs":
		high := splatBits(0xFFFF0000, t.spare(1))
		steps[0] = func(from operand.Mem, to reg.VecPhysical) {
			if t.is512() {
				asm.VPSLLD(operand.U8(16), from, to)
			} else {
				asm.VMOVUPS(from, to)
				asm.VPSLLD(operand.U8(16), to, to)
			}
		}
		steps = append(steps, func(from operand.Mem, to reg.VecPhysical) { asm.VANDPS(from, high, to) })
	}
	repeat("line", integer("lines"), func() {
		for offset := 0; offset < vectorBytes*t.floatVectors(); offset += 64 {
			asm.PREFETCHT0(at(b, offset).Idx(ahead, 1))
		}
		for step, widen := range steps {
			for j := range t.floatVectors() {
				widen(at(b, j*vectorBytes), t.weight(j))
			}
			for row := range t.rows {
				asm.VBROADCASTSS(a[row].Offset(4*step), t.spare(0))
				for j := range t.floatVectors() {
					if t.element == "Coarse" {
						encodeBF16(vdpbf16ps, t.weight(j), t.spare(0), t.sum(row, j))
					} else {
						asm.VFMADD231PS(t.weight(j), t.spare(0), t.sum(row, j))
					}
				}
			}
		}
		advance(first, 4*len(steps))
		asm.ADDQ(bStride, b)
	})
}

// transpose moves 8×8 words at a time: four columns of rows i and i+4 share a
// register, so that no shuffle crosses its halves.
func (k isa) transpose() {
	k.kernel("transpose", "transpose", func() {
		dst, dstStride, top, srcStride, cols := base("dst"), stride("dstStride"), base("src"), stride("srcStride"), integer("cols")
		bottom := asm.GP64()
		asm.LEAQ(at(top, 0).Idx(srcStride, 4), bottom)
		upper, lower, lines := rowAddresses(top, srcStride, 4), rowAddresses(bottom, srcStride, 4), rowAddresses(dst, dstStride, 4)
		asm.SHRQ(operand.U8(2), cols)
		repeat("columns", cols, func() {
			for i := range 4 {
				asm.VMOVUPS(upper[i], xmm(i))
				asm.VINSERTF128(operand.U8(1), lower[i], ymm(i), ymm(i))
			}
			for i := 0; i < 4; i += 2 {
				asm.VUNPCKLPS(ymm(i+1), ymm(i), ymm(4+i/2))
				asm.VUNPCKHPS(ymm(i+1), ymm(i), ymm(6+i/2))
			}
			for j := 0; j < 4; j += 2 {
				asm.VUNPCKLPD(ymm(5+j), ymm(4+j), ymm(0))
				asm.VUNPCKHPD(ymm(5+j), ymm(4+j), ymm(1))
				asm.VMOVUPS(ymm(0), lines[j])
				asm.VMOVUPS(ymm(1), lines[j+1])
			}
			advance(top, 16)
			advance(bottom, 16)
			asm.LEAQ(at(dst, 0).Idx(dstStride, 4), dst)
		})
	})
}

// delta advances a strip of a DeltaNet state, four vectors wide, in two passes of
// which the second hits the cache. Between them they fetch another strip.
func (k isa) delta() {
	const size, vectors = 128, 4
	line := vectors * k.bytes
	k.set("s.DeltaStrip = %d", vectors*k.lanes())
	k.kernel("delta", "delta", func() {
		out, next, state, query, key, value := base("out"), base("next"), base("state"), base("query"), base("key"), base("value")
		change, sum := k.v, func(j int) reg.VecPhysical { return k.v(vectors + j) }
		decay, keyValue, queryValue, cell := k.v(8), k.v(9), k.v(10), k.v(11)
		coming := integer("ahead")
		asm.ADDQ(state, coming)
		pass := func(label string, start, step func(j int)) {
			i, from := asm.GP64(), clone(state)
			asm.XORQ(i, i)
			for j := range vectors {
				start(j)
			}
			asm.Label(label)
			for offset := 0; offset < line/2; offset += 64 {
				asm.PREFETCHT1(at(coming, offset))
			}
			asm.VBROADCASTSS(at(key, 0).Idx(i, 4), keyValue)
			if label == "update" {
				asm.VBROADCASTSS(at(query, 0).Idx(i, 4), queryValue)
				advance(next, line)
			}
			for j := range vectors {
				asm.VMOVUPS(at(from, j*k.bytes), cell)
				step(j)
			}
			advance(from, line)
			advance(coming, line/2)
			asm.INCQ(i)
			asm.CMPQ(i, operand.U32(size))
			asm.JLT(operand.LabelRef(label))
		}
		pass("recall", func(j int) { zero(change(j)) }, func(j int) { asm.VFMADD231PS(cell, keyValue, change(j)) })
		asm.VBROADCASTSS(address("decay"), decay)
		asm.VBROADCASTSS(address("beta"), cell)
		pass("update", func(j int) {
			asm.VFNMADD213PS(at(value, j*k.bytes), decay, change(j))
			asm.VMULPS(cell, change(j), change(j))
			zero(sum(j))
		}, func(j int) {
			asm.VMULPS(decay, cell, cell)
			asm.VFMADD231PS(change(j), keyValue, cell)
			asm.VMOVUPS(cell, at(next, j*k.bytes-line))
			asm.VFMADD231PS(cell, queryValue, sum(j))
		})
		for j := range vectors {
			asm.VMOVUPS(sum(j), at(out, j*k.bytes))
		}
	})
}
