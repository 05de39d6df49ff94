package cpu

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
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
