package cpu

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
)

// A job of Gemm computes one block of C, a slice of depth at a time. The block's
// sums and both slices fit in the second cache.
const (
	gemmRows  = 384
	gemmCols  = 256
	gemmDepth = 128
)

// Gemm implements backend.Linear.
func (b *Backend) Gemm(p backend.Product) {
	rows, cols, depth := p.C.Rows, p.C.Cols, p.A.Cols
	if p.TransposeA {
		depth = p.A.Rows
	}
	if !b.hasShape("A", transposedIf(p.A, p.TransposeA), rows, depth) ||
		!b.hasShape("B", transposedIf(p.B, p.TransposeB), depth, cols) || rows == 0 {
		return
	}
	across := round.Blocks(cols, gemmCols)
	down := round.Blocks(rows, gemmRows)
	for threads := len(b.pool.workers); across*down%threads != 0 && across*down < 4*threads && rows/down > 48; {
		down++
	}
	height := round.Up(round.Blocks(rows, down), 6)
	b.pool.run(round.Blocks(rows, height)*across, func(w *worker, job int) {
		row, col := job/across*height, job%across*gemmCols
		b.gemmBlock(w, &p, block{row, col, min(height, rows-row), min(gemmCols, cols-col)}, depth)
	})
}

// transposedIf swaps m's sizes, for checking shapes.
func transposedIf(m backend.Matrix, transposed bool) backend.Matrix {
	if transposed {
		m.Rows, m.Cols = m.Cols, m.Rows
	}
	return m
}

// A block is a rectangle of a matrix.
type block struct{ row, col, rows, cols int }

func (b *Backend) gemmBlock(w *worker, p *backend.Product, c block, depth int) {
	lanes, step := b.kernels.FloatPanel, gemmDepth
	panel := matrix.Panel{Element: matrix.Float32, Stride: 4 * lanes}
	if p.Coarse && b.kernels.HasCoarse {
		panel.Element, step = matrix.Coarse, 2*gemmDepth
	}
	sums := w.rows(0, c.rows, gemmCols)
	left, right := w.rows(1, c.rows, gemmDepth), matrix.Rows{Values: w.floats[2].take(gemmDepth * lanes), Stride: lanes}
	panel.Data = matrix.View[byte](right.Values)
	if depth == 0 {
		clear(sums.Values)
	}
	for k := 0; k < depth; k += step {
		n := min(step, depth-k)
		panel.Depth = b.pack(w, left, operand{viewOf(p.A), p.TransposeA, true, panel.Element}, block{c.row, k, c.rows, n})
		for col := 0; col < c.cols; col += lanes {
			if c.cols-col < lanes {
				clear(right.Values)
			}
			b.pack(w, right, operand{viewOf(p.B), p.TransposeB, false, panel.Element}, block{k, c.col + col, n, min(lanes, c.cols-col)})
			b.kernels.MulPanel(sums.From(0, col), left, c.rows, panel, k > 0)
		}
	}
	dst := viewOf(p.C)
	for row := range c.rows {
		out, sum := dst.row(c.row + row)[c.col:][:c.cols], sums.From(row, 0).Values[:c.cols]
		if p.Beta == 0 {
			b.kernels.Scale(out, sum, p.Alpha)
			continue
		}
		if p.Beta != 1 {
			b.kernels.Scale(out, out, p.Beta)
		}
		b.kernels.AddScaled(out, sum, p.Alpha)
	}
}

// An operand is one side of a product.
type operand struct {
	view
	transposed, isLeft bool
	element            matrix.Element
}

// pack copies a block of an operand to dst, and returns its depth in words.
func (b *Backend) pack(w *worker, dst matrix.Rows, m operand, at block) (depth int) {
	if m.transposed {
		at = block{at.col, at.row, at.cols, at.rows}
	}
	src, depthIsAlongRows := m.From(at.row, at.col), m.isLeft != m.transposed
	switch {
	case m.element == matrix.Coarse && m.transposed:
		pairs := w.rows(3, at.rows, round.Up(at.cols, 16))
		src, at = pairs, b.pair(w, pairs, src, at, depthIsAlongRows)
	case m.element == matrix.Coarse:
		at = b.pair(w, dst, src, at, depthIsAlongRows)
	case !m.transposed:
		for row := range at.rows {
			copy(dst.Values[row*dst.Stride:], src.Values[row*src.Stride:][:at.cols])
		}
	}
	if m.transposed {
		b.kernels.Transpose(matrix.View[uint32](dst.Values), dst.Stride, matrix.View[uint32](src.Values), src.Stride, at.rows, at.cols)
	}
	if depthIsAlongRows {
		return at.cols
	}
	return at.rows
}

// pair rounds src to pairs of neighbours, along its rows or across them, and returns
// their extent. It fills up dst's rows to a multiple of 16 words.
func (b *Backend) pair(w *worker, dst, src matrix.Rows, size block, along bool) block {
	padded := func(row, width int) []float32 {
		if row < size.rows && width == size.cols {
			return src.Values[row*src.Stride:][:width]
		}
		values := w.floats[4].take(2 * width)[row%2*width:][:width]
		if clear(values); row < size.rows {
			copy(values, src.Values[row*src.Stride:][:size.cols])
		}
		return values
	}
	if along {
		width := round.Up(size.cols, 32)
		for row := range size.rows {
			b.kernels.PairAlong(dst.Values[row*dst.Stride:][:width/2], padded(row, width))
		}
		return block{rows: size.rows, cols: round.Blocks(size.cols, 2)}
	}
	width := round.Up(size.cols, 16)
	for row := 0; row < size.rows; row += 2 {
		b.kernels.PairAcross(dst.Values[row/2*dst.Stride:][:width], padded(row, width), padded(row+1, width))
	}
	return block{rows: round.Blocks(size.rows, 2), cols: size.cols}
}
