package codec

import (
	"maps"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

const benchmarkRows = 256

func measureRate(b *testing.B, work func()) {
	for b.Loop() {
		work()
	}
	b.ReportMetric(float64(b.N)*benchmarkRows*sampleCols/1e6/b.Elapsed().Seconds(), "Mweights/s")
}

// BenchmarkTranscode encodes BF16 weights on one core, error sums included.
func BenchmarkTranscode(b *testing.B) {
	values := sample("bf16", benchmarkRows)
	src, _ := mustEncode(b, tensor.BF16, values, Options{})
	dst := make([]byte, 2*len(src))
	inEverySet(b, func(b *testing.B) {
		for _, typ := range append([]tensor.Type{tensor.F16}, blockTypes...) {
			for _, mode := range slices.Sorted(maps.Keys(modes)) {
				b.Run(typ.String()+"/"+mode, func(b *testing.B) {
					measureRate(b, func() {
						_, err := Transcode(typ, tensor.BF16, src, sampleCols, dst, modes[mode])
						fixture.Must(b, err)
					})
					decoded := mustDecode(b, typ, dst[:typ.Bytes(int64(len(values)))])
					b.ReportMetric(100*weightedError(values, decoded, modes[mode].Importance), "error-%")
				})
			}
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	values := sample("bf16", benchmarkRows)
	for _, typ := range append([]tensor.Type{tensor.BF16}, blockTypes...) {
		stored, _ := mustEncode(b, typ, values, Options{})
		b.Run(typ.String(), func(b *testing.B) {
			measureRate(b, func() { fixture.Must(b, Decode(typ, stored, values)) })
		})
		if f := formats[typ]; f != nil {
			b.Run(typ.String()+"/unpack", func(b *testing.B) {
				var block Block
				measureRate(b, func() {
					for at := 0; at < len(stored); at += f.blockBytes {
						f.Unpack(stored[at:], &block)
					}
				})
			})
		}
	}
}
