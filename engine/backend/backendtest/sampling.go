package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
)

func samplingCases() []Case {
	cases := []Case{{Name: "Sample/edges", tolerance: exact, quick: true, splits: []int{1}, run: sampleEdges}}
	for _, tokens := range []int{5, 1003, 49152} {
		cases = append(cases,
			Case{
				Name: fmt.Sprintf("Sample/%d tokens", tokens), tolerance: exact, quick: tokens < 2000, splits: []int{1},
				run: func(s *session) { sampleMany(s, tokens) },
			},
			Case{
				Name: fmt.Sprintf("AddSoftmax/%d tokens", tokens), tolerance: floatSums, quick: tokens < 2000, splits: []int{1},
				run: func(s *session) { addSoftmax(s, tokens) },
			})
	}
	return cases
}

func (s *session) sample(logits backend.Matrix, draws []backend.Draw) {
	tokens := make([]int32, len(draws))
	for first, n := range s.batches(len(draws)) {
		s.Sample(tokens[first:][:n], logits.RowRange(first, n), draws[first:][:n])
	}
	s.results = append(s.results, convert[float32](tokens)...)
}

// sampleMany has seeded draws that lie well inside a token's interval, so rounding
// in float32 does not change them.
func sampleMany(s *session, tokens int) {
	draws := []backend.Draw{
		{},
		{TopK: 3, TopP: 0.5},
		{Temperature: 1},
		{Temperature: 0.7, TopP: 1},
		{Temperature: 1.5, TopK: 1},
		{Temperature: 1.5, TopK: 20},
		{Temperature: 2, TopK: 900},
		{Temperature: 1, TopK: 1 << 20},
		{Temperature: 0.8, TopP: 0.9},
		{Temperature: 1, TopP: 0.01},
		{Temperature: 0.6, TopK: 20, TopP: 0.95},
		{Temperature: 2, TopK: 50, TopP: 0.6},
	}
	if tokens < 2000 {
		draws = slices.Repeat(draws, 4)
	}
	for i := range draws {
		draws[i].Uniform = s.random.Float32()
	}
	s.sample(s.matrix(tokens, s.normal(len(draws)*tokens, -3, 5)), draws)
}

func sampleEdges(s *session) {
	const tokens = 100
	inf, nan, almostOne := float32(math.Inf(1)), float32(math.NaN()), math.Nextafter32(1, 0)
	var logits []float32
	var draws []backend.Draw
	for _, row := range []struct {
		rest float32
		set  map[int]float32
	}{
		{-1000, map[int]float32{17: 2, 40: 2, 99: 2, 3: 1}},
		{-1000, map[int]float32{50: 3, 8: 2, 70: 2, 98: 2, 60: 1}},
		{-inf, map[int]float32{31: -5, 64: -5.5}},
		{-1e30, map[int]float32{99: 1e30}},
		{0, nil},
		{-inf, nil},
		{0, map[int]float32{20: inf}},
		{0, map[int]float32{0: nan, 50: 9}},
		{0, map[int]float32{99: nan, 50: 9}},
	} {
		values := slices.Repeat([]float32{row.rest}, tokens)
		for id, logit := range row.set {
			values[id] = logit
		}
		for _, draw := range []backend.Draw{
			{}, {Temperature: 1}, {Temperature: 1, TopK: 2}, {Temperature: 1, TopP: 0.555}, {Temperature: 1e-3, TopK: 40, TopP: 0.955},
		} {
			for _, draw.Uniform = range []float32{0, 0.715, almostOne} {
				logits, draws = append(logits, values...), append(draws, draw)
			}
		}
	}
	s.sample(s.matrix(tokens, logits), draws)
}

func addSoftmax(s *session, tokens int) {
	to := []int32{2, -1, 0, 4}
	values := s.normal(len(to)*tokens, 100, 4)
	values[1] = float32(math.Inf(-1))
	logits, dst := s.matrix(tokens, values), s.matrix(tokens, make([]float32, 5*tokens))
	for _, temperature := range []float32{1, 1.5} {
		for first, n := range s.batches(len(to)) {
			s.AddSoftmax(dst, to[first:][:n], logits.RowRange(first, n), temperature)
		}
	}
	s.report(dst)
}
