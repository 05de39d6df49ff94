package main

// A class is a kind of register.
type class int

const (
	// A scalar is an address or an int. Ints are kept multiplied by the size
	// of a vector, so that an index is a byte offset.
	scalar class = iota
	vector
	mask
)

// A register is virtual until allocate gives it a number or a frame slot.
type register struct {
	class   class
	number  int
	spilled bool
}

type opcode int

// Binary operations compute args[0] op args[1], or args[0] op imm.
const (
	opLabel opcode = iota
	opJump
	opBranch // to label if the scalars compare as condition says
	opStore
	opLoad
	opMove

	opConstant
	opLoadShared // a scalar, or a number for all lanes, that no kernel writes
	opAddScalar
	opMulScalar
	opShrScalar

	opAdd
	opSub
	opMul
	opDiv
	opLesser
	opGreater
	opSqrt
	opAddInt
	opSubInt
	opMinInt
	opMaxInt
	opAnd
	opOr
	opXor
	opShl
	opShr
	opSar
	opToFloat
	opToInt
	opToHalf
	opFromHalf
	opLookup // entry args[0] mod 16 of the table at the address

	opLess
	opLessEqual
	opEqual
	opNotEqual
	opGreaterInt
	opEqualInt
	opBlend // args[1] where args[2] is set, else args[0]
)

type condition int

const (
	ifLess condition = iota
	ifNotLess
	ifNotEqual
)

// An address is base + index + offset, or an offset among the arguments.
type address struct {
	base, index *register
	offset      int
	argument    string
}

type instruction struct {
	op        opcode
	dst       *register
	args      []*register
	imm       int64
	at        address
	label     int
	condition condition
}

// inputs returns the places of the registers that the instruction reads.
func (in *instruction) inputs() []**register {
	var places []**register
	for i := range in.args {
		places = append(places, &in.args[i])
	}
	for _, place := range []**register{&in.at.base, &in.at.index} {
		if *place != nil {
			places = append(places, place)
		}
	}
	return places
}

// A loop runs from the label at first to the branch at last.
type loop struct{ first, last int }

// findLoops lists inner loops before the loops around them.
func findLoops(code []*instruction) (loops []loop) {
	labels := map[int]int{}
	for i, in := range code {
		if in.op == opLabel {
			labels[in.label] = i
		} else if first, seen := labels[in.label]; seen && in.op == opBranch {
			loops = append(loops, loop{first, i})
		}
	}
	return loops
}
