package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
)

// A value is a register, a slice (register and length), or memory that all
// lanes share, which is read where it is used.
type value struct {
	register, length *register
	shared           *address
	// guard is the mask under which a variable was declared.
	guard *register
}

// A call is the function whose body is being inlined.
type call struct {
	variables map[types.Object]value
	results   []*register
	end       int
	guard     *register
}

// A compiler turns one kernel into instructions for a target. Conditions on
// ints become branches. Those on numbers become masks: both sides run, and
// assignments blend.
type compiler struct {
	*source
	vectorBytes int64
	maskClass   class

	code   []*instruction
	labels int
	call   *call
	guard  *register
}

// unsupported is the panic value for Go that has no vector form.
type unsupported struct{ error }

func (c *compiler) fail(node ast.Node, problem string) {
	panic(unsupported{fmt.Errorf("%s: %s", c.files.Position(node.Pos()), problem)})
}

func compile(src *source, kernel *ast.FuncDecl, vectorBytes int, maskClass class) (code []*instruction, err error) {
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case unsupported:
			err = problem.error
		default:
			panic(problem)
		}
	}()
	c := &compiler{source: src, vectorBytes: int64(vectorBytes), maskClass: maskClass}
	var args []value
	params, offsets, _ := src.arguments(kernel)
	for i, param := range params {
		args = append(args, value{shared: &address{argument: param.Name(), offset: int(offsets[i])}})
	}
	c.inline(kernel, args)
	return optimize(c.code), nil
}

func (c *compiler) add(in instruction) *register {
	c.code = append(c.code, &in)
	return in.dst
}

func (c *compiler) emit(op opcode, result class, args ...*register) *register {
	return c.add(instruction{op: op, dst: &register{class: result}, args: args})
}

func (c *compiler) emitImm(op opcode, result class, imm int64, args ...*register) *register {
	return c.add(instruction{op: op, dst: &register{class: result}, args: args, imm: imm})
}

func (c *compiler) move(dst, src *register) {
	c.add(instruction{op: opMove, dst: dst, args: []*register{src}})
}

func (c *compiler) newLabel() int {
	c.labels++
	return c.labels
}

func (c *compiler) mark(op opcode, label int) { c.add(instruction{op: op, label: label}) }

func (c *compiler) branch(a *register, when condition, b *register, label int) {
	c.add(instruction{op: opBranch, args: []*register{a, b}, condition: when, label: label})
}

// inline compiles a function's body in place and returns its results.
func (c *compiler) inline(fn *ast.FuncDecl, args []value) (results []value) {
	outer := c.call
	c.call = &call{variables: map[types.Object]value{}, guard: c.guard}
	defer func() { c.call = outer }()
	params, _, _ := c.arguments(fn)
	for i, param := range params {
		c.call.variables[param] = args[i]
	}
	for result := range c.signature(fn).Results().Variables() {
		if result.Name() != "" {
			c.call.variables[result] = value{register: c.emitImm(opConstant, vector, 0), guard: c.guard}
		}
	}
	body := fn.Body.List
	last, returns := body[len(body)-1].(*ast.ReturnStmt)
	if !returns {
		c.block(body)
		return nil
	}
	c.block(body[:len(body)-1])
	results = c.values(last.Results)
	if c.call.end == 0 {
		return results
	}
	for i, r := range c.call.results {
		c.move(r, results[i].register)
		results[i].register = r
	}
	c.mark(opLabel, c.call.end)
	return results
}

func (c *compiler) earlyReturn(s *ast.ReturnStmt) {
	if c.guard != c.call.guard || len(s.Results) == 0 {
		c.fail(s, "an early return needs results, and a condition on ints")
	}
	for i, result := range c.values(s.Results) {
		if i == len(c.call.results) {
			c.call.results, c.call.end = append(c.call.results, &register{class: vector}), c.newLabel()
		}
		c.move(c.call.results[i], result.register)
	}
	c.mark(opJump, c.call.end)
}

func (c *compiler) block(statements []ast.Stmt) {
	for _, s := range statements {
		c.statement(s)
	}
}

func (c *compiler) statement(s ast.Stmt) {
	switch s := s.(type) {
	case nil:
	case *ast.BlockStmt:
		c.block(s.List)
	case *ast.ExprStmt:
		c.values([]ast.Expr{s.X})
	case *ast.DeclStmt:
		c.declaration(s.Decl.(*ast.GenDecl))
	case *ast.AssignStmt:
		c.assignment(s)
	case *ast.IncDecStmt:
		if s.Tok != token.INC || !c.is(s.X, types.Int32) {
			c.fail(s, "only an int32 can be incremented")
		}
		c.assign(s.X, c.emit(opAddInt, vector, c.number(s.X), c.emitImm(opConstant, vector, 1)))
	case *ast.IfStmt:
		c.conditional(s)
	case *ast.SwitchStmt:
		c.choice(s)
	case *ast.ForStmt:
		c.countedLoop(s)
	case *ast.RangeStmt:
		c.rangeLoop(s)
	case *ast.ReturnStmt:
		c.earlyReturn(s)
	default:
		c.fail(s, "this statement has no vector form")
	}
}

func (c *compiler) declaration(d *ast.GenDecl) {
	if d.Tok != token.VAR {
		return
	}
	for _, spec := range d.Specs {
		for _, name := range spec.(*ast.ValueSpec).Names {
			if spec.(*ast.ValueSpec).Values != nil || c.is(name, types.Int) {
				c.fail(name, "var declares only numbers that start at zero")
			}
			c.define(name, value{register: c.emitImm(opConstant, vector, 0)})
		}
	}
}

func (c *compiler) define(name ast.Expr, v value) {
	if id, named := name.(*ast.Ident); named {
		v.guard = c.guard
		c.call.variables[c.info.Defs[id]] = v
	}
}

func (c *compiler) assignment(s *ast.AssignStmt) {
	if s.Tok != token.DEFINE && s.Tok != token.ASSIGN {
		op := s.Tok - token.ADD_ASSIGN + token.ADD
		if op == token.MUL {
			c.fail(s, unrounded)
		}
		c.assign(s.Lhs[0], c.binary(op, s.Lhs[0], s.Rhs[0]))
		return
	}
	values := c.values(s.Rhs)
	// Copies keep the right side apart from the variables on the left.
	for i, v := range values {
		values[i].register = c.emit(opMove, v.register.class, v.register)
	}
	for i, target := range s.Lhs {
		if id, named := target.(*ast.Ident); named && (id.Name == "_" || c.info.Defs[id] != nil) {
			c.define(id, values[i])
		} else {
			c.assign(target, values[i].register)
		}
	}
}

func (c *compiler) assign(target ast.Expr, r *register) {
	if element, indexed := target.(*ast.IndexExpr); indexed {
		at := c.element(element)
		if c.guard != nil {
			r = c.emit(opBlend, vector, c.load(at), r, c.guard)
		}
		c.add(instruction{op: opStore, args: []*register{r}, at: at})
		return
	}
	id, named := target.(*ast.Ident)
	if !named || c.isParameter(id) || !c.is(id, types.Float32, types.Int32, types.Uint32) {
		c.fail(target, "only local numbers and elements of slices can change")
	}
	variable := c.call.variables[c.info.Uses[id]]
	if variable.guard != c.guard {
		r = c.emit(opBlend, vector, variable.register, r, c.guard)
	}
	c.move(variable.register, r)
}

func (c *compiler) conditional(s *ast.IfStmt) {
	c.statement(s.Init)
	if test, compares := s.Cond.(*ast.BinaryExpr); compares && test.Op == token.EQL && c.is(test.X, types.Int) {
		otherwise, end := c.newLabel(), c.newLabel()
		c.branch(c.number(test.X), ifNotEqual, c.number(test.Y), otherwise)
		c.statement(s.Body)
		c.mark(opJump, end)
		c.mark(opLabel, otherwise)
		c.statement(s.Else)
		c.mark(opLabel, end)
		return
	}
	if s.Else != nil {
		c.fail(s.Else, "else needs a condition of the form int == int")
	}
	outer := c.guard
	guard := c.number(s.Cond)
	if outer != nil {
		guard = c.emit(opAnd, c.maskClass, outer, guard)
	}
	c.guard = guard
	c.statement(s.Body)
	c.guard = outer
}

func (c *compiler) choice(s *ast.SwitchStmt) {
	end := c.newLabel()
	for _, clause := range s.Body.List {
		clause, next := clause.(*ast.CaseClause), c.newLabel()
		if s.Init != nil || s.Tag == nil || !c.is(s.Tag, types.Int) || len(clause.List) != 1 {
			c.fail(clause, "a switch needs an int, and one value in each case")
		}
		c.branch(c.number(s.Tag), ifNotEqual, c.number(clause.List[0]), next)
		c.block(clause.Body)
		if c.code[len(c.code)-1].op != opJump {
			c.mark(opJump, end)
		}
		c.mark(opLabel, next)
	}
	c.mark(opLabel, end)
}

// repeat runs body for a counter that goes from start to limit.
func (c *compiler) repeat(start, limit *register, step int64, body func(counter *register)) {
	counter, top, end := c.emit(opMove, scalar, start), c.newLabel(), c.newLabel()
	c.branch(counter, ifNotLess, limit, end)
	c.mark(opLabel, top)
	body(counter)
	c.add(instruction{op: opAddScalar, dst: counter, args: []*register{counter}, imm: step})
	c.branch(counter, ifLess, limit, top)
	c.mark(opLabel, end)
}

func (c *compiler) countedLoop(s *ast.ForStmt) {
	first, starts := s.Init.(*ast.AssignStmt)
	test, compares := s.Cond.(*ast.BinaryExpr)
	post, steps := s.Post.(*ast.AssignStmt)
	if !starts || !compares || !steps || test.Op != token.LSS || post.Tok != token.ADD_ASSIGN || !c.isConstant(post.Rhs[0]) {
		c.fail(s, "a loop has the form i := a; i < b; i += constant")
	}
	c.repeat(c.number(first.Rhs[0]), c.number(test.Y), c.integer(post.Rhs[0])*c.vectorBytes, func(i *register) {
		c.define(first.Lhs[0], value{register: i})
		c.statement(s.Body)
	})
}

func (c *compiler) rangeLoop(s *ast.RangeStmt) {
	over := c.value(s.X)
	if slice, ok := c.info.TypeOf(s.X).(*types.Slice); ok && isStruct(slice.Elem()) {
		end := c.emit(opAddScalar, scalar, over.register, over.length)
		var index *register
		if key, named := s.Key.(*ast.Ident); named && key.Name != "_" {
			index = c.emit(opMove, scalar, c.emitImm(opConstant, scalar, 0))
			c.define(key, value{register: index})
		}
		c.repeat(over.register, end, sizes.Sizeof(slice.Elem()), func(cursor *register) {
			c.define(s.Value, value{shared: &address{base: cursor}})
			if c.statement(s.Body); index != nil {
				c.add(instruction{op: opAddScalar, dst: index, args: []*register{index}, imm: c.vectorBytes})
			}
		})
		return
	}
	limit := over.length
	if limit == nil {
		limit = over.register
	}
	c.repeat(c.emitImm(opConstant, scalar, 0), limit, c.vectorBytes, func(i *register) {
		c.define(s.Key, value{register: i})
		if s.Value != nil {
			c.define(s.Value, value{register: c.load(address{base: over.register, index: i})})
		}
		c.statement(s.Body)
	})
}
