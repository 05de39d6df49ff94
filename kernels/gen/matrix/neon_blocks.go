package main

// A neonBlock keeps one run of a panel of two vectors in registers while the rows pass.
type neonBlock struct {
	*arm
	shape
}

// blockSpare is the first of eight registers that neither weights nor fields take.
const blockSpare = 24

func (b neonBlock) weight(j, quad int) int { return 2*quad + j }

// field is the first of the two vectors of a group's scale (field 0) or minimum (field 1).
func (b neonBlock) field(field, group int) int { return 2 * (quads + 2*field + group) }

func (b neonBlock) emit() {
	c, cStride, x, left, rows := b.base("c"), b.stride("cStride"), b.base("x"), b.length("x"), b.integer("rows")
	panel, levels := b.base("panel"), b.integer("levels")
	var factors, run string
	if b.scales == "Nested" {
		b.label("block")
		factors, run = b.general("MOVD %s", panel), b.general("MOVD $%d", nestedRuns)
		b.line("ADD $%d, %s", 16*b.fields(), panel)
	}
	b.label("run")
	for field := range b.fields() {
		for group := range b.groups {
			b.loadField(field, b.field(field, group), panel, factors)
		}
	}
	b.eachPlane(func(width, low int) { b.loadPlane(panel, width, low) })
	if b.lookup {
		b.load(levels, blockSpare, 1)
		for v := range 2 * quads {
			b.line("VTBL V%[1]d.B16, [V%[2]d.B16], V%[1]d.B16", v, blockSpare)
		}
	}
	sums := b.general("MOVD %s", c)
	b.repeat("row", b.general("MOVD %s", rows), 1, func() {
		b.row(sums, x)
		b.line("ADD %s, %s", cStride, sums)
	})
	b.line("SUB %s, %s", rows, left)
	if b.scales == "Nested" {
		b.line("SUB $1, %s", run)
		b.line("CBNZ %s, run", run)
		b.line("CBNZ %s, block", left)
	} else {
		b.line("CBNZ %s, run", left)
	}
}

// widen turns a register of eight 16-bit numbers into it and the next, of four each.
func (b neonBlock) widen(name string, v int) {
	b.op(name+"2", v+1, v)
	b.op(name, v, v)
}

func (b neonBlock) loadField(field, v int, panel, factors string) {
	if b.scales == "Half" {
		b.read(panel, v, 1)
		b.widen("fcvtl", v)
		return
	}
	b.line("FMOVD.P 8(%s), F%d", panel, v)
	if b.scales == "Nested" {
		b.line("FMOVQ %d(%s), F%d", 16*field, factors, blockSpare)
		b.widen("fcvtl", blockSpare)
		b.op("sxtl.8h", v, v)
		b.widen("sxtl", v)
		for j := range 2 {
			b.op("scvtf", v+j, v+j)
			b.op("fmul", v+j, v+j, blockSpare+j)
		}
		return
	}
	b.line("VUSHLL $7, V%[1]d.B8, V%[1]d.H8", v)
	if b.scales == "E4M3" {
		b.widen("fcvtl", v)
		return
	}
	b.widen("sxtl", v)
	b.shift(v, v, 16)
	b.shift(v+1, v+1, 16)
}

// loadPlane puts a plane's bits into the weights, from bit low on.
func (b neonBlock) loadPlane(panel string, width, low int) {
	const mask, line, part = blockSpare, blockSpare + 1, blockSpare + 3
	if width == 8 {
		for v := 0; v < 2*quads; v += 4 {
			b.read(panel, v, 4)
		}
		return
	}
	b.line("VMOVI $%d, V%d.B16", (1<<width-1)<<low, mask)
	for i := range 2 * quads {
		// Both vectors of a line serve the quads first, first+width and so on.
		perLine := 2 * quads / width
		first, j := i/perLine, i%2
		if i%perLine == 0 {
			b.read(panel, line, 2)
		}
		bit := i % perLine / 2 * width
		weight, shifted := b.weight(j, first+bit), line+j
		if low == 0 && bit == 4 && width == 4 {
			b.line("VUSHR $4, V%d.B16, V%d.B16", shifted, weight)
			continue
		}
		if bit != low {
			b.shift(part, shifted, low-bit)
			shifted = part
		}
		if low == 0 {
			b.native("VAND", "B16", weight, shifted, mask)
		} else {
			b.native("VBIT", "B16", weight, shifted, mask)
		}
	}
}

func (b neonBlock) row(out, x string) {
	// A run's third vector is its scale and its two sums.
	const codes, tail, sums = blockSpare, blockSpare + 2, blockSpare + 4
	b.read(x, codes, runBytes/16)
	for i := range 2 * b.groups {
		if b.hasMin {
			b.zero(sums+i, 1)
		} else {
			b.spread(sums+i, tail, 1+i/2)
		}
	}
	for i := range 2 * quads {
		quad, j := i/2, i%2
		b.op("sdot", sums+quad*b.groups/quads*2+j, b.weight(j, quad), codes+quad/4, quad%4)
	}
	b.load(out, codes, 2)
	for i := range 2 * b.groups {
		group, j := i/2, i%2
		b.op("scvtf", sums+i, sums+i)
		b.op("fmul", sums+i, sums+i, b.field(0, group)+j)
		b.op("fmla", codes+j, sums+i, tail, 0)
		if b.hasMin {
			b.op("fmla", codes+j, b.field(1, group)+j, tail, 1+group)
		}
	}
	b.store(out, codes, 2)
}

// quantize rounds activations to runs, eight vectors at a time.
func (a *arm) quantize() {
	const peak, scale, spare, sums, floor, top, factor, joined, isFloat = 8, 9, 10, 12, 16, 17, 18, 19, 20
	dst, step, x, c := a.base("dst"), a.integer("stride"), a.base("x"), a.integer("c")
	a.line("MUL %s, %s", a.general("MOVD $%d", runBytes), step)
	a.splat(smallestPeak, floor)
	a.splat(127, top)
	a.line("VLD1R.P 4(%s), [V%d.S4]", c, factor)
	a.line("FMOVS.P 4(%s), F%d", c, joined)
	a.line("VLD1R (%s), [V%d.S4]", c, isFloat)
	a.repeat("run", a.length("x"), 32, func() {
		a.read(x, 0, 4)
		a.read(x, 4, 4)
		a.move(peak, floor)
		for v := range 8 {
			a.op("fabs", spare, v)
			a.op("fmax", peak, peak, spare)
		}
		a.op("fmaxv", peak, peak)
		a.spread(peak, peak, 0)
		a.op("fdiv", scale, peak, top)
		a.op("fdiv", peak, top, peak)
		a.zero(sums, 2)
		for v := range 8 {
			a.op("fmul", v, v, peak)
			a.op("fcvtns", v, v)
			a.native("VADD", "S4", sums+v/4, sums+v/4, v)
		}
		for v := range 4 {
			a.native("VUZP1", "H8", v, 2*v, 2*v+1)
		}
		for v := range 2 {
			a.native("VUZP1", "B16", v, 2*v, 2*v+1)
		}
		a.store(dst, 0, 2)
		a.line("FMOVS F%d, %d(%s)", scale, runScale, dst)

		a.native("VADDP", "S4", sums, sums, sums+1)
		a.native("VADDP", "S4", sums, sums, sums)
		a.spread(spare, sums, 1)
		a.native("VAND", "B16", spare, spare, joined)
		a.native("VADD", "S4", sums, sums, spare)
		a.op("scvtf", spare, sums)
		a.op("fmul", spare, spare, scale)
		a.op("mul", sums, sums, factor)
		a.native("VBIT", "B16", sums, spare, isFloat)
		a.line("FMOVD F%d, %d(%s)", sums, runSums, dst)
		a.line("ADD %s, %s", step, dst)
	})
}
