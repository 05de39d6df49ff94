package cpu

import (
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/backend/backendtest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/tensor"
)

func open(t testing.TB, kernels *matrix.Set, threads int) *Backend {
	b := newBackend(kernels, threads)
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func TestCases(t *testing.T) {
	// Only the F16 cache, 8-bit inputs and coarse products round more than float32 does.
	const float32Error = 2e-4
	for _, kernels := range matrix.Sets() {
		for _, c := range backendtest.Cases() {
			t.Run(kernels.Name+"/"+c.Name, func(t *testing.T) {
				distance, err := c.Run(open(t, kernels, 3))
				if err != nil {
					t.Fatal(err)
				}
				if !c.Quantized && !strings.Contains(c.Name, "coarse=true") && distance > float32Error {
					t.Errorf("relative error %g, want at most %g", distance, float32Error)
				}
				t.Logf("relative error %.2g", distance)
			})
		}
	}
}

func TestThreadsChangeNoBit(t *testing.T) {
	const rows, width = 200, 512
	run := func(threads int) []float32 {
		b := open(t, matrix.Best(), threads)
		x, y, gram := b.noise(rows, width), b.NewMatrix(rows, 3*width), b.NewMatrix(width, width)
		w := b.NewWeights(tall(t, tensor.Q4K, width, width), tall(t, tensor.BF16, width, width), tall(t, tensor.NVFP4, width, width))
		spans, pages := spansAt(2, 0, rows/2)
		b.SetBatch(spans)
		b.MatMul(y, backend.Input{X: x}, w)
		b.Attend(x, y, b.NewAttention(backend.AttentionConfig{Heads: 8, KVHeads: 8, HeadSize: 64, Frequencies: noise(32)}, pages))
		b.Gemm(backend.Product{C: gram, A: x, B: x, TransposeA: true, Alpha: 1})
		b.Gemm(backend.Product{C: y.ColRange(0, width), A: x, B: gram, Alpha: 1, Coarse: true})
		result := make([]float32, rows*3*width)
		b.Download(result, y)
		fixture.Must(t, b.Err())
		return result
	}
	if !slices.Equal(run(1), run(7)) {
		t.Error("1 and 7 threads give different results")
	}
}

func TestFirstFailureSticks(t *testing.T) {
	part := func(typ tensor.Type, rows, cols int64) backend.Part {
		return backend.Part{Tensor: tensor.InMemory("w", typ, []int64{rows, cols}, make([]byte, typ.Bytes(rows*cols)))}
	}
	attention := backend.AttentionConfig{Heads: 1, KVHeads: 1, HeadSize: 64}
	for want, misuse := range map[string]func(b *Backend){
		`tensor "w": IQ1_S`: func(b *Backend) { b.NewWeights(part(tensor.IQ1S, 4, 256)) },
		"rows of 48 values": func(b *Backend) { b.NewWeights(part(tensor.F32, 4, 48)) },
		"with 32 inputs":    func(b *Backend) { b.NewWeights(part(tensor.F32, 4, 32), part(tensor.F32, 4, 64)) },
		"unexpected EOF": func(b *Backend) {
			cut := part(tensor.Q8_0, 300, 32)
			cut.Rows = tensor.RowsFunc(func(_, _ int64, _ []byte) error { return io.ErrUnexpectedEOF })
			b.NewWeights(cut)
		},
		"input is 1×64, not 1×32": func(b *Backend) {
			b.MatMul(b.NewMatrix(1, 4), backend.Input{X: b.NewMatrix(1, 64)}, b.NewWeights(part(tensor.F32, 4, 32)))
		},
		"expert 3 is not among": func(b *Backend) {
			experts := b.NewMatrix(1, 1)
			b.Upload(experts, []float32{3})
			b.MatMulExperts(b.NewMatrix(1, 4), backend.Input{X: b.NewMatrix(1, 32)}, b.NewWeights(part(tensor.F32, 4, 32)), experts)
		},
		"heads of size 80": func(b *Backend) { b.NewAttention(backend.AttentionConfig{Heads: 1, KVHeads: 1, HeadSize: 80}, 1) },
		"65 positions need 2": func(b *Backend) {
			b.SetBatch([]backend.Span{{Position: 64, Rows: 1, Pages: []int32{0, 1}}})
			b.Attend(b.NewMatrix(1, 64), b.NewMatrix(1, 192), b.NewAttention(attention, 1))
		},
	} {
		b := open(t, matrix.Best(), 2)
		misuse(b)
		first := b.Err()
		if first == nil || !strings.Contains(first.Error(), want) {
			t.Errorf("got %v, want an error with %q", first, want)
		}
		for _, c := range backendtest.Cases()[:8] {
			if _, err := c.Run(b); !errors.Is(err, first) {
				t.Errorf("after %q, got %v", want, err)
			}
		}
	}
}

func TestNaNReachesTheOutput(t *testing.T) {
	for _, kernels := range matrix.Sets() {
		for _, typ := range backendtest.WeightTypes() {
			for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
				b, values := open(t, kernels, 1), noise(2*256)
				x, y := b.NewMatrix(2, 256), b.NewMatrix(2, 1)
				values[77] = float32(bad)
				b.Upload(x, values)
				b.MatMul(y, backend.Input{X: x}, b.NewWeights(tall(t, typ, 1, 256)))
				if b.Download(values, y); values[0]*0 == 0 || values[1]*0 != 0 {
					t.Errorf("%s, %s: %v in the first of two rows gives %v", kernels.Name, typ, bad, values[:2])
				}
			}
		}
	}
}

func TestF8WeightsAreExact(t *testing.T) {
	codes := make([]byte, 256*32)
	for code := range 256 {
		if code&0x7F != 0x7F {
			codes[code*32+5] = byte(code)
		}
	}
	var results [2][256]float32
	for i, b := range []backend.Backend{backendtest.NewReference(), open(t, matrix.Best(), 1)} {
		x, y := b.NewMatrix(1, 32), b.NewMatrix(1, 256)
		b.Upload(x, slices.Repeat([]float32{1}, 32))
		b.MatMul(y, backend.Input{X: x}, b.NewWeights(backend.Part{Tensor: tensor.InMemory("w", tensor.F8E4M3, []int64{256, 32}, codes)}))
		b.Download(results[i][:], y)
		fixture.Must(t, b.Err())
	}
	if diff := cmp.Diff(results[0], results[1]); diff != "" {
		t.Error(diff)
	}
}
