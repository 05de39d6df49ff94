package cuda_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// timeCalls times runs of calls back to back, and reports the rates of work that
// takes that many floating-point operations and moves that many bytes.
func timeCalls(b *testing.B, device backend.Backend, flops, bytes int, call func(i int)) {
	const calls = 16
	run := func() {
		for i := range calls {
			call(i)
		}
		fixture.Must(b, device.Err())
	}
	for range 4 {
		run()
	}
	for b.Loop() {
		run()
	}
	seconds := b.Elapsed().Seconds() / float64(b.N*calls)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(seconds*1e6, "µs")
	b.ReportMetric(float64(flops)/seconds/1e12, "TFLOP/s")
	b.ReportMetric(float64(bytes)/seconds/1e9, "GB/s")
}

func BenchmarkMatMul(b *testing.B) {
	device := cuda.OpenForTest(b, false)
	run := func(typ tensor.Type, outputs, inputs int, rowCounts ...int) {
		// Copies keep the weights out of the cache.
		var copies [8]backend.Weights
		for i := range copies {
			copies[i] = pooledWeights(b, device, typ, int64(outputs), int64(inputs))
			defer copies[i].Free()
		}
		for _, rows := range rowCounts {
			b.Run(fmt.Sprintf("%v/%dx%d/rows=%d", typ, outputs, inputs, rows), func(b *testing.B) {
				x, dst := noiseMatrix(device, rows, inputs), device.NewMatrix(rows, outputs)
				defer x.Free()
				defer dst.Free()
				timeCalls(b, device, 2*rows*inputs*outputs, int(typ.Bytes(int64(inputs*outputs))), func(i int) {
					device.MatMulAdd(dst, backend.Input{X: x}, copies[i%len(copies)])
				})
			})
		}
	}
	for _, shape := range [][2]int{{24576, 4096}, {4096, 12288}, {4096, 4096}} {
		run(tensor.NVFP4, shape[0], shape[1], 1, 8, 16, 32, 128, 512, 2048)
	}
	for _, typ := range []tensor.Type{tensor.Q3K, tensor.Q4K, tensor.Q5K, tensor.Q6K, tensor.Q8_0, tensor.IQ4XS, tensor.BF16} {
		run(typ, 24576, 4096, 1, 512)
	}
}

func BenchmarkGemm(b *testing.B) {
	device := cuda.OpenForTest(b, false)
	for _, c := range []struct {
		rows, depth, cols int
		backend.Product
	}{
		{8192, 8192, 8192, backend.Product{TransposeB: true}},
		{4096, 4096, 4096, backend.Product{TransposeA: true, Beta: 1}},
		{8192, 8192, 8192, backend.Product{Coarse: true, TransposeB: true}},
		{3060, 4096, 12288, backend.Product{Coarse: true, TransposeB: true, Version: 1}},
		{3060, 12288, 4096, backend.Product{Coarse: true, Beta: 1, Version: 2}},
		{12288, 3060, 4096, backend.Product{Coarse: true, TransposeA: true, Beta: 1}},
		{3060, 4096, 2048, backend.Product{Coarse: true, TransposeB: true, Version: 3}},
		{3060, 256, 1700, backend.Product{Coarse: true, TransposeB: true}},
		{1700, 3060, 256, backend.Product{Coarse: true, TransposeA: true, Beta: 1}},
	} {
		b.Run(fmt.Sprintf("%dx%dx%d/coarse=%t/kept=%t", c.rows, c.depth, c.cols, c.Coarse, c.Version != 0), func(b *testing.B) {
			// Two left operands take turns, so that each is packed anew.
			var lefts [2]backend.Matrix
			for i := range lefts {
				lefts[i], _ = noiseOperand(device, c.rows, c.depth, c.TransposeA)
			}
			c.B, _ = noiseOperand(device, c.depth, c.cols, c.TransposeB)
			c.C, c.Alpha = device.NewMatrix(c.rows, c.cols), 1
			timeCalls(b, device, 2*c.rows*c.depth*c.cols, 4*(c.rows*c.depth+c.depth*c.cols+c.rows*c.cols), func(i int) {
				c.A = lefts[i%2]
				device.Gemm(c.Product)
			})
		})
	}
}

// The mixers of the 9B geometry.
var (
	attention9B = backend.AttentionConfig{
		Heads: 16, KVHeads: 4, HeadSize: 256, Gated: true, Epsilon: 1e-6,
		QueryNorm: noise(256, 1), KeyNorm: noise(256, 1), Frequencies: noise(32, 0.1),
	}
	deltaNet9B = backend.DeltaNetConfig{
		KeyHeads: 16, ValueHeads: 32, Epsilon: 1e-6,
		Conv: noise(4*8192, 0.5), A: slices.Repeat([]float32{-0.1}, 32), TimeBias: noise(32, 1), Norm: noise(128, 1),
	}
)

// evenSpans gives each of count sequences its own slot and pages.
func evenSpans(count, position, rows int) (spans []backend.Span, pages int) {
	for i := range int32(count) {
		span := backend.Span{Position: position, Rows: rows, Load: i, Store: []int32{i}}
		for ; len(span.Pages)*backend.PageTokens < position+rows; pages++ {
			span.Pages = append(span.Pages, int32(pages))
		}
		spans = append(spans, span)
	}
	return spans, pages
}

func BenchmarkMixers(b *testing.B) {
	device := cuda.OpenForTest(b, false)
	for _, c := range [][3]int{{1, 200, 1}, {1, 8000, 1}, {128, 200, 1}, {512, 200, 1}, {32, 0, 64}, {1, 0, 2048}, {1, 8192, 2048}} {
		count, position, rows := c[0], c[1], c[0]*c[2]
		spans, pages := evenSpans(count, position, c[2])
		x, dst := noiseMatrix(device, rows, 12352), device.NewMatrix(rows, 4096)
		cache, states := device.NewAttention(attention9B, pages), device.NewDeltaNet(deltaNet9B, count)
		device.SetBatch(spans)
		name := fmt.Sprintf("spans=%d/position=%d/rows=%d", count, position, c[2])
		b.Run("Attend/"+name, func(b *testing.B) {
			timeCalls(b, device, 4*4096*rows*(position+c[2]/2), 4096*count*(position+c[2]), func(int) { device.Attend(dst, x, cache) })
		})
		b.Run("DeltaNet/"+name, func(b *testing.B) {
			timeCalls(b, device, 7*rows*32*128*128, 2*count*int(deltaNet9B.SlotBytes()), func(int) { device.DeltaNet(dst, x, states) })
		})
		for _, resource := range []backend.Resource{x, dst, cache, states} {
			resource.Free()
		}
	}
}

func BenchmarkSample(b *testing.B) {
	const vocabulary = 248320
	device := cuda.OpenForTest(b, false)
	for _, rows := range []int{1, 512} {
		logits, tokens := noiseMatrix(device, rows, vocabulary), make([]int32, rows)
		for _, draw := range []backend.Draw{{}, {Temperature: 0.6, TopK: 20, TopP: 0.95, Uniform: 0.5}, {Temperature: 1, TopP: 0.9, Uniform: 0.5}} {
			b.Run(fmt.Sprintf("rows=%d/%v", rows, draw), func(b *testing.B) {
				draws := slices.Repeat([]backend.Draw{draw}, rows)
				timeCalls(b, device, 0, 4*rows*vocabulary, func(int) { device.Sample(tokens, logits, draws) })
			})
		}
	}
}
