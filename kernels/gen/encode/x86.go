package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// The last three vector registers are kept for spills and longer sequences.
var (
	avx2   = target{"AVX2", 8, vector, [3]int{scalar: len(x86Scalars), vector: 13}}
	avx512 = target{"AVX512", 16, mask, [3]int{scalar: len(x86Scalars), vector: 29, mask: len(x86Masks)}}

	x86Scalars = []reg.Register{
		reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI, reg.R8,
		reg.R9, reg.R10, reg.R11, reg.R12, reg.R13, reg.R14, reg.RBP,
	}
	x86Masks = []reg.Register{reg.K1, reg.K2, reg.K3, reg.K4, reg.K5, reg.K6, reg.K7}

	x86Predicates = map[opcode]operand.U8{opEqual: 0, opLess: 1, opLessEqual: 2, opNotEqual: 4}
)

// An x86 writes one file of AVX2 or AVX-512 code.
type x86 struct {
	*build.Context
	target
	constants []uint32
}

func assembleX86(src *source, t target) ([]byte, error) {
	x := &x86{Context: build.NewContext(), target: t}
	x.transpose()
	for _, kernel := range src.kernels {
		code, frame, err := t.build(src, kernel)
		if err != nil {
			return nil, err
		}
		x.Function(t.symbol(kernel.Name.Name))
		x.Signature(gotypes.NewSignature(src.pkg, src.signature(kernel)))
		x.AllocLocal(frame)
		for _, in := range code {
			x.instruction(in)
		}
		x.VZEROUPPER()
		x.RET()
	}
	x.StaticGlobal("constants")
	x.DataAttributes(attr.RODATA | attr.NOPTR)
	for _, bits := range x.constants {
		x.AppendDatum(operand.U32(bits))
	}
	file, err := x.Result()
	if err == nil {
		err = pass.Compile.Execute(file)
	}
	if err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	// The first line is avo's own notice.
	return append([]byte(assemblyTag), text[slices.Index(text, '\n')+2:]...), err
}

// sized returns a vector register cut to so many bytes.
func sized(number, bytes int) reg.Register {
	spec := map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes]
	return reg.Vector.Lookup(reg.Index(number), spec)
}

func (x *x86) vector(number int) reg.Register { return sized(number, 4*x.lanes) }

func (x *x86) scratch(i int) int { return x.registers[vector] + i }

func (x *x86) slot(r *register) operand.Mem { return operand.NewStackAddr(4 * x.lanes * r.number) }

// physical returns r's register, which is scratch register i if r is spilled.
func (x *x86) physical(r *register, i int) reg.Register {
	switch {
	case r.class == scalar:
		return x86Scalars[r.number]
	case r.class == mask:
		return x86Masks[r.number]
	case r.spilled:
		return x.vector(x.scratch(i))
	}
	return x.vector(r.number)
}

func (x *x86) memory(at address) operand.Mem {
	if at.argument != "" {
		return operand.NewParamAddr(at.argument, at.offset)
	}
	m := operand.Mem{Base: x86Scalars[at.base.number], Disp: at.offset}
	if at.index != nil {
		m = m.Idx(x86Scalars[at.index.number], 1)
	}
	return m
}

func (x *x86) instruction(in *instruction) {
	var args []reg.Register
	for i, arg := range in.args {
		args = append(args, x.physical(arg, i))
		if arg.spilled {
			x.VMOVUPS(x.slot(arg), args[i])
		}
	}
	switch {
	case in.dst == nil:
		x.control(in, args)
	case in.dst.class == scalar:
		x.scalarOp(in, x.physical(in.dst, 0), args)
	default:
		x.vectorOp(in, x.physical(in.dst, 0), args)
		if in.dst.spilled {
			x.VMOVUPS(x.physical(in.dst, 0), x.slot(in.dst))
		}
	}
}

func (x *x86) control(in *instruction, args []reg.Register) {
	label := fmt.Sprint("l", in.label)
	switch in.op {
	case opStore:
		x.VMOVUPS(args[0], x.memory(in.at))
	case opLabel:
		x.Label(label)
	case opJump:
		x.JMP(operand.LabelRef(label))
	default:
		x.CMPQ(args[0], args[1])
		[]func(operand.Op){ifLess: x.JLT, ifNotLess: x.JGE, ifNotEqual: x.JNE}[in.condition](operand.LabelRef(label))
	}
}

func (x *x86) scalarOp(in *instruction, dst reg.Register, args []reg.Register) {
	switch {
	case in.op == opConstant:
		x.MOVQ(operand.I32(in.imm), dst)
	case in.op == opLoadShared:
		x.MOVQ(x.memory(in.at), dst)
	case in.op == opAddScalar && len(args) == 1:
		x.LEAQ(operand.Mem{Base: args[0], Disp: int(in.imm)}, dst)
	case in.op == opAddScalar:
		x.LEAQ(operand.Mem{Base: args[0], Index: args[1], Scale: 1}, dst)
	case in.op == opMulScalar && len(args) == 1:
		x.IMUL3Q(operand.U32(in.imm), args[0], dst)
	case in.op == opMulScalar && dst == args[1]:
		x.IMULQ(args[0], dst)
	default:
		if dst != args[0] {
			x.MOVQ(args[0], dst)
		}
		switch in.op {
		case opMulScalar:
			x.IMULQ(args[1], dst)
		case opShrScalar:
			x.SHRQ(operand.U8(in.imm), dst)
		}
	}
}

// plainOps are the operations that are one instruction with the arguments in
// reverse order.
func (x *x86) plainOps() map[opcode]func(...operand.Op) {
	return map[opcode]func(...operand.Op){
		opMove: x.VMOVAPS, opAdd: x.VADDPS, opSub: x.VSUBPS, opMul: x.VMULPS, opDiv: x.VDIVPS,
		opLesser: x.VMINPS, opGreater: x.VMAXPS, opSqrt: x.VSQRTPS,
		opAddInt: x.VPADDD, opSubInt: x.VPSUBD, opMinInt: x.VPMINSD, opMaxInt: x.VPMAXSD,
		opAnd: x.VANDPS, opOr: x.VORPS, opXor: x.VXORPS, opShl: x.VPSLLVD, opShr: x.VPSRLVD, opSar: x.VPSRAVD,
		opToFloat: x.VCVTDQ2PS, opToInt: x.VCVTTPS2DQ, opGreaterInt: x.VPCMPGTD, opEqualInt: x.VPCMPEQD,
	}
}

func (x *x86) vectorOp(in *instruction, dst reg.Register, args []reg.Register) {
	half := sized(x.scratch(1), 2*x.lanes)
	shift := map[opcode]func(...operand.Op){opShl: x.VPSLLD, opShr: x.VPSRLD, opSar: x.VPSRAD}[in.op]
	predicate, compares := x86Predicates[in.op]
	switch {
	case in.op == opMove && dst == args[0]:
	case in.op == opAnd && in.dst.class == mask:
		x.KANDW(args[0], args[1], dst)
	case shift != nil && len(args) == 1:
		shift(operand.U8(in.imm), args[0], dst)
	case compares:
		x.VCMPPS(predicate, args[1], args[0], dst)
	case in.op == opLoad:
		x.VMOVUPS(x.memory(in.at), dst)
	case in.op == opLoadShared:
		x.VBROADCASTSS(x.memory(in.at), dst)
	case in.op == opConstant:
		x.constant(uint32(in.imm), dst)
	case in.op == opToHalf:
		x.VCVTPS2PH(operand.U8(0), args[0], half)
		x.VPMOVZXWD(half, dst)
	case in.op == opFromHalf || in.op == opLookup || in.op == opBlend:
		x.widthOp(in, dst, args)
	default:
		operands := []operand.Op{dst}
		for _, arg := range args {
			operands = slices.Insert(operands, 0, operand.Op(arg))
		}
		x.plainOps()[in.op](operands...)
	}
}

// widthOp writes the operations that differ between AVX2 and AVX-512.
func (x *x86) widthOp(in *instruction, dst reg.Register, args []reg.Register) {
	half, wide := sized(x.scratch(1), 2*x.lanes), x.maskClass == mask
	switch {
	case in.op == opFromHalf && wide:
		x.VPMOVDW(args[0], half)
		x.VCVTPH2PS(half, dst)
	case in.op == opFromHalf:
		both := x.vector(x.scratch(1))
		x.VPACKUSDW(args[0], args[0], both)
		x.VPERMQ(operand.U8(0b1000), both, both)
		x.VCVTPH2PS(half, dst)
	case in.op == opLookup && wide:
		x.VPERMPS(x.memory(in.at), args[0], dst)
	case in.op == opLookup:
		upper, low, high := x.vector(x.scratch(0)), x.vector(x.scratch(1)), x.vector(x.scratch(2))
		x.VPERMPS(x.memory(in.at), args[0], low)
		x.VPERMPS(x.memory(in.at).Offset(32), args[0], high)
		x.VPSLLD(operand.U8(28), args[0], upper)
		x.VBLENDVPS(upper, high, low, dst)
	case wide:
		x.VBLENDMPS(args[1], args[0], args[2], dst)
	default:
		x.VBLENDVPS(args[2], args[1], args[0], dst)
	}
}

func (x *x86) constant(bits uint32, dst reg.Register) {
	if bits == 0 {
		x.VXORPS(dst, dst, dst)
		return
	}
	if !slices.Contains(x.constants, bits) {
		x.constants = append(x.constants, bits)
	}
	x.VBROADCASTSS(operand.NewDataAddr(operand.NewStaticSymbol("constants"), 4*slices.Index(x.constants, bits)), dst)
}

// transpose fills each 16-byte part of four vectors from another row, and then
// transposes the 4 by 4 squares side by side.
func (x *x86) transpose() {
	x.Function(x.symbol("transpose"))
	x.Attributes(attr.NOSPLIT)
	x.SignatureExpr("func" + transposeParams)
	dst, dstStride := x.Load(x.Param("dst").Base(), x.GP64()), x.Load(x.Param("dstStride"), x.GP64())
	src, srcStride := x.Load(x.Param("src").Base(), x.GP64()), x.Load(x.Param("srcStride"), x.GP64())
	words, cursor := x.Load(x.Param("words"), x.GP64()), x.GP64()
	rows := func(base, stride reg.Register) [4]operand.Mem {
		triple, first := x.GP64(), operand.Mem{Base: base}
		x.IMUL3Q(operand.U32(3), stride, triple)
		return [4]operand.Mem{first, first.Idx(stride, 1), first.Idx(stride, 2), first.Idx(triple, 1)}
	}
	in, out, v := rows(cursor, srcStride), rows(dst, dstStride), x.vector
	x.Label("strip")
	x.MOVQ(src, cursor)
	for part := range x.lanes / 4 {
		for i, row := range in {
			switch {
			case part == 0:
				x.VMOVUPS(row, sized(i, 16))
			case x.maskClass == mask:
				x.VINSERTF32X4(operand.U8(part), row, v(i), v(i))
			default:
				x.VINSERTF128(operand.U8(part), row, v(i), v(i))
			}
		}
		x.LEAQ(in[0].Idx(srcStride, 4), cursor)
	}
	for i, unpack := range []func(...operand.Op){x.VUNPCKLPS, x.VUNPCKHPS} {
		unpack(v(1), v(0), v(4))
		unpack(v(3), v(2), v(5))
		x.VUNPCKLPD(v(5), v(4), v(6))
		x.VUNPCKHPD(v(5), v(4), v(7))
		x.VMOVUPS(v(6), out[2*i])
		x.VMOVUPS(v(7), out[2*i+1])
	}
	x.LEAQ(out[0].Idx(dstStride, 4), dst)
	x.ADDQ(operand.U8(16), src)
	x.SUBQ(operand.U8(4), words)
	x.JGT(operand.LabelRef("strip"))
	x.VZEROUPPER()
	x.RET()
}
