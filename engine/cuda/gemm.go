package cuda

import (
	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// A larger product is cut into blocks of these sizes, which bounds the memory for
// its packed operands at 256 MiB.
const (
	gemmSide  = 8192
	gemmSteps = 64
)

// An operand is a matrix, or its transpose, whose columns a product sums over.
type operand struct {
	backend.Matrix
	transposed bool
}

func (o operand) depth() int {
	if o.transposed {
		return o.Rows
	}
	return o.Cols
}

func (o operand) block(firstRow, rows, firstCol, cols int) backend.Matrix {
	if o.transposed {
		return o.RowRange(firstCol, cols).ColRange(firstRow, rows)
	}
	return o.RowRange(firstRow, rows).ColRange(firstCol, cols)
}

// Gemm multiplies on BF16 tensor cores. Unless p is coarse, each value is split in
// two, which keeps 16 bits of it for three times the work.
func (b *Backend) Gemm(p backend.Product) {
	left, right := operand{p.A, p.TransposeA}, operand{p.B, !p.TransposeB}
	terms, depth := 3, left.depth()
	if p.Coarse {
		terms = 1
	}
	if p.Beta != 1 && (p.Beta != 0 || depth == 0) {
		b.launch("gemm.scale", gpu.Grid{X: p.C.Rows, Threads: 256}, p.C, p.Beta)
	}
	run := evenRun(depth, gemmSteps/terms*stepCols)
	for at := 0; at < depth; at += run {
		n := min(run, depth-at)
		steps := ceilDiv(n, stepCols) * terms
		// Short slices limit the error of the tensor cores' sums, which round toward zero.
		block := product{steps: int32(steps), sliceSteps: 6, alpha: p.Alpha}
		if at > 0 || p.Beta != 0 {
			block.add = 1
		}
		pack := func(into *scratch, o operand, first, rows int, slots bool) gpu.Pointer {
			padded := roundUp(rows, bandRows)
			dst := b.reserve(into, 2*padded*steps*stepCols)
			b.launch("gemm.pack", gpu.Grid{X: padded / 32, Y: steps / terms, Threads: 256}, dst, o.block(first, rows, at, n), o.transposed, terms, slots)
			return dst
		}
		rowRun, colRun := evenRun(p.C.Rows, gemmSide), evenRun(p.C.Cols, gemmSide)
		for row := 0; row < p.C.Rows; row += rowRun {
			rows := min(rowRun, p.C.Rows-row)
			block.inputs, block.slots = pack(&b.inputs, left, row, rows, true), int32(roundUp(rows, bandRows))
			for col := 0; col < p.C.Cols; col += colRun {
				cols := min(colRun, p.C.Cols-col)
				block.weights, block.bands = pack(&b.operand, right, col, cols, false), int32(ceilDiv(cols, bandRows))
				block.dst = viewOf(p.C.RowRange(row, rows).ColRange(col, cols))
				b.multiplyWide(block, brainForm, false)
			}
		}
	}
}

// evenRun cuts size into the fewest runs of at most limit, and returns their length.
func evenRun(size, limit int) int {
	return roundUp(ceilDiv(size, max(ceilDiv(size, limit), 1)), stepCols)
}
