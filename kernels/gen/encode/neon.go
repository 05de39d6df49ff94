package main

import (
	"bytes"
	"fmt"
)

// V24 to V27 hold a table, and V28 to V31 spills and intermediate results. R16
// and R17 hold addresses.
var neon = target{"NEON", 4, vector, [3]int{scalar: 16, vector: 24}}

const (
	neonTable   = 24
	neonScratch = 28
	neonSpare   = 31
)

// An encoding is an instruction that Go's assembler lacks, without its registers.
type encoding struct {
	name string
	bits uint32
}

var (
	fcmgt, fcmge, fcmeq = encoding{"fcmgt", 0x6EA0E400}, encoding{"fcmge", 0x6E20E400}, encoding{"fcmeq", 0x4E20E400}
	ushl, sshl, negate  = encoding{"ushl", 0x6EA04400}, encoding{"sshl", 0x4EA04400}, encoding{"neg", 0x6EA0B800}
	fcvtn, fcvtl        = encoding{"fcvtn", 0x0E216800}, encoding{"fcvtl", 0x0E217800}
	xtn, uxtl           = encoding{"xtn", 0x0E612800}, encoding{"uxtl", 0x2F10A400}
	invert, multiply    = encoding{"not", 0x6E205800}, encoding{"mul", 0x4EA09C00}

	neonOps = map[opcode]encoding{
		opAdd: {"fadd", 0x4E20D400}, opSub: {"fsub", 0x4EA0D400}, opMul: {"fmul", 0x6E20DC00},
		opDiv: {"fdiv", 0x6E20FC00}, opSqrt: {"fsqrt", 0x6EA1F800},
		opAddInt: {"add", 0x4EA08400}, opSubInt: {"sub", 0x6EA08400},
		opMinInt: {"smin", 0x4EA06C00}, opMaxInt: {"smax", 0x4EA06400},
		opAnd: {"and", 0x4E201C00}, opOr: {"orr", 0x4EA01C00}, opXor: {"eor", 0x6E201C00}, opShl: ushl,
		opToFloat: {"scvtf", 0x4E21D800}, opToInt: {"fcvtzs", 0x4EA1B800},
		opEqual: fcmeq, opGreaterInt: {"cmgt", 0x4EA03400}, opEqualInt: {"cmeq", 0x6EA08C00},
	}
	// The count of an immediate shift is added to the bits, or taken from them.
	neonShifts = map[opcode]encoding{opShl: {"shl", 0x4F205400}, opShr: {"ushr", 0x6F400400}, opSar: {"sshr", 0x4F400400}}
)

// An arm writes the file of NEON code.
type arm struct{ bytes.Buffer }

func (a *arm) line(format string, args ...any) { fmt.Fprintf(&a.Buffer, "\t"+format+"\n", args...) }

func (a *arm) word(e encoding, dst int, args ...int) {
	bits, text := e.bits|uint32(dst), fmt.Sprintf("%s v%d", e.name, dst)
	for i, arg := range args {
		bits |= uint32(arg) << []int{5, 16}[i]
		text += fmt.Sprintf(",v%d", arg)
	}
	a.line("WORD $0x%08X // %s", bits, text)
}

func assembleNEON(src *source) ([]byte, error) {
	a := &arm{}
	a.WriteString(assemblyTag)
	for _, kernel := range src.kernels {
		code, frame, err := neon.build(src, kernel)
		if err != nil {
			return nil, err
		}
		_, _, size := src.arguments(kernel)
		fmt.Fprintf(&a.Buffer, "TEXT ·%s(SB), $%d-%d\n", neon.symbol(kernel.Name.Name), frame, size)
		for _, in := range code {
			a.instruction(in)
		}
		a.line("RET\n")
	}
	return a.Bytes(), nil
}

// memory returns an operand, which may take an addition first.
func (a *arm) memory(at address) string {
	switch {
	case at.argument != "":
		return fmt.Sprintf("%s+%d(FP)", at.argument, at.offset)
	case at.index == nil:
		return fmt.Sprintf("%d(R%d)", at.offset, at.base.number)
	}
	a.line("ADD R%d, R%d, R16", at.index.number, at.base.number)
	return fmt.Sprintf("%d(R16)", at.offset)
}

func (a *arm) instruction(in *instruction) {
	slot := func(r *register) string { return fmt.Sprintf("spill-%d(SP)", 16*(r.number+1)) }
	var args []int
	for i, arg := range in.args {
		args = append(args, arg.number)
		if arg.spilled {
			args[i] = neonScratch + i
			a.line("FMOVQ %s, F%d", slot(arg), args[i])
		}
	}
	switch {
	case in.dst == nil:
		a.control(in, args)
	case in.dst.class == scalar:
		a.scalarOp(in, in.dst.number, args)
	case in.dst.spilled:
		a.vectorOp(in, neonScratch, args)
		a.line("FMOVQ F%d, %s", neonScratch, slot(in.dst))
	default:
		a.vectorOp(in, in.dst.number, args)
	}
}

func (a *arm) control(in *instruction, args []int) {
	switch in.op {
	case opStore:
		a.line("FMOVQ F%d, %s", args[0], a.memory(in.at))
	case opLabel:
		fmt.Fprintf(&a.Buffer, "l%d:\n", in.label)
	case opJump:
		a.line("B l%d", in.label)
	default:
		a.line("CMP R%d, R%d", args[1], args[0])
		a.line("%s l%d", []string{ifLess: "BLT", ifNotLess: "BGE", ifNotEqual: "BNE"}[in.condition], in.label)
	}
}

func (a *arm) scalarOp(in *instruction, dst int, args []int) {
	name := map[opcode]string{opAddScalar: "ADD", opMulScalar: "MUL", opShrScalar: "LSR"}[in.op]
	switch {
	case in.op == opConstant:
		a.line("MOVD $%d, R%d", in.imm, dst)
	case in.op == opLoadShared:
		a.line("MOVD %s, R%d", a.memory(in.at), dst)
	case in.op == opMove:
		a.line("MOVD R%d, R%d", args[0], dst)
	case len(args) == 2:
		a.line("%s R%d, R%d, R%d", name, args[1], args[0], dst)
	case in.op == opMulScalar:
		a.line("MOVD $%d, R17", in.imm)
		a.line("MUL R17, R%d, R%d", args[0], dst)
	default:
		a.line("%s $%d, R%d, R%d", name, in.imm, args[0], dst)
	}
}

func (a *arm) vectorOp(in *instruction, dst int, args []int) {
	if shift, ok := neonShifts[in.op]; ok && len(args) == 1 {
		count := uint32(in.imm) << 16
		if in.op != opShl {
			count = -count
		}
		a.word(encoding{fmt.Sprintf("%s #%d", shift.name, in.imm), shift.bits + count}, dst, args[0])
		return
	}
	switch in.op {
	case opMove:
		a.move(dst, args[0])
	case opLoad:
		a.line("FMOVQ %s, F%d", a.memory(in.at), dst)
	case opLoadShared:
		a.line("FMOVS %s, F%d", a.memory(in.at), dst)
		a.line("VDUP V%d.S[0], V%[1]d.S4", dst)
	case opConstant:
		a.constant(dst, uint32(in.imm))
	case opShr, opSar:
		a.word(negate, neonSpare, args[1])
		a.word(map[opcode]encoding{opShr: ushl, opSar: sshl}[in.op], dst, args[0], neonSpare)
	case opLess:
		a.word(fcmgt, dst, args[1], args[0])
	case opLessEqual:
		a.word(fcmge, dst, args[1], args[0])
	case opNotEqual:
		a.word(fcmeq, dst, args[0], args[1])
		a.word(invert, dst, dst)
	case opLesser:
		// FMIN and FMAX treat NaNs and zeros in another way.
		a.word(fcmgt, neonSpare, args[1], args[0])
		a.blend(dst, args[1], args[0], neonSpare)
	case opGreater:
		a.word(fcmgt, neonSpare, args[0], args[1])
		a.blend(dst, args[1], args[0], neonSpare)
	case opBlend:
		a.blend(dst, args[0], args[1], args[2])
	case opToHalf:
		a.word(fcvtn, dst, args[0])
		a.word(uxtl, dst, dst)
	case opFromHalf:
		a.word(xtn, dst, args[0])
		a.word(fcvtl, dst, dst)
	case opLookup:
		a.lookup(dst, args[0], in.at)
	default:
		a.word(neonOps[in.op], dst, args...)
	}
}

func (a *arm) move(dst, src int) {
	if dst != src {
		a.line("VMOV V%d.B16, V%d.B16", src, dst)
	}
}

func (a *arm) constant(dst int, bits uint32) {
	if bits == 0 {
		a.line("VMOVI $0, V%d.B16", dst)
		return
	}
	a.line("MOVD $0x%X, R17", bits)
	a.line("VDUP R17, V%d.S4", dst)
}

// blend picks the form that overwrites the argument which dst already is.
func (a *arm) blend(dst, unset, set, mask int) {
	switch dst {
	case unset:
		a.word(encoding{"bit", 0x6EA01C00}, dst, set, mask)
	case set:
		a.word(encoding{"bif", 0x6EE01C00}, dst, unset, mask)
	default:
		a.move(dst, mask)
		a.word(encoding{"bsl", 0x6E601C00}, dst, set, unset)
	}
}

// lookup turns each index into the numbers of its entry's four bytes.
func (a *arm) lookup(dst, index int, table address) {
	const factor = neonScratch + 1
	a.word(encoding{"shl #28", neonShifts[opShl].bits + 28<<16}, neonSpare, index)
	a.word(encoding{"ushr #28", neonShifts[opShr].bits - 28<<16}, neonSpare, neonSpare)
	a.line("VMOVI $4, V%d.B16", factor)
	a.word(multiply, neonSpare, neonSpare, factor)
	a.constant(factor, 0x03020100)
	a.word(neonOps[opOr], neonSpare, neonSpare, factor)
	a.line("ADD $%d, R%d, R16", table.offset, table.base.number)
	registers := fmt.Sprintf("[V%d.B16, V%d.B16, V%d.B16, V%d.B16]", neonTable, neonTable+1, neonTable+2, neonTable+3)
	a.line("VLD1 (R16), %s", registers)
	a.line("VTBL V%d.B16, %s, V%d.B16", neonSpare, registers, dst)
}
