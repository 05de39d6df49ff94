package main

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"math"
	"math/bits"
)

const unrounded = "write float32(a*b): Go may fuse a bare product with a later sum"

var (
	floatOps = map[token.Token]opcode{
		token.ADD: opAdd, token.SUB: opSub, token.MUL: opMul, token.QUO: opDiv,
		token.LSS: opLess, token.LEQ: opLessEqual, token.EQL: opEqual, token.NEQ: opNotEqual,
	}
	intOps = map[token.Token]opcode{
		token.ADD: opAddInt, token.SUB: opSubInt, token.AND: opAnd, token.OR: opOr, token.XOR: opXor,
		token.SHL: opShl, token.SHR: opSar, token.GTR: opGreaterInt, token.EQL: opEqualInt,
	}
	mirrored   = map[token.Token]token.Token{token.GTR: token.LSS, token.GEQ: token.LEQ, token.LSS: token.GTR}
	intrinsics = map[string]opcode{
		"lesser": opLesser, "greater": opGreater, "sqrt": opSqrt, "min": opMinInt, "max": opMaxInt,
		"toHalf": opToHalf, "fromHalf": opFromHalf, "toBits": opMove, "fromBits": opMove,
	}
)

// values evaluates a list of expressions, or one call with several results.
func (c *compiler) values(list []ast.Expr) (values []value) {
	for _, e := range list {
		if call, ok := e.(*ast.CallExpr); ok && !c.isConstant(e) {
			values = append(values, c.invoke(call)...)
		} else {
			values = append(values, c.value(e))
		}
	}
	return values
}

func (c *compiler) number(e ast.Expr) *register { return c.value(e).register }

// factor is number in the places where a bare product cannot be fused.
func (c *compiler) factor(e ast.Expr) *register {
	if b, ok := ast.Unparen(e).(*ast.BinaryExpr); ok && !c.isConstant(e) {
		return c.binary(b.Op, b.X, b.Y)
	}
	return c.number(e)
}

func (c *compiler) value(e ast.Expr) value {
	if c.isConstant(e) {
		return value{register: c.constant(e)}
	}
	switch e := e.(type) {
	case *ast.ParenExpr:
		return c.value(e.X)
	case *ast.Ident:
		v, local := c.call.variables[c.info.Uses[e]]
		if !local {
			c.fail(e, "a kernel cannot use package variables")
		}
		return c.read(v, c.info.TypeOf(e))
	case *ast.SelectorExpr:
		return c.read(value{shared: c.field(e)}, c.info.TypeOf(e))
	case *ast.IndexExpr:
		return value{register: c.index(e)}
	case *ast.SliceExpr:
		return c.slice(e)
	case *ast.CallExpr:
		return c.invoke(e)[0]
	case *ast.UnaryExpr:
		if e.Op == token.SUB && c.is(e, types.Float32) {
			return value{register: c.emit(opXor, vector, c.number(e.X), c.emitImm(opConstant, vector, 1<<31))}
		}
	case *ast.BinaryExpr:
		if e.Op == token.MUL && c.is(e, types.Float32) {
			c.fail(e, unrounded)
		}
		return value{register: c.binary(e.Op, e.X, e.Y)}
	}
	c.fail(e, "this expression has no vector form")
	return value{}
}

func (c *compiler) constant(e ast.Expr) *register {
	switch {
	case c.is(e, types.Float32):
		f, _ := constant.Float32Val(c.info.Types[e].Value)
		return c.emitImm(opConstant, vector, int64(math.Float32bits(f)))
	case c.is(e, types.Int):
		return c.emitImm(opConstant, scalar, c.integer(e)*c.vectorBytes)
	}
	return c.emitImm(opConstant, vector, int64(uint32(c.integer(e))))
}

// read brings a shared value of a type into registers. Structs and tables stay
// in memory.
func (c *compiler) read(v value, typ types.Type) value {
	if v.shared == nil {
		return v
	}
	load := func(result class, suffix string, offset int) *register {
		at := *v.shared
		if at.offset += offset; at.argument != "" {
			at.argument += suffix
		}
		return c.add(instruction{op: opLoadShared, dst: &register{class: result}, at: at})
	}
	switch typ := typ.Underlying().(type) {
	case *types.Pointer:
		return value{register: load(scalar, "", 0)}
	case *types.Slice:
		length := c.emitImm(opMulScalar, scalar, sizes.Sizeof(typ.Elem()), load(scalar, "_len", 8))
		return value{register: load(scalar, "_base", 0), length: length}
	case *types.Basic:
		if typ.Kind() == types.Int {
			return value{register: c.emitImm(opMulScalar, scalar, c.vectorBytes, load(scalar, "", 0))}
		}
		return value{register: load(vector, "", 0)}
	}
	return v
}

func (c *compiler) field(e *ast.SelectorExpr) *address {
	owner, typ := c.value(e.X), c.info.TypeOf(e.X)
	at := address{base: owner.register}
	if pointer, ok := typ.(*types.Pointer); ok {
		typ = pointer.Elem()
	} else {
		at = *owner.shared
	}
	at.offset += int(fieldOffset(typ, c.info.Selections[e].Index()[0]))
	return &at
}

func (c *compiler) load(at address) *register {
	return c.add(instruction{op: opLoad, dst: &register{class: vector}, at: at})
}

func (c *compiler) element(e *ast.IndexExpr) address {
	if !c.is(e.Index, types.Int) {
		c.fail(e, "a slice is indexed by an int")
	}
	at := address{base: c.number(e.X)}
	if c.isConstant(e.Index) {
		at.offset = int(c.integer(e.Index) * c.vectorBytes)
	} else if sum, ok := e.Index.(*ast.BinaryExpr); ok && sum.Op == token.ADD && c.isConstant(sum.Y) {
		at.index, at.offset = c.number(sum.X), int(c.integer(sum.Y)*c.vectorBytes)
	} else {
		at.index = c.number(e.Index)
	}
	return at
}

func (c *compiler) index(e *ast.IndexExpr) *register {
	if _, table := c.info.TypeOf(e.X).(*types.Array); !table {
		return c.load(c.element(e))
	}
	masked, ok := e.Index.(*ast.BinaryExpr)
	if !ok || masked.Op != token.AND || c.isConstant(masked) || !c.isConstant(masked.Y) || c.integer(masked.Y) != 15 {
		c.fail(e, "a table is indexed by number&15")
	}
	args := []*register{c.number(masked.X)}
	return c.add(instruction{op: opLookup, dst: &register{class: vector}, args: args, at: *c.value(e.X).shared})
}

// slice compiles x[first:][:count].
func (c *compiler) slice(e *ast.SliceExpr) value {
	tail, ok := e.X.(*ast.SliceExpr)
	if !ok || e.Low != nil || e.High == nil || tail.Low == nil || tail.High != nil {
		c.fail(e, "a slice has the form x[first:][:count]")
	}
	return value{register: c.emit(opAddScalar, scalar, c.number(tail.X), c.number(tail.Low)), length: c.number(e.High)}
}

func (c *compiler) binary(op token.Token, x, y ast.Expr) *register {
	switch {
	case op == token.LAND:
		return c.emit(opAnd, c.maskClass, c.number(x), c.number(y))
	case c.is(x, types.Int):
		return c.scalarBinary(op, x, y)
	}
	ops := intOps
	if c.is(x, types.Float32) {
		ops = floatOps
	}
	if _, direct := ops[op]; !direct {
		op, x, y = mirrored[op], y, x
	}
	code, known := ops[op]
	switch {
	case !known || code == opGreaterInt && c.is(x, types.Uint32):
		c.fail(x, "this operator has no vector form")
	case code == opAdd || code == opSub:
		return c.emit(code, vector, c.number(x), c.number(y))
	case code >= opLess:
		return c.emit(code, c.maskClass, c.factor(x), c.factor(y))
	case code == opSar && c.is(x, types.Uint32):
		code = opShr
	}
	if (op == token.SHL || op == token.SHR) && c.isConstant(y) {
		return c.emitImm(code, vector, c.integer(y), c.number(x))
	}
	return c.emit(code, vector, c.factor(x), c.factor(y))
}

func (c *compiler) scalarBinary(op token.Token, x, y ast.Expr) *register {
	switch {
	case op == token.ADD:
		return c.emit(opAddScalar, scalar, c.number(x), c.number(y))
	case op != token.MUL:
		c.fail(x, "ints can only be added and multiplied")
	case c.isConstant(x):
		return c.emitImm(opMulScalar, scalar, c.integer(x), c.number(y))
	}
	product := c.emit(opMulScalar, scalar, c.number(x), c.number(y))
	return c.emitImm(opShrScalar, scalar, int64(bits.TrailingZeros64(uint64(c.vectorBytes))), product)
}

func (c *compiler) invoke(e *ast.CallExpr) []value {
	if c.info.Types[e.Fun].IsType() {
		return []value{{register: c.convert(e, e.Args[0])}}
	}
	name, _ := e.Fun.(*ast.Ident)
	var args []value
	if method, ok := e.Fun.(*ast.SelectorExpr); ok {
		name, args = method.Sel, []value{c.value(method.X)}
	}
	args = append(args, c.values(e.Args)...)
	if fn := c.functions[c.info.Uses[name]]; fn != nil {
		return c.inline(fn, args)
	}
	if name.Name == "len" && !isStruct(c.info.TypeOf(e.Args[0]).(*types.Slice).Elem()) {
		return []value{{register: args[0].length}}
	}
	op, known := intrinsics[name.Name]
	if !known || (op == opMinInt || op == opMaxInt) && (len(args) != 2 || !c.is(e, types.Int32)) {
		c.fail(e, "this call has no vector form")
	}
	var registers []*register
	for _, arg := range args {
		registers = append(registers, arg.register)
	}
	return []value{{register: c.emit(op, vector, registers...)}}
}

func (c *compiler) convert(to, from ast.Expr) *register {
	switch {
	case c.is(to, types.Float32) && c.is(from, types.Int32):
		return c.emit(opToFloat, vector, c.number(from))
	case c.is(to, types.Int32) && c.is(from, types.Float32):
		return c.emit(opToInt, vector, c.number(from))
	case c.is(to, types.Float32) && c.is(from, types.Float32):
	case !c.is(to, types.Int32, types.Uint32) || !c.is(from, types.Int32, types.Uint32):
		c.fail(to, "this conversion has no vector form")
	}
	return c.factor(from)
}
