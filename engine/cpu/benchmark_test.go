package cpu

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

func noise(n int) []float32 {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, n)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return values
}

func (b *Backend) noise(rows, cols int) backend.Matrix {
	m := b.NewMatrix(rows, cols)
	b.Upload(m, noise(rows*cols))
	return m
}

// tall returns a matrix that repeats 64 random rows.
func tall(tb testing.TB, typ tensor.Type, rows, cols int64) backend.Part {
	data := make([]byte, typ.Bytes(64*cols))
	if _, err := codec.Encode(typ, noise(int(64*cols)), cols, data, codec.Options{}); err != nil {
		tb.Fatal(err)
	}
	return backend.Part{Tensor: tensor.Tensor{Type: typ, Shape: []int64{rows, cols}, Rows: tensor.RowsFunc(func(_, n int64, dst []byte) error {
		copy(dst, data[:typ.Bytes(n*cols)])
		return nil
	})}}
}

func perSecond(b *testing.B, billions string, each int) {
	b.ReportMetric(float64(each)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), billions)
}

// BenchmarkMatMul streams weights that are larger than the caches.
func BenchmarkMatMul(b *testing.B) {
	const outputs, inputs = 1 << 17, 2048
	for _, kernels := range matrix.Sets() {
		for _, typ := range []tensor.Type{tensor.BF16, tensor.F16, tensor.Q8_0, tensor.Q6K, tensor.Q5K, tensor.Q4K, tensor.IQ4XS, tensor.NVFP4} {
			b.Run(kernels.Name+"/"+typ.String(), func(b *testing.B) {
				device, part := open(b, kernels, runtime.GOMAXPROCS(0)), tall(b, typ, outputs, inputs)
				b.Run("load", func(b *testing.B) {
					for b.Loop() {
						device.NewWeights(part).Free()
					}
					perSecond(b, "Gweights/s", outputs*inputs)
				})
				w := device.NewWeights(part)
				for _, rows := range []int{1, 4, 32, 144} {
					dst, in := device.NewMatrix(rows, outputs), backend.Input{X: device.noise(rows, inputs)}
					b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
						device.MatMul(dst, in, w) // The first write to dst maps its pages.
						for b.Loop() {
							device.MatMul(dst, in, w)
						}
						perSecond(b, "GFLOP/s", 2*rows*outputs*inputs)
						perSecond(b, "GB/s", int(part.Bytes()))
					})
				}
			})
		}
	}
}

func BenchmarkGemm(b *testing.B) {
	const size = 2048
	device := open(b, matrix.Best(), runtime.GOMAXPROCS(0))
	p := backend.Product{A: device.noise(size, size), B: device.noise(size, size), C: device.NewMatrix(size, size), Alpha: 1}
	for variant := range 8 {
		p.TransposeA, p.TransposeB, p.Coarse = variant&1 != 0, variant&2 != 0, variant&4 != 0
		b.Run(fmt.Sprintf("coarse=%t/transposeA=%t/transposeB=%t", p.Coarse, p.TransposeA, p.TransposeB), func(b *testing.B) {
			for b.Loop() {
				device.Gemm(p)
			}
			perSecond(b, "GFLOP/s", 2*size*size*size)
		})
	}
}

// spansAt returns streams sequences of rows tokens each, from a position on.
func spansAt(streams, position, rows int) (spans []backend.Span, pages int) {
	for i := range int32(streams) {
		span := backend.Span{Position: position, Rows: rows, Load: i, Store: []int32{i}}
		for range round.Blocks(position+rows, pageTokens) {
			span.Pages, pages = append(span.Pages, int32(pages)), pages+1
		}
		spans = append(spans, span)
	}
	return spans, pages
}

func BenchmarkAttend(b *testing.B) {
	for _, config := range []backend.AttentionConfig{{Heads: 32, KVHeads: 32, HeadSize: 64}, {Heads: 8, KVHeads: 2, HeadSize: 256, Gated: true}} {
		config.Frequencies = noise(32)
		for _, batch := range []struct{ streams, position, rows int }{{128, 200, 1}, {1, 32000, 1}, {1, 0, 2048}, {1, 32000, 128}} {
			b.Run(fmt.Sprintf("size=%d/%+v", config.HeadSize, batch), func(b *testing.B) {
				device, rows := open(b, matrix.Best(), runtime.GOMAXPROCS(0)), batch.streams*batch.rows
				spans, pages := spansAt(batch.streams, batch.position, batch.rows)
				layer, dst := device.NewAttention(config, pages), device.noise(rows, config.Heads*config.HeadSize)
				clear(layer.(*attention).bytes) // Untouched memory would all be one page of zeros.
				qkv := device.noise(rows, config.QueryCols()+2*config.KVHeads*config.HeadSize)
				device.SetBatch(spans)
				for b.Loop() {
					device.Attend(dst, qkv, layer)
				}
				perSecond(b, "GB/s", pages*int(config.PageBytes()))
				perSecond(b, "GFLOP/s", 4*rows*(batch.position+batch.rows/2)*dst.Cols)
			})
		}
	}
}

func BenchmarkDeltaNet(b *testing.B) {
	config := backend.DeltaNetConfig{KeyHeads: 16, ValueHeads: 16, A: slices.Repeat([]float32{-0.1}, 16), TimeBias: noise(16), Norm: noise(deltaSize), Epsilon: 1e-6}
	config.Conv = noise(config.Channels() * backend.DeltaConvTaps)
	for _, streams := range []int{1, 256} {
		b.Run(fmt.Sprint("streams=", streams), func(b *testing.B) {
			const rows = 256
			device := open(b, matrix.Best(), runtime.GOMAXPROCS(0))
			spans, _ := spansAt(streams, 1, rows/streams)
			layer, dst, in := device.NewDeltaNet(config, streams), device.noise(rows, 16*deltaSize), device.noise(rows, config.Channels()+16*(deltaSize+2))
			device.SetBatch(spans)
			device.DeltaNet(dst, in, layer)
			for b.Loop() {
				device.DeltaNet(dst, in, layer)
			}
			perSecond(b, "GB/s", 2*streams*int(config.SlotBytes()))
			perSecond(b, "GFLOP/s", 7*rows*16*stateValues)
		})
	}
}

func BenchmarkSample(b *testing.B) {
	const vocabulary = 248320
	device, random := open(b, matrix.Best(), 1), rand.New(rand.NewPCG(1, 2))
	logits, values := device.NewMatrix(1, vocabulary), make([]float32, vocabulary)
	for _, deviation := range []float64{0.5, 4} {
		for i := range values {
			values[i] = float32(random.NormFloat64() * deviation)
		}
		device.Upload(logits, values)
		for _, draw := range []backend.Draw{{}, {Temperature: 1}, {Temperature: 0.6, TopK: 20, TopP: 0.95}, {Temperature: 1, TopP: 0.95}} {
			b.Run(fmt.Sprintf("deviation=%g/%v", deviation, draw), func(b *testing.B) {
				draw.Uniform = 0.5
				for b.Loop() {
					device.Sample(make([]int32, 1), logits, []backend.Draw{draw})
				}
			})
		}
	}
}
