package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// WeightTypes lists the types that every back end multiplies by.
func WeightTypes() []tensor.Type {
	return []tensor.Type{
		tensor.F32, tensor.F16, tensor.BF16, tensor.Q8_0, tensor.Q4_0, tensor.Q4_1, tensor.Q5_0, tensor.Q5_1,
		tensor.Q2K, tensor.Q3K, tensor.Q4K, tensor.Q5K, tensor.Q6K, tensor.IQ4NL, tensor.IQ4XS, tensor.MXFP4, tensor.NVFP4,
	}
}

// A step is what an input still has to apply.
type step string

const (
	plain  step = "plain"
	normed step = "normed"
	gated  step = "gated"
)

var steps = []step{plain, normed, gated}

func (s *session) input(step step, rows, cols int) backend.Input {
	switch step {
	case normed:
		// Large enough to overflow F16 before the norm, as residual streams do.
		values := s.normal(rows*cols, 0, 3e4)
		copy(values, s.normal(cols, 0, 1e-3)) // Here epsilon counts.
		return backend.Input{X: s.matrix(cols, values), Norm: s.matrix(cols, s.normal(cols, 1, 0.2)), Epsilon: 1e-6}
	case gated:
		both := s.noise(rows, 2*cols)
		return backend.Input{X: both.ColRange(0, cols), Up: both.ColRange(cols, cols)}
	default:
		return backend.Input{X: s.noise(rows, cols)}
	}
}

func inputRows(in backend.Input, first, n int) backend.Input {
	if in.X = in.X.RowRange(first, n); !in.Up.Empty() {
		in.Up = in.Up.RowRange(first, n)
	}
	return in
}

// A product describes a case of MatMul or MatMulAdd.
type product struct {
	types                 []tensor.Type
	rows, inputs, outputs int
	step                  step
	add, quick            bool
	splits                []int
}

func productCase(name string, types []tensor.Type) Case {
	c := Case{Name: name, tolerance: halfInputs, Quantized: slices.ContainsFunc(types, tensor.Type.IsQuantized)}
	if c.Quantized {
		c.tolerance = byteInputs
	}
	return c
}

func (p product) asCase() Case {
	c := productCase(fmt.Sprintf("MatMul/%v/%dx%dx%d/%s/add=%t", p.types, p.rows, p.inputs, p.outputs, p.step, p.add), p.types)
	c.quick, c.splits = p.quick, p.splits
	c.run = func(s *session) {
		parts := make([]backend.Part, len(p.types))
		for i, typ := range p.types {
			parts[i] = s.part(typ, int64(p.outputs), int64(p.inputs))
			if i%2 == 1 {
				parts[i].Scale = s.normal(1, 0.7, 0.1)
			}
			if i%4 >= 2 || i == 1 {
				parts[i].Bias = s.normal(p.outputs, 0, 1)
			}
		}
		w, multiply := s.own(s.NewWeights(parts...)), s.MatMul
		if p.add {
			multiply = s.MatMulAdd
		}
		in, dst := s.input(p.step, p.rows, p.inputs), s.noise(p.rows, len(parts)*p.outputs)
		for first, n := range s.batches(p.rows) {
			multiply(dst.RowRange(first, n), inputRows(in, first, n), w)
		}
		s.report(dst)
	}
	return c
}

func linearCases() []Case {
	cases := []Case{
		{Name: "Copy", tolerance: exact, quick: true, run: copyRows},
		{Name: "Repeat", tolerance: halfInputs, quick: true, splits: []int{1, 2}, run: repeatProducts},
	}
	for _, step := range steps {
		cases = append(cases, Case{Name: "Evaluate/" + string(step), tolerance: floatSums, quick: true, splits: []int{1}, run: func(s *session) {
			in, dst := s.input(step, 5, 288), s.noise(5, 288)
			for first, n := range s.batches(5) {
				s.Evaluate(dst.RowRange(first, n), inputRows(in, first, n))
				s.Evaluate(in.X.RowRange(first, n), inputRows(in, first, n))
			}
			s.report(dst)
			s.report(in.X)
		}})
	}
	products := []product{
		{types: []tensor.Type{tensor.Q4K, tensor.Q4K, tensor.Q6K}, rows: 37, inputs: 512, outputs: 64, step: normed, splits: []int{1, 16}},
		{types: []tensor.Type{tensor.F32, tensor.NVFP4, tensor.Q8_0, tensor.BF16}, rows: 9, inputs: 256, outputs: 7, step: normed, quick: true, splits: []int{1, 4}},
		{types: []tensor.Type{tensor.BF16, tensor.BF16, tensor.F16}, rows: 20, inputs: 576, outputs: 132, step: gated, add: true, splits: []int{1, 7}},
		{types: []tensor.Type{tensor.F32}, rows: 40, inputs: 32, outputs: 1, step: plain, splits: []int{1}},
		{types: []tensor.Type{tensor.BF16}, rows: 300, inputs: 128, outputs: 520, step: normed, splits: []int{8, 33, 129}},
		{types: []tensor.Type{tensor.NVFP4}, rows: 300, inputs: 128, outputs: 520, step: gated, add: true, splits: []int{8, 33, 129}},
		{types: []tensor.Type{tensor.BF16}, rows: 19, inputs: 4128, outputs: 36, step: plain, splits: []int{1}},
		{types: []tensor.Type{tensor.Q4K}, rows: 19, inputs: 12288, outputs: 36, step: gated, splits: []int{1}},
	}
	for i, typ := range WeightTypes() {
		types, block := []tensor.Type{typ}, int(typ.BlockValues())
		width := func(n int) int { return (n + block - 1) / block * block }
		products = append(products,
			product{types, 11, width(576), 40, steps[i%3], false, true, []int{1}},
			product{types, 33, width(288), 4, steps[(i+1)%3], true, false, []int{1, 5}},
			product{types, 75, width(960), 70, steps[(i+2)%3], i%2 == 0, false, []int{2, 17}},
		)
	}
	for _, p := range products {
		cases = append(cases, p.asCase())
	}
	return cases
}

func copyRows(s *session) {
	src := s.noise(6, 37)
	for _, lists := range [][2][]int32{{nil, nil}, {{4, 0, 2}, {1, 1, -1}}, {nil, {5, -1, 3, 0}}, {{3, 1}, nil}} {
		dst := s.noise(6, 37)
		s.Copy(dst, lists[0], src, lists[1])
		s.report(dst)
	}
	fresh := s.NewMatrix(3, 5)
	s.own(fresh.Memory)
	s.report(fresh)
}

// repeatProducts replays one recording on new inputs.
func repeatProducts(s *session) {
	const rows, cols = 6, 64
	w := s.own(s.NewWeights(s.part(tensor.BF16, cols, cols)))
	all, x, y := s.noise(rows, cols), s.noise(rows, cols), s.noise(rows, cols)
	for first, n := range s.batches(rows) {
		x, y := x.RowRange(0, n), y.RowRange(0, n)
		s.Copy(x, nil, all.RowRange(first, n), nil)
		s.SetBatch([]backend.Span{{Rows: n, Pages: []int32{0}}})
		s.Repeat(w, func() {
			s.MatMul(y, backend.Input{X: x}, w)
			s.MatMulAdd(x, backend.Input{X: y}, w)
		})
		s.report(x)
	}
}

func gemmCases() []Case {
	var cases []Case
	for i, size := range [][3]int{{37, 70, 45}, {1, 33, 1}, {5, 1, 300}, {130, 301, 270}, {400, 16, 64}} {
		for variant := range 8 {
			p := backend.Product{TransposeA: variant&1 != 0, TransposeB: variant&2 != 0, Coarse: variant&4 != 0, Alpha: 1}
			if beta := (i + variant) % 3; beta > 0 {
				p.Alpha, p.Beta = -0.25, 1/float32(beta)
			}
			c := Case{
				Name:      fmt.Sprintf("Gemm/%dx%dx%d/transposeA=%t,transposeB=%t,coarse=%t,beta=%g", size[0], size[1], size[2], p.TransposeA, p.TransposeB, p.Coarse, p.Beta),
				tolerance: floatSums, quick: i == 0, splits: []int{0},
				run: func(s *session) { gemm(s, p, size[0], size[1], size[2]) },
			}
			if p.Coarse {
				c.tolerance = 2 * halfInputs
			}
			if !p.Coarse || size[0]*size[2] > 1 { // One rounded sum can be off by any share of itself.
				cases = append(cases, c)
			}
		}
	}
	return cases
}

func gemm(s *session, p backend.Product, rows, depth, cols int) {
	operand := func(rows, cols int, transposed bool) backend.Matrix {
		if transposed {
			rows, cols = cols, rows
		}
		return s.noise(rows, cols)
	}
	p.A, p.B, p.C = operand(rows, depth, p.TransposeA), operand(depth, cols, p.TransposeB), s.noise(rows, cols)
	if p.Beta == 0 {
		s.Upload(p.C, slices.Repeat([]float32{float32(math.NaN())}, rows*cols))
	}
	s.Gemm(p)
	s.report(p.C)
}
