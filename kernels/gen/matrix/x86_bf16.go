package main

import (
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A bf16Instruction is one that Go's assembler lacks, from the EVEX map 0F38.
type bf16Instruction struct{ prefix, opcode uint32 }

var (
	vdpbf16ps      = bf16Instruction{2, 0x52}
	vcvtne2ps2bf16 = bf16Instruction{3, 0x72}
)

// encodeBF16 emits an instruction on three 512-bit registers, in Go's operand order.
func encodeBF16(i bf16Instruction, second, first, result reg.VecPhysical) {
	m, v, r := uint32(second.PhysicalIndex()), uint32(first.PhysicalIndex()), uint32(result.PhysicalIndex())
	extensions := ^r>>3&1<<7 | ^m>>3&3<<5 | ^r>>4&1<<4 | 2
	prefix := 0x62 | extensions<<8 | (^v&15<<3|4|i.prefix)<<16 | (0x40|^v>>4&1<<3)<<24
	asm.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []operand.Op{operand.U32(prefix)}})
	asm.Instruction(&ir.Instruction{Opcode: "WORD", Operands: []operand.Op{operand.U16(i.opcode | (0xC0|r&7<<3|m&7)<<8)}})
}

// roundings emits the kernels that round floats to pairs of BF16.
func (k isa) roundings() {
	low, high, order := k.v(0), k.v(1), k.v(2)
	k.vectorKernel("pairAlong", func() {
		x := base("x")
		k.sweep([]string{"dst"}, func(s sweep) {
			asm.VMOVUPS(s.from(x, 8), low)
			asm.VMOVUPS(s.from(x, 8).Offset(k.bytes), high)
			encodeBF16(vcvtne2ps2bf16, low, high, low)
			asm.VMOVUPS(low, s.at("dst"))
		})
	})
	k.vectorKernel("pairAcross", func() {
		interleave := make([]uint32, k.lanes())
		for i := range interleave {
			interleave[i] = uint32(i | (i+k.lanes())<<16)
		}
		asm.VMOVUPS(constant(interleave...), order)
		k.sweep([]string{"dst", "x", "y"}, func(s sweep) {
			asm.VMOVUPS(s.at("x"), low)
			asm.VMOVUPS(s.at("y"), high)
			encodeBF16(vcvtne2ps2bf16, low, high, low)
			asm.VPERMW(low, order, low)
			asm.VMOVUPS(low, s.at("dst"))
		})
	})
}
