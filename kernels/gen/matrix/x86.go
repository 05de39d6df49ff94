package main

import (
	"fmt"
	"math"
	"regexp"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// An isa emits code for one vector width. Vector registers are numbered by hand,
// since AVX2 code must keep to the first sixteen.
type isa struct {
	*bindings
	// bytes is the size of a vector.
	bytes int
}

// asm collects the x86 code.
var asm = build.NewContext()

func generateX86(b *bindings) ([]byte, error) {
	for _, k := range []isa{{b, 32}, {b, 64}} {
		b.begin(map[int]string{32: "AVX2", 64: "AVX512"}[k.bytes])
		k.vectorKernels()
		k.floatKernels()
		k.blockKernels()
		k.delta()
		if !k.is512() {
			k.transpose()
			k.quantize()
		}
	}
	file, err := asm.Result()
	if err == nil {
		err = pass.Compile.Execute(file)
	}
	if err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	// The header is replaced, and the spaces that align operands are a fifth of the file.
	text = regexp.MustCompile(`(?m)^//.*\n`).ReplaceAll(text, nil)
	return regexp.MustCompile(`  +`).ReplaceAll(text, []byte(" ")), err
}

// kernel emits a function for a field of the Set.
func (k isa) kernel(field, name string, body func()) {
	symbol, signature := k.bind(field, name)
	asm.Function(symbol)
	asm.Attributes(attr.NOSPLIT)
	asm.Signature(signature)
	body()
	asm.VZEROUPPER()
	asm.RET()
}

func (k isa) is512() bool { return k.bytes == 64 }

func (k isa) lanes() int { return k.bytes / 4 }

func register(number, bytes int) reg.VecPhysical {
	spec := map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes]
	return reg.Vector.Lookup(reg.Index(number), spec).(reg.VecPhysical)
}

// v is a whole vector register, and xmm and ymm its low 16 and 32 bytes.
func (k isa) v(number int) reg.VecPhysical { return register(number, k.bytes) }
func xmm(number int) reg.VecPhysical       { return register(number, 16) }
func ymm(number int) reg.VecPhysical       { return register(number, 32) }

func zero(v reg.VecPhysical) { asm.VXORPS(v, v, v) }

func at(base reg.Register, offset int) operand.Mem { return operand.Mem{Base: base, Disp: offset} }

func advance(pointer reg.Register, bytes int) { asm.ADDQ(operand.I32(bytes), pointer) }

func base(name string) reg.Register    { return asm.Load(asm.Param(name).Base(), asm.GP64()) }
func length(name string) reg.Register  { return asm.Load(asm.Param(name).Len(), asm.GP64()) }
func integer(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

// stride loads a count of 4-byte values as bytes.
func stride(name string) reg.Register {
	r := integer(name)
	asm.SHLQ(operand.U8(2), r)
	return r
}

func clone(r reg.Register) reg.Register {
	c := asm.GP64()
	asm.MOVQ(r, c)
	return c
}

func address(name string) operand.Mem { return resolve(asm.Param(name)).Addr }

// repeat emits a loop that counts count down to zero, from at least one.
func repeat(label string, count reg.Register, body func()) {
	asm.Label(label)
	body()
	asm.DECQ(count)
	asm.JNZ(operand.LabelRef(label))
}

var constants = map[string]operand.Mem{}

// constant returns the address of read-only words.
func constant(words ...uint32) operand.Mem {
	name := fmt.Sprintf("c%x_%d", words[0], len(words))
	if _, ok := constants[name]; !ok {
		constants[name] = asm.StaticGlobal(name)
		asm.DataAttributes(attr.RODATA | attr.NOPTR)
		for i, word := range words {
			asm.AddDatum(4*i, operand.U32(word))
		}
	}
	return constants[name]
}

// splat fills v with a number.
func splat(value float32, v reg.VecPhysical) reg.VecPhysical {
	return splatBits(math.Float32bits(value), v)
}

func splatBits(word uint32, v reg.VecPhysical) reg.VecPhysical {
	asm.VBROADCASTSS(constant(word), v)
	return v
}

// fold combines all lanes of a register into each of its first four, using spare.
func (k isa) fold(combine func(...operand.Op), number, spare int) {
	if k.is512() {
		asm.VEXTRACTF64X4(operand.U8(1), k.v(number), ymm(spare))
		combine(ymm(spare), ymm(number), ymm(number))
	}
	asm.VEXTRACTF128(operand.U8(1), ymm(number), xmm(spare))
	combine(xmm(spare), xmm(number), xmm(number))
	for _, order := range []operand.U8{0b01001110, 0b10110001} {
		asm.VPSHUFD(order, xmm(number), xmm(spare))
		combine(xmm(spare), xmm(number), xmm(number))
	}
}
