package main

// rowPointers returns a pointer to each of some rows.
func (a *arm) rowPointers(first, stride string, rows int) []string {
	pointers := []string{first}
	for row := range rows - 1 {
		pointers = append(pointers, a.general("ADD %s, %s", stride, pointers[row]))
	}
	return pointers
}

// tile keeps four vectors of sums for each row.
func (a *arm) tile(element string, rows int) {
	const weights, input, high = 4 * tileRows, 4*tileRows + 4, 31
	c, cStride := a.base("c"), a.stride("cStride")
	eachRow := func(move func(pointer string, first, count int)) {
		pointer := a.general("MOVD %s", c)
		for row := range rows {
			move(pointer, 4*row, 4)
			a.line("ADD %s, %s", cStride, pointer)
		}
	}
	a.zero(0, 4*rows)
	a.line("MOVBU %s, R16", resolve(a.param("resume")).Addr.Asm())
	a.line("CBZ R16, start")
	eachRow(a.load)
	a.label("start")
	inputs, b, bStride := a.rowPointers(a.base("a"), a.stride("aStride"), rows), a.base("b"), a.integer("bStride")
	step := func(vectors int, widen func(j int)) {
		a.load(b, weights+4-vectors, vectors)
		for j := range 4 {
			widen(j)
		}
		for row, pointer := range inputs {
			a.line("FMOVS.P 4(%s), F%d", pointer, input+row%3)
			for j := range 4 {
				a.op("fmla", 4*row+j, weights+j, input+row%3, 0)
			}
		}
	}
	a.splatBits(0xFFFF0000, high)
	a.repeat("line", a.integer("lines"), 1, func() {
		switch element {
		case "Half":
			step(2, func(j int) { a.op([]string{"fcvtl", "fcvtl2"}[j%2], weights+j, weights+2+j/2) })
		case "BrainPairs":
			step(4, func(j int) { a.shift(weights+j, weights+j, 16) })
			step(4, func(j int) { a.native("VAND", "B16", weights+j, weights+j, high) })
		default:
			step(4, func(int) {})
		}
		a.line("ADD %s, %s", bStride, b)
	})
	eachRow(a.store)
}

// transpose takes four columns of eight rows at a time.
func (a *arm) transpose() {
	dst, dstStride := a.base("dst"), a.stride("dstStride")
	rows := a.rowPointers(a.base("src"), a.stride("srcStride"), 8)
	a.repeat("columns", a.integer("cols"), 4, func() {
		for i, row := range rows {
			a.read(row, i, 1)
		}
		for i := 0; i < 8; i += 2 {
			a.native("VTRN1", "S4", 8+i, i, i+1)
			a.native("VTRN2", "S4", 9+i, i, i+1)
		}
		for col := range 4 {
			for half := range 2 {
				a.native([]string{"VTRN1", "VTRN2"}[col/2], "D2", half, 8+4*half+col%2, 10+4*half+col%2)
			}
			a.store(dst, 0, 2)
			a.line("ADD %s, %s", dstStride, dst)
		}
	})
}

// delta advances a strip of a DeltaNet state, eight vectors wide, in two passes.
func (a *arm) delta() {
	const size, vectors = 128, 8
	const change, sums, cells, decay, beta, key, query = 0, 8, 16, 24, 25, 26, 27
	a.set("s.DeltaStrip = %d", 4*vectors)
	all := func(move func(pointer string, first, count int), pointer string, first int) {
		move(pointer, first, 4)
		move(pointer, first+4, 4)
	}
	pass := func(label string, body func()) {
		state, keys := a.base("state"), a.base("key")
		a.repeat(label, a.general("MOVD $%d", size), 1, func() {
			a.line("FMOVS.P 4(%s), F%d", keys, key)
			all(a.read, state, cells)
			body()
		})
	}
	a.zero(change, 2*vectors)
	a.number("decay", decay)
	a.number("beta", beta)
	pass("recall", func() {
		for j := range vectors {
			a.op("fmla", change+j, cells+j, key, 0)
		}
	})
	all(a.read, a.base("value"), cells)
	for j := range vectors {
		a.native("VFMLS", "S4", cells+j, change+j, decay)
		a.op("fmul", change+j, cells+j, beta)
	}
	next, queries := a.base("next"), a.base("query")
	pass("update", func() {
		a.line("FMOVS.P 4(%s), F%d", queries, query)
		for j := range vectors {
			a.op("fmul", cells+j, cells+j, decay)
			a.op("fmla", cells+j, change+j, key, 0)
			a.op("fmla", sums+j, cells+j, query, 0)
		}
		all(a.write, next, cells)
	})
	all(a.write, a.base("out"), sums)
}
