package main

import (
	"math"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A blockKernel keeps one run of a panel in registers while the rows pass.
type blockKernel struct {
	isa
	shape
}

// vectors is the width of a panel: what fills half of the registers.
func (k isa) vectors() int { return k.bytes / 32 }

func (b blockKernel) weight(j, quad int) reg.VecPhysical { return b.v(j*quads + quad) }

// field is a group's scale (field 0) or minimum (field 1).
func (b blockKernel) field(j, field, group int) reg.VecPhysical {
	return b.v(b.vectors()*(quads+2*field+group) + j)
}

// spare is one of four free registers for each vector.
func (b blockKernel) spare(i int) reg.VecPhysical { return b.v(b.vectors()*(quads+4) + i) }

func (k isa) blockKernels() {
	k.set("s.BlockPanel, s.unsignedBytes = %d, %t\ns.blocks = map[shape]blockKernel{}", k.vectors()*k.lanes(), k.is512())
	for _, s := range shapes {
		k.kernel(s.setField(), "mul"+s.name, blockKernel{k, s}.emit)
	}
}

func (b blockKernel) emit() {
	c, cStride, x, left, rows := base("c"), stride("cStride"), base("x"), length("x"), integer("rows")
	panel, levels := base("panel"), integer("levels")
	factors, run := asm.GP64(), asm.GP64()
	consume := func(bytes int) {
		for offset := 0; offset < bytes; offset += 64 {
			asm.PREFETCHT0(at(panel, streamAhead+offset))
		}
		advance(panel, bytes)
	}
	if b.scales == "Nested" {
		asm.Label("block")
		asm.MOVQ(panel, factors)
		asm.MOVQ(operand.U32(nestedRuns), run)
		consume(b.fields() * 2 * b.vectors() * b.lanes())
	}
	asm.Label("run")
	codes := b.loadFields(panel, factors)
	b.loadCodes(at(panel, codes), levels)
	consume(codes + b.bits*b.vectors()*b.bytes)
	sums := clone(c)
	repeat("row", clone(rows), func() {
		if b.is512() {
			b.rowVNNI(sums, x)
		} else {
			b.rowAVX2(sums, x)
		}
		advance(x, runBytes)
		asm.ADDQ(cStride, sums)
	})
	asm.SUBQ(rows, left)
	if b.scales != "Nested" {
		asm.JGT(operand.LabelRef("run"))
		return
	}
	asm.DECQ(run)
	asm.JNZ(operand.LabelRef("run"))
	asm.TESTQ(left, left)
	asm.JGT(operand.LabelRef("block"))
}

// loadFields decodes a run's scales and minimums, and returns their size.
func (b blockKernel) loadFields(panel, factors reg.Register) (size int) {
	for field := range b.fields() {
		for group := range b.groups {
			for j := range b.vectors() {
				from, to := at(panel, size), b.field(j, field, group)
				size += b.lanes()
				switch b.scales {
				case "Half":
					asm.VCVTPH2PS(from, to)
					size += b.lanes()
				case "Nested":
					asm.VCVTPH2PS(at(factors, 2*b.lanes()*(field*b.vectors()+j)), b.spare(0))
					asm.VPMOVSXBD(from, to)
					asm.VCVTDQ2PS(to, to)
					asm.VMULPS(b.spare(0), to, to)
				case "E4M3":
					halves := register(int(to.PhysicalIndex()), b.bytes/2)
					asm.VPMOVZXBW(from, halves)
					asm.VPSLLW(operand.U8(7), halves, halves)
					asm.VCVTPH2PS(halves, to)
				case "E8M0":
					asm.VPMOVZXBD(from, to)
					asm.VPSLLD(operand.U8(23), to, to)
				}
			}
		}
	}
	return size
}

// loadCodes joins the planes of a run's codes into one byte for each weight.
func (b blockKernel) loadCodes(codes operand.Mem, levels reg.Register) {
	b.eachPlane(func(width, low int) { b.loadPlane(codes.Offset(low*b.vectors()*b.bytes), width, low) })
	if !b.lookup {
		return
	}
	table := b.spare(0)
	if b.is512() {
		asm.VBROADCASTI32X4(at(levels, 0), table)
	} else {
		asm.VBROADCASTI128(at(levels, 0), table)
	}
	for i := range quads * b.vectors() {
		asm.VPSHUFB(b.v(i), table, b.v(i))
	}
}

// loadPlane puts a plane's bits into the weights, from bit low on.
func (b blockKernel) loadPlane(plane operand.Mem, width, low int) {
	mask, line, part := b.spare(0), b.spare(1), b.spare(2)
	if width < 8 {
		splatBits(uint32(1<<width-1)<<low*0x01010101, mask)
	}
	for i := range width * b.vectors() {
		first, j := i/b.vectors(), i%b.vectors()
		if width == 8 {
			asm.VMOVUPS(plane.Offset(i*b.bytes), b.weight(j, first))
			continue
		}
		asm.VMOVUPS(plane.Offset(i*b.bytes), line)
		for quad := first; quad < quads; quad += width {
			shifted, weight := part, b.weight(j, quad)
			switch shift := quad - first - low; {
			case shift > 0:
				asm.VPSRLD(operand.U8(shift), line, part)
			case shift < 0:
				asm.VPSLLD(operand.U8(-shift), line, part)
			default:
				shifted = line
			}
			switch {
			case low == 0:
				asm.VANDPS(shifted, mask, weight)
			case b.is512():
				const orMasked = operand.U8(0xF8)
				asm.VPTERNLOGD(orMasked, shifted, mask, weight)
			default:
				asm.VPAND(shifted, mask, part)
				asm.VPOR(part, weight, weight)
			}
		}
	}
}

// startSum begins a group's integer sum with what cancels the levels' offset.
func (b blockKernel) startSum(sum reg.VecPhysical, x reg.Register, group int) {
	if b.hasMin {
		zero(sum)
	} else {
		asm.VPBROADCASTD(at(x, runSums+4*group), sum)
	}
}

// scaleSum adds a group's integer sum, times its scale, to total. The first group sets total.
func (b blockKernel) scaleSum(total, sum reg.VecPhysical, j, group int) {
	if asm.VCVTDQ2PS(sum, sum); group == 0 {
		asm.VMULPS(b.field(j, 0, 0), sum, total)
	} else {
		asm.VFMADD231PS(b.field(j, 0, group), sum, total)
	}
}

// finishRow applies the activations' scale and the minimums, and adds to the row's sums.
func (b blockKernel) finishRow(totals []reg.VecPhysical, input reg.VecPhysical, sums, x reg.Register) {
	asm.VBROADCASTSS(at(x, runScale), input)
	for j, total := range totals {
		asm.VFMADD213PS(at(sums, j*b.bytes), input, total)
	}
	for group := 0; b.hasMin && group < b.groups; group++ {
		asm.VBROADCASTSS(at(x, runSums+4*group), input)
		for j, total := range totals {
			asm.VFMADD231PS(b.field(j, 1, group), input, total)
		}
	}
	for j, total := range totals {
		asm.VMOVUPS(total, at(sums, j*b.bytes))
	}
}

func (b blockKernel) rowVNNI(sums, x reg.Register) {
	input := b.spare(0)
	sum := func(j, group int) reg.VecPhysical { return b.spare(1 + 2*group + j) }
	for i := range 2 * b.groups {
		b.startSum(sum(i%2, i/2), x, i/2)
	}
	for i := range quads {
		group := i % b.groups
		quad := group*quads/b.groups + i/b.groups
		asm.VPBROADCASTD(at(x, 4*quad), input)
		for j := range 2 {
			asm.VPDPBUSD(input, b.weight(j, quad), sum(j, group))
		}
	}
	for i := range 2 * b.groups {
		b.scaleSum(sum(i%2, 0), sum(i%2, i/2), i%2, i/2)
	}
	b.finishRow([]reg.VecPhysical{sum(0, 0), sum(1, 0)}, input, sums, x)
}

func (b blockKernel) rowAVX2(sums, x reg.Register) {
	input, short, sum, total := b.spare(0), b.spare(1), b.spare(2), b.spare(3)
	size := quads / b.groups
	// span is how many quads fit in 16-bit sums.
	span := min(size, 128>>b.bits)
	switch {
	case b.wide:
		span = 1
	case b.lookup:
		span = 4
	}
	for group := range b.groups {
		b.startSum(sum, x, group)
		for quad := group * size; quad < (group+1)*size; quad++ {
			weight := b.weight(0, quad)
			if asm.VPBROADCASTD(at(x, 4*quad), input); b.wide {
				asm.VPSIGNB(weight, input, input)
				asm.VPABSB(weight, short)
				weight = short
			}
			if quad%span == 0 {
				asm.VPMADDUBSW(input, weight, short)
			} else {
				asm.VPMADDUBSW(input, weight, input)
				asm.VPADDW(input, short, short)
			}
			if quad%span == span-1 {
				asm.VPMADDWD(constant(slices.Repeat([]uint32{0x00010001}, 8)...), short, short)
				asm.VPADDD(short, sum, sum)
			}
		}
		b.scaleSum(total, sum, 0, group)
	}
	b.finishRow([]reg.VecPhysical{total}, input, sums, x)
}

// quantize rounds activations to runs, four vectors at a time.
func (k isa) quantize() {
	k.kernel("quantize", "quantize", func() {
		dst, step, x, runs, c := base("dst"), integer("stride"), base("x"), length("x"), integer("c")
		asm.IMUL3Q(operand.U8(runBytes), step, step)
		asm.SHRQ(operand.U8(5), runs)
		const peak, spare, scale = 4, 5, 6
		magnitude, floor, top := splatBits(math.MaxInt32, ymm(8)), splat(smallestPeak, ymm(9)), splat(127, ymm(10))
		factor, joined, isFloat, order := xmm(11), xmm(12), xmm(13), ymm(14)
		asm.VPBROADCASTD(at(c, 0), factor)
		asm.VMOVD(at(c, 4), joined)
		asm.VPBROADCASTD(at(c, 8), isFloat)
		asm.VMOVDQU(constant(0, 4, 1, 5, 2, 6, 3, 7), order)
		repeat("run", runs, func() {
			asm.VMOVDQA(floor, ymm(peak))
			for i := range 4 {
				// Compared as integers, a NaN is the largest.
				asm.VPAND(at(x, 32*i), magnitude, ymm(spare))
				asm.VPMAXSD(ymm(spare), ymm(peak), ymm(peak))
			}
			k.fold(asm.VPMAXSD, peak, spare)
			asm.VBROADCASTSS(xmm(peak), ymm(peak))
			asm.VDIVPS(top, ymm(peak), ymm(scale))
			asm.VDIVPS(ymm(peak), top, ymm(peak))
			for i := range 4 {
				asm.VMULPS(at(x, 32*i), ymm(peak), ymm(i))
				asm.VCVTPS2DQ(ymm(i), ymm(i))
			}
			asm.VPACKSSDW(ymm(1), ymm(0), ymm(peak))
			asm.VPACKSSDW(ymm(3), ymm(2), ymm(spare))
			asm.VPACKSSWB(ymm(spare), ymm(peak), ymm(peak))
			asm.VPERMD(ymm(peak), order, ymm(peak))
			asm.VMOVDQU(ymm(peak), at(dst, 0))
			asm.VMOVSS(xmm(scale), at(dst, runScale))

			asm.VPADDD(ymm(1), ymm(0), ymm(0))
			asm.VPADDD(ymm(3), ymm(2), ymm(2))
			k.fold(asm.VPADDD, 0, spare)
			k.fold(asm.VPADDD, 2, spare)
			asm.VPUNPCKLDQ(xmm(2), xmm(0), xmm(0))
			asm.VPAND(joined, xmm(2), xmm(2))
			asm.VPADDD(xmm(2), xmm(0), xmm(0))
			asm.VCVTDQ2PS(xmm(0), xmm(1))
			asm.VMULPS(xmm(scale), xmm(1), xmm(1))
			asm.VPMULLD(factor, xmm(0), xmm(0))
			asm.VBLENDVPS(isFloat, xmm(1), xmm(0), xmm(0))
			asm.VMOVQ(xmm(0), at(dst, runSums))
			advance(x, 128)
			asm.ADDQ(step, dst)
		})
	})
}
