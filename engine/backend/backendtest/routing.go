package backendtest

import (
	"fmt"
	"math"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

func routingCases() []Case {
	var cases []Case
	for _, size := range [][2]int{{6, 2}, {256, 8}, {3, 3}, {60, 1}} {
		cases = append(cases, Case{
			Name: fmt.Sprintf("Route/%d of %d", size[1], size[0]), tolerance: floatSums, quick: true, splits: []int{1},
			run: func(s *session) { route(s, size[0], size[1]) },
		})
	}
	for _, shared := range []bool{false, true} {
		cases = append(cases, Case{
			Name: fmt.Sprintf("Mix/shared=%t", shared), tolerance: floatSums, quick: true, splits: []int{1},
			run: func(s *session) { mix(s, shared) },
		})
	}
	mixtures := []mixture{
		{[]tensor.Type{tensor.NVFP4, tensor.NVFP4}, 9, 6, 2, normed, []int{1, 4}},
		{[]tensor.Type{tensor.BF16, tensor.BF16}, 170, 3, 2, normed, []int{1, 50}},
		{[]tensor.Type{tensor.Q4K, tensor.Q6K}, 21, 40, 8, plain, []int{1, 8}},
		{[]tensor.Type{tensor.NVFP4}, 170, 3, 2, gated, []int{3, 50}},
	}
	for _, typ := range WeightTypes() {
		mixtures = append(mixtures, mixture{[]tensor.Type{typ}, 7, 5, 3, gated, []int{1}})
	}
	for i, m := range mixtures {
		c := productCase(fmt.Sprintf("MatMulExperts/%v/%d rows/%d of %d/%s", m.types, m.rows, m.chosen, m.experts, m.step), m.types)
		c.quick, c.splits, c.run = i == 0, m.splits, m.run
		cases = append(cases, c)
	}
	return cases
}

func route(s *session, experts, chosen int) {
	const rows = 11
	values := s.normal(rows*experts, 0, 2)
	for i, v := range values[:len(values)/2] {
		values[i] = float32(math.Floor(float64(v))) // Ties.
	}
	logits, ids, shares := s.matrix(experts, values), s.noise(rows, chosen), s.noise(rows, chosen)
	for first, n := range s.batches(rows) {
		s.Route(ids.RowRange(first, n), shares.RowRange(first, n), logits.RowRange(first, n))
	}
	for _, id := range s.download(ids) {
		s.results = append(s.results, id/float32(experts)) // At the size of the shares.
	}
	s.report(shares)
}

func mix(s *session, withShared bool) {
	const rows, chosen, cols = 5, 3, 288
	dst, outputs, shares := s.noise(rows, cols), s.noise(rows*chosen, cols), s.noise(rows, chosen)
	allShared, gates := s.noise(rows, cols), s.noise(rows, 7).ColRange(6, 1)
	for first, n := range s.batches(rows) {
		var shared, gate backend.Matrix
		if withShared {
			shared, gate = allShared.RowRange(first, n), gates.RowRange(first, n)
		}
		s.Mix(dst.RowRange(first, n), outputs.RowRange(first*chosen, n*chosen), shares.RowRange(first, n), shared, gate)
	}
	s.report(dst)
}

// A mixture describes a case of MatMulExperts. A gated input has a row for each choice.
type mixture struct {
	types                 []tensor.Type
	rows, experts, chosen int
	step                  step
	splits                []int
}

func (m mixture) run(s *session) {
	const inputs, outputs = 256, 48
	parts := make([]backend.Part, len(m.types))
	for i, typ := range m.types {
		parts[i] = s.part(typ, int64(m.experts), outputs, inputs)
		if typ == tensor.NVFP4 {
			parts[i].Scale = s.normal(max(1, (1-i)*m.experts), 1, 0.3)
		}
	}
	var ids []float32
	for range m.rows {
		for _, expert := range s.random.Perm(m.experts)[:m.chosen] {
			ids = append(ids, float32(expert))
		}
	}
	perRow := 1
	if m.step == gated {
		perRow = m.chosen
	}
	w, experts := s.own(s.NewWeights(parts...)), s.matrix(m.chosen, ids)
	in, dst := s.input(m.step, m.rows*perRow, inputs), s.noise(m.rows*m.chosen, len(parts)*outputs)
	for first, n := range s.batches(m.rows) {
		s.MatMulExperts(dst.RowRange(first*m.chosen, n*m.chosen), inputRows(in, first*perRow, n*perRow), w, experts.RowRange(first, n))
	}
	s.report(dst)
}
