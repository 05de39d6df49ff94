package main

import (
	"bytes"
	"fmt"
	"math"
	"strings"

	"github.com/mmcloughlin/avo/gotypes"
)

// An arm writes NEON code. Vector registers are plain numbers.
type arm struct {
	*bindings
	text      bytes.Buffer
	signature *gotypes.Signature
	// used counts the current kernel's general registers. R16 holds constants on their way.
	used int
}

func generateNEON(b *bindings) ([]byte, error) {
	a := &arm{bindings: b}
	a.text.WriteString("\n#include \"textflag.h\"\n")
	b.begin("NEON")
	a.vectorKernels()
	eachTile([]string{"Float32", "Half", "BrainPairs"}, func(field, name, element string, rows int) {
		a.kernel(field, name, func() { a.tile(element, rows) })
	})
	a.kernel("transpose", "transpose", a.transpose)
	a.kernel("delta", "delta", a.delta)
	a.kernel("quantize", "quantize", a.quantize)
	b.begin("Dot")
	b.set("s.blocks = map[shape]blockKernel{}")
	for _, s := range shapes {
		a.kernel(s.setField(), "mul"+s.name, neonBlock{a, s}.emit)
	}
	return a.text.Bytes(), nil
}

func (a *arm) kernel(field, name string, body func()) {
	var symbol string
	symbol, a.signature = a.bind(field, name)
	a.used = 0
	fmt.Fprintf(&a.text, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", symbol, a.signature.Bytes())
	body()
	a.line("RET")
}

func (a *arm) line(format string, args ...any) { fmt.Fprintf(&a.text, "\t"+format+"\n", args...) }

func (a *arm) label(name string) { a.text.WriteString(name + ":\n") }

// encodings has the instructions that Go's assembler lacks, without their
// registers. Lanes are 32 bits wide unless the name says otherwise.
var encodings = map[string]uint32{
	"fadd": 0x4E20D400, "fsub": 0x4EA0D400, "fmul": 0x6E20DC00, "fdiv": 0x6E20FC00, "fneg": 0x6EA0F800, "fabs": 0x4EA0F800,
	"fmax": 0x4E20F400, "fmin": 0x4EA0F400, "faddp": 0x6E20D400, "fmaxv": 0x6E30F800, "fcmge": 0x6E20E400,
	"umaxv": 0x6EB0A800, "mul": 0x4EA09C00, "scvtf": 0x4E21D800, "fcvtns": 0x4E21A800,
	"fcvtl": 0x0E217800, "fcvtl2": 0x4E217800, "fcvtn": 0x0E216800, "fcvtn2": 0x4E216800,
	"sxtl.8h": 0x0F08A400, "sxtl": 0x0F10A400, "sxtl2": 0x4F10A400,
	// These take one lane of their last register.
	"fmla": 0x4F801000, "sdot": 0x4F80E000,
}

// op emits an instruction of encodings. Its operands are the result, one or two
// registers, and perhaps a lane.
func (a *arm) op(name string, operands ...int) {
	bits := encodings[name]
	for i, operand := range operands {
		if i < 3 {
			bits |= uint32(operand) << []int{0, 5, 16}[i]
		} else {
			bits |= uint32(operand&1<<21 | operand>>1<<11)
		}
	}
	a.line("WORD $0x%08X // %s %s", bits, name, strings.Trim(fmt.Sprint(operands), "[]"))
}

// native emits an instruction that Go's assembler has, with operands as op takes them.
func (a *arm) native(name, lanes string, result, first, second int) {
	a.line("%[1]s V%[5]d.%[2]s, V%[4]d.%[2]s, V%[3]d.%[2]s", name, lanes, result, first, second)
}

// shift shifts each word left, or right by a negative count.
func (a *arm) shift(result, v, count int) {
	if count < 0 {
		a.line("VUSHR $%d, V%d.S4, V%d.S4", -count, v, result)
	} else {
		a.line("VSHL $%d, V%d.S4, V%d.S4", count, v, result)
	}
}

func (a *arm) zero(first, count int) {
	for v := first; v < first+count; v++ {
		a.line("VMOVI $0, V%d.B16", v)
	}
}

func (a *arm) move(result, v int) { a.line("VMOV V%d.B16, V%d.B16", v, result) }

func (a *arm) splatBits(word uint32, v int) {
	a.line("MOVD $%#x, R16", word)
	a.line("VDUP R16, V%d.S4", v)
}

func (a *arm) splat(value float32, v int) { a.splatBits(math.Float32bits(value), v) }

func (a *arm) spread(result, v, lane int) { a.line("VDUP V%d.S[%d], V%d.S4", v, lane, result) }

func registerList(first, count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("V%d.S4", first+i)
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// load and store move up to four registers. read and write also advance the pointer.
func (a *arm) load(pointer string, first, count int) {
	a.line("VLD1 (%s), %s", pointer, registerList(first, count))
}

func (a *arm) store(pointer string, first, count int) {
	a.line("VST1 %s, (%s)", registerList(first, count), pointer)
}

func (a *arm) read(pointer string, first, count int) {
	a.line("VLD1.P %d(%s), %s", 16*count, pointer, registerList(first, count))
}

func (a *arm) write(pointer string, first, count int) {
	a.line("VST1.P %s, %d(%s)", registerList(first, count), 16*count, pointer)
}

// general emits an instruction whose last operand is a new general register.
func (a *arm) general(format string, args ...any) string {
	r := fmt.Sprint("R", a.used)
	a.used++
	a.line(format+", "+r, args...)
	return r
}

func (a *arm) param(name string) gotypes.Component { return a.signature.Params().Lookup(name) }

func (a *arm) result(i int) string { return resolve(a.signature.Results().At(i)).Addr.Asm() }

func (a *arm) argument(c gotypes.Component) string {
	return a.general("MOVD %s", resolve(c).Addr.Asm())
}
func (a *arm) base(name string) string    { return a.argument(a.param(name).Base()) }
func (a *arm) length(name string) string  { return a.argument(a.param(name).Len()) }
func (a *arm) integer(name string) string { return a.argument(a.param(name)) }

// stride loads a count of 4-byte values as bytes.
func (a *arm) stride(name string) string {
	r := a.integer(name)
	a.line("LSL $2, %s", r)
	return r
}

// number fills v with a float argument.
func (a *arm) number(name string, v int) {
	a.line("FMOVS %s, F%d", resolve(a.param(name)).Addr.Asm(), v)
	a.spread(v, v, 0)
}

// repeat emits a loop that counts count down to zero by step, from at least step.
func (a *arm) repeat(label, count string, step int, body func()) {
	a.label(label)
	body()
	a.line("SUBS $%d, %s", step, count)
	a.line("BGT %s", label)
}
