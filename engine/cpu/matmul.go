package cpu

import (
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
)

const (
	// groupRows is the most rows that pass over weights together. Their sums stay
	// in the first cache and their inputs in the second.
	groupRows = 72
	// floatDepth is the most inputs that pass over a float panel at a time.
	floatDepth = 1024
	// streamAhead is how many bytes ahead of its use a float panel is fetched.
	streamAhead = 4096
	// rowPadding keeps rows of working space from sharing cache sets.
	rowPadding = cacheLine / 4
)

// A product is one multiplication by weights. Its slices are reused by the next.
type product struct {
	weights *weights
	dst     view
	add     bool
	// The product's row i goes to row order[i] of dst; nil keeps the order.
	order  []int32
	groups []group

	// floats is the input if some part is not quantized, and rounded is the input
	// for each rounding that the other parts use.
	floats    matrix.Rows
	roundings []matrix.Rounding
	rounded   []buffer[matrix.Run]
}

// A group is consecutive rows of a product that one expert takes.
type group struct{ expert, first, rows int }

// addGroups splits rows evenly into groups.
func (p *product) addGroups(expert, first, rows int) {
	for n := round.Blocks(rows, groupRows); n > 0; n-- {
		size := round.Blocks(rows, n)
		p.groups = append(p.groups, group{expert, first, size})
		first, rows = first+size, rows-size
	}
}

// An input is a backend.Input with its memory at hand.
type input struct {
	x, norm, up view
	epsilon     float32
}

func (b *Backend) inputOf(in backend.Input) (input, bool) {
	ok := b.err == nil && (in.Norm.Empty() || b.hasShape("a norm", in.Norm, 1, in.X.Cols)) &&
		(in.Up.Empty() || b.hasShape("an up projection", in.Up, in.X.Rows, in.X.Cols))
	if !ok {
		return input{}, false
	}
	return input{viewOf(in.X), viewOf(in.Norm), viewOf(in.Up), in.Epsilon}, true
}

func (b *Backend) evaluate(dst []float32, in *input, row int) {
	switch x := in.x.row(row); {
	case in.norm.Values != nil:
		b.kernels.Normalize(dst, x, in.norm.row(0), in.epsilon)
	case in.up.Values != nil:
		b.kernels.MulSiLU(dst, x, in.up.row(row))
	default:
		copy(dst, x)
	}
}

// Evaluate implements backend.Linear.
func (b *Backend) Evaluate(dst backend.Matrix, in backend.Input) {
	source, ok := b.inputOf(in)
	if !ok || !b.hasShape("an input's destination", dst, in.X.Rows, in.X.Cols) {
		return
	}
	out := viewOf(dst)
	b.pool.runRows(dst.Rows, dst.Cols, func(_ *worker, row int) { b.evaluate(out.row(row), &source, row) })
}

// MatMul implements backend.Linear.
func (b *Backend) MatMul(dst backend.Matrix, in backend.Input, w backend.Weights) {
	b.matMul(dst, in, w.(*weights), false)
}

// MatMulAdd implements backend.Linear.
func (b *Backend) MatMulAdd(dst backend.Matrix, in backend.Input, w backend.Weights) {
	b.matMul(dst, in, w.(*weights), true)
}

func (b *Backend) matMul(dst backend.Matrix, in backend.Input, w *weights, add bool) {
	if !b.hasShape("a product's input", in.X, dst.Rows, w.inputs) {
		return
	}
	p := &b.product
	p.weights, p.add, p.order, p.groups = w, add, nil, p.groups[:0]
	p.addGroups(0, 0, dst.Rows)
	b.multiply(p, dst, in)
}

// multiply runs a product whose groups are set. Consecutive rows of dst share a
// row of in if in has fewer.
func (b *Backend) multiply(p *product, dst backend.Matrix, in backend.Input) {
	source, ok := b.inputOf(in)
	if !ok || !b.hasShape("a product", dst, dst.Rows, p.weights.outputs) || dst.Rows == 0 {
		return
	}
	p.dst = viewOf(dst)
	b.prepare(p, &source, dst.Rows, dst.Rows/in.X.Rows)

	// Narrow jobs balance the threads; wide ones make fewer, longer writes to dst.
	width := b.kernels.FloatPanel
	for width < 256 && width < 16*dst.Rows && 16*width*len(b.pool.workers) <= p.weights.outputs*len(p.groups) {
		width *= 2
	}
	jobs := 0
	for i := range p.weights.parts {
		jobs += round.Blocks(p.weights.parts[i].outputs, width)
	}
	b.pool.run(len(p.groups)*jobs, func(w *worker, job int) {
		g, i := p.groups[job/jobs], 0
		for job %= jobs; job*width >= p.weights.parts[i].outputs; i++ {
			job -= round.Blocks(p.weights.parts[i].outputs, width)
		}
		part := &p.weights.parts[i]
		b.multiplyColumns(w, p, g, part, job*width, min(width, part.outputs-job*width))
	})
}

// prepare evaluates the input, in the order of the groups and in each form that
// the parts take.
func (b *Backend) prepare(p *product, in *input, rows, sharing int) {
	inputs := p.weights.inputs
	runs := inputs / matrix.RunValues
	p.roundings, p.floats = p.roundings[:0], matrix.Rows{}
	for i := range p.weights.parts {
		if layout := p.weights.parts[i].layout; layout == nil {
			p.floats = matrix.Rows{Values: b.shared.take(rows * (inputs + rowPadding)), Stride: inputs + rowPadding}
		} else if !slices.Contains(p.roundings, layout.Rounding) {
			p.roundings = append(p.roundings, layout.Rounding)
		}
	}
	for i := range p.roundings {
		if i == len(p.rounded) {
			p.rounded = append(p.rounded, nil)
		}
		p.rounded[i].take(rows * runs)
	}
	b.pool.runRows(rows, inputs, func(w *worker, row int) {
		values := w.floats[0].take(inputs)
		if p.floats.Values != nil {
			values = p.floats.From(row, 0).Values[:inputs]
		}
		b.evaluate(values, in, pick(p.order, row)/sharing)
		at, _ := slices.BinarySearchFunc(p.groups, row, func(g group, row int) int { return g.first + g.rows - 1 - row })
		g := p.groups[at]
		for i := range p.roundings {
			p.roundings[i].Quantize(p.rounded[i][g.first*runs+row-g.first:], g.rows, values)
		}
	})
}

// multiplyColumns computes n of a part's outputs, from first on, for one group.
func (b *Backend) multiplyColumns(w *worker, p *product, g group, part *part, first, n int) {
	sums := w.rows(0, g.rows, round.Up(n, part.lanes))
	if part.layout == nil {
		b.sumFloats(sums, p, g, part, first, n)
	} else {
		clear(sums.Values)
		runs := p.weights.inputs / matrix.RunValues
		x := p.rounded[slices.Index(p.roundings, part.layout.Rounding)][g.first*runs:][:g.rows*runs]
		for col := 0; col < n; col += part.lanes {
			part.layout.MulPanel(sums.From(0, col), x, g.rows, part.panel(g.expert, (first+col)/part.lanes))
		}
	}
	for row := range g.rows {
		out := p.dst.row(pick(p.order, g.first+row))[part.first+first:][:n]
		if sum := sums.Values[row*sums.Stride:][:n]; p.add {
			b.kernels.AddScaled(out, sum, part.scales[g.expert])
		} else {
			b.kernels.Scale(out, sum, part.scales[g.expert])
		}
		if len(part.bias) > 0 {
			b.kernels.AddScaled(out, part.bias[first:][:n], 1)
		}
	}
}

func (b *Backend) sumFloats(sums matrix.Rows, p *product, g group, part *part, first, n int) {
	panel := matrix.Panel{Element: part.element, Stride: part.element.LineBytes(part.lanes), Ahead: streamAhead}
	for col := 0; col < n; col += part.lanes {
		data := part.panel(g.expert, (first+col)/part.lanes)
		for k := 0; k < p.weights.inputs; k += floatDepth {
			panel.Data, panel.Depth = data[part.element.Lines(k)*panel.Stride:], min(floatDepth, p.weights.inputs-k)
			b.kernels.MulPanel(sums.From(0, col), p.floats.From(g.first, k), g.rows, panel, k > 0)
		}
	}
}
