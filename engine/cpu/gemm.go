package cpu

import (
	"github.com/ingot-build/ingot/engine/backend"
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
	across := ceilDiv(cols, gemmCols)
	down := ceilDiv(rows, gemmRows)
	for threads := len(b.pool.workers); across*down%threads != 0 && across*down < 4*threads && rows/down > 48; {
		down++
	}
	height := roundUp(ceilDiv(rows, down), 6)
	b.pool.run(ceilDiv(rows, height)*across, func(w *worker, job int) {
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
	lanes := b.kernels.FloatPanel
	sums := matrix.Rows{Values: w.floats[0].take(c.rows * (gemmCols + rowPadding)), Stride: gemmCols + rowPadding}
	left := matrix.Rows{Values: w.floats[1].take(c.rows * (gemmDepth + rowPadding)), Stride: gemmDepth + rowPadding}
	right := matrix.Rows{Values: w.floats[2].take(gemmDepth * lanes), Stride: lanes}
	if depth == 0 {
		clear(sums.Values)
	}
	for k := 0; k < depth; k += gemmDepth {
		n := min(gemmDepth, depth-k)
		b.gather(left, p.A, p.TransposeA, block{c.row, k, c.rows, n})
		for col := 0; col < c.cols; col += lanes {
			if c.cols-col < lanes {
				clear(right.Values)
			}
			b.gather(right, p.B, p.TransposeB, block{k, c.col + col, n, min(lanes, c.cols-col)})
			panel := matrix.Panel{Data: matrix.View[byte](right.Values), Stride: 4 * lanes, Depth: n}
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
		b.kernels.Scale(out, out, p.Beta)
		b.kernels.AddScaled(out, sum, p.Alpha)
	}
}

// gather copies a block of m, or of its transpose, to dst.
func (b *Backend) gather(dst matrix.Rows, m backend.Matrix, transposed bool, at block) {
	src := viewOf(m)
	if transposed {
		b.kernels.Transpose(matrix.View[uint32](dst.Values), dst.Stride,
			matrix.View[uint32](src.From(at.col, at.row).Values), src.Stride, at.cols, at.rows)
		return
	}
	for row := range at.rows {
		copy(dst.Values[row*dst.Stride:], src.row(at.row + row)[at.col:][:at.cols])
	}
}
