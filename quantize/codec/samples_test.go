package codec

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// sampleCols does not divide a tile, so tiles start in the middle of rows.
const sampleCols = 768

var blockTypes = slices.Sorted(maps.Keys(layouts))

type source struct{ *rand.Rand }

func seededSource(seed uint64) source { return source{rand.New(rand.NewPCG(seed, 2))} }

func newSource() source { return seededSource(1) }

// normal adds up uniform numbers, which gives the same bits on any processor.
func (s source) normal() float32 {
	sum := -6 << 20
	for range 12 {
		sum += s.IntN(1 << 20)
	}
	return float32(sum) / (1 << 20)
}

// student has five degrees of freedom and unit variance.
func (s source) student() float32 {
	var squares float32
	for range 5 {
		v := s.normal()
		squares += float32(v * v)
	}
	return s.normal() / float32(math.Sqrt(float64(squares/3)))
}

// sometimes is 1 with a chance of one in n, and otherwise 0.
func (s source) sometimes(n int) float32 { return float32(1 - min(s.IntN(n), 1)) }

func truncated(v float32) float32 { return math.Float32frombits(math.Float32bits(v) &^ 0xFFFF) }

// shapes give the value at an index.
var shapes = map[string]func(s source, i int) float32{
	"normal":   func(s source, _ int) float32 { return s.normal() * 0.02 },
	"bf16":     func(s source, _ int) float32 { return truncated(s.normal() * 0.02) },
	"small":    func(s source, _ int) float32 { return s.normal() * 0.002 },
	"tiny":     func(s source, _ int) float32 { return s.normal() * 1e-6 },
	"unused":   func(s source, _ int) float32 { return (1 + s.normal()/8) * 1.2e-37 * (1 - 2*s.sometimes(2)) },
	"large":    func(s source, _ int) float32 { return s.normal() * 700 },
	"student":  func(s source, _ int) float32 { return s.student() * 0.01 },
	"uniform":  func(s source, _ int) float32 { return float32(s.IntN(2001)-1000) / 1e4 },
	"outliers": func(s source, _ int) float32 { return s.normal() * (0.01 + float32(3*s.sometimes(300))) },
	"sparse":   func(s source, _ int) float32 { return s.normal() * s.sometimes(20) },
	"positive": func(s source, _ int) float32 { return 1 + s.normal()/8 },
	"negative": func(s source, _ int) float32 { return -1 + s.normal()/8 },
	"ties":     func(s source, _ int) float32 { return float32(s.IntN(49)-24) / 4 },
	"uneven":   func(s source, i int) float32 { return s.normal() / float32(int(1)<<(i/32%11)) },
	"constant": func(_ source, i int) float32 { return float32(i/64%5 - 2) },
	"zero":     func(source, int) float32 { return 0 },
	"powers": func(s source, i int) float32 {
		return math.Float32frombits(uint32(110+i/32%20)<<23 - uint32(i/32%7+s.IntN(3)))
	},
}

func sample(shape string, rows int) []float32 {
	s, values := newSource(), make([]float32, rows*sampleCols)
	for i := range values {
		values[i] = shapes[shape](s, i)
	}
	return values
}

// everyShape has three rows of each shape.
func everyShape() (values []float32) {
	for _, shape := range slices.Sorted(maps.Keys(shapes)) {
		values = append(values, sample(shape, 3)...)
	}
	return values
}

// sampleImportance has heavy tails, as mean squares of activations do, and a
// group of columns that were never reached.
func sampleImportance() []float32 {
	s, importance := newSource(), make([]float32, sampleCols)
	for i := range sampleCols - 32 {
		v := s.student() * (1 + float32(30*s.sometimes(100)))
		importance[i] = 0.1 + float32(v*v)
	}
	return importance
}

var modes = map[string]Options{
	"default":            {},
	"weighted":           {Importance: sampleImportance()},
	"reference":          {Reference: true},
	"reference-weighted": {Reference: true, Importance: sampleImportance()},
}

func mustEncode(tb testing.TB, typ tensor.Type, values []float32, opts Options) ([]byte, Stats) {
	tb.Helper()
	stored := make([]byte, typ.Bytes(int64(len(values))))
	stats, err := Encode(typ, values, sampleCols, stored, opts)
	fixture.Must(tb, err)
	return stored, stats
}

func mustDecode(tb testing.TB, typ tensor.Type, stored []byte) []float32 {
	tb.Helper()
	values, err := decodeAll(typ, stored)
	fixture.Must(tb, err)
	return values
}

// inEverySet runs body with each form of the kernels.
func inEverySet[T interface{ Run(string, func(T)) bool }](t T, body func(T)) {
	defer func(fastest *encode.Set) { kernels = fastest }(kernels)
	for _, kernels = range encode.Sets() {
		t.Run(kernels.Name, body)
	}
}
