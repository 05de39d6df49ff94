//go:build peers && linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/tensor"
)

// writeFirstLayers stores SmolLM2-1.7B's embeddings and first three layers in BF16.
func writeFirstLayers(b *testing.B, path string) {
	model, err := convert.Load(fixture.Folder(b, peers.Model(b, "SmolLM2-1.7B-Instruct")), "")
	fixture.Must(b, err)
	later := regexp.MustCompile(`^blk\.([3-9]|\d\d)\.`)
	model.Tensors = slices.DeleteFunc(model.Tensors, func(t tensor.Tensor) bool { return later.MatchString(t.Name) })
	model.Metadata.Set(model.Key("block_count"), uint32(3))
	file, err := os.Create(path)
	fixture.Must(b, err)
	fixture.Must(b, errors.Join(gguf.Write(file, model), file.Close()))
	syscall.Sync()
}

// BenchmarkEachType gives every matrix one type, with llama-quantize and with
// ingot, whose time includes hashing both files. Run it with -benchtime 1x.
func BenchmarkEachType(b *testing.B) {
	src, out := filepath.Join(b.TempDir(), "bf16.gguf"), filepath.Join(b.TempDir(), "out.gguf")
	writeFirstLayers(b, src)
	for _, typ := range []string{
		"q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "nvfp4", "mxfp4", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0",
	} {
		b.Run(typ, func(b *testing.B) {
			// Short runs are noisy, so they repeat and the fastest counts.
			run := func(program string, args ...string) float64 {
				var times []float64
				for start := time.Now(); time.Since(start) < 1500*time.Millisecond; {
					times = append(times, timeCommand(b, program, args...))
					fixture.Must(b, os.Remove(out))
				}
				b.ReportMetric(slices.Min(times), "s")
				return slices.Min(times)
			}
			rules := []string{"--tensor-type", `blk\..*=` + typ, "--token-embedding-type", typ}
			ours := slices.Concat([]string{"quantize", src, "-o", out, "--no-cache", "--type", "q8_0"}, rules)
			theirs := run(peers.CurrentLlama(b, "llama-quantize"), append(rules, src, out, "Q8_0", strconv.Itoa(runtime.NumCPU()))...)
			b.ReportMetric(theirs, "llama.cpp-s")
			b.Setenv("GODEBUG", "cpu.avx512f=off")
			b.ReportMetric(theirs/run("ingot", ours...), "x-avx2")
			b.Setenv("GODEBUG", "")
			b.ReportMetric(theirs/run("ingot", ours...), "x")
		})
	}
}
