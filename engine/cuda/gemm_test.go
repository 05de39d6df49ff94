package cuda_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
)

// noiseOperand returns noise that is rows×cols after any transposing, and a function that reads it so.
func noiseOperand(b backend.Backend, rows, cols int, transposed bool) (backend.Matrix, func(row, col int) float64) {
	values := noise(rows*cols, 1)
	m, down, along := b.NewMatrix(rows, cols), cols, 1
	if transposed {
		m, down, along = m.Reshape(cols, rows), 1, rows
	}
	b.Upload(m, values)
	return m, func(row, col int) float64 { return float64(values[row*down+col*along]) }
}

func checkGemm(t *testing.T, b backend.Backend, p backend.Product, rows, depth, cols int) {
	left, leftAt := noiseOperand(b, rows, depth, p.TransposeA)
	right, rightAt := noiseOperand(b, depth, cols, p.TransposeB)
	c, before := noiseOperand(b, rows, cols, false)
	defer left.Free()
	defer right.Free()
	defer c.Free()
	p.A, p.B, p.C, p.Alpha = left, right, c, 1
	b.Gemm(p)
	got, limit := download(t, b, c), 5e-5*math.Sqrt(float64(depth))
	if p.Coarse {
		limit *= 400
	}
	for at := len(got) - 1; at >= 0; at -= len(got)/300 + 1 {
		row, col := at/cols, at%cols
		want := float64(p.Beta) * before(row, col)
		for k := range depth {
			want += leftAt(row, k) * rightAt(k, col)
		}
		if !(math.Abs(float64(got[at])-want) < limit) {
			t.Errorf("%dx%dx%d, %+v: row %d, column %d is %g, want %g", rows, depth, cols, p, row, col, got[at], want)
			return
		}
	}
}

func TestGemmInEveryTileWidth(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, b *cuda.Backend) {
		for _, size := range [][3]int{{2000, 330, 2001}, {1300, 2500, 1500}, {3060, 200, 4096}} {
			for i := range 8 {
				p := backend.Product{TransposeA: i&1 != 0, TransposeB: i&2 != 0, Coarse: i&4 != 0, Beta: float32(i%3) / 2}
				checkGemm(t, b, p, size[0], size[1], size[2])
			}
		}
	})
}

func TestGemmCutsOperandsTooLargeToPack(t *testing.T) {
	b := cuda.OpenForTest(t, false)
	checkGemm(t, b, backend.Product{}, 34000, 2000, 9)
	checkGemm(t, b, backend.Product{Beta: 1}, 9, 2000, 34000)
	checkGemm(t, b, backend.Product{Coarse: true, TransposeB: true}, 1100, 130000, 3)
}

func TestGemmNoticesChangedOperands(t *testing.T) {
	b := cuda.OpenForTest(t, false)
	x, w, y := b.NewMatrix(1, 1), b.NewMatrix(1, 1), b.NewMatrix(1, 1)
	var got []float32
	multiply := func(dst backend.Matrix, version int) {
		b.Gemm(backend.Product{C: dst, A: x, B: w, Alpha: 1, Version: version})
		got = append(got, download(t, b, dst)...)
	}
	b.Upload(x, []float32{2})
	b.Upload(w, []float32{3})
	multiply(y, 1)
	multiply(x, 1)
	multiply(y, 1)
	b.Upload(w, []float32{5})
	multiply(y, 2)
	b.Copy(x, nil, y, nil)
	multiply(y, 2)
	wantSameBits(t, fmt.Sprint(got), got, []float32{6, 6, 18, 30, 150})
}
