//go:build peers && linux

package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
)

// BenchmarkConvert times the commands that copy or read BF16 weights, on the 0.8B geometry.
func BenchmarkConvert(b *testing.B) {
	dir := b.TempDir()
	source, output := filepath.Join(dir, "checkpoint"), filepath.Join(dir, "out.gguf")
	fixture.Must(b, synth.Must(b, "0.8b").Write(b.Context(), source))
	syscall.Sync()
	var ours float64
	b.Run("convert", func(b *testing.B) { ours = timeCommand(b, "ingot", "convert", source, "-o", output, "--no-cache") })
	b.Run("inspect", func(b *testing.B) { timeCommand(b, "ingot", "inspect", output) })
	b.Run("diff-equal", func(b *testing.B) { timeCommand(b, "ingot", "diff", source, output) })
	fixture.Must(b, os.RemoveAll(output))
	b.Run("graft", func(b *testing.B) {
		timeCommand(b, "ingot", "graft", source, "--donor", source, "-o", output, "--no-cache")
	})
	fixture.Must(b, os.RemoveAll(output))
	b.Run("diff-nvfp4", func(b *testing.B) {
		peers.Run(b, "ingot", "quantize", source, "-o", output, "--type", "nvfp4", "--no-cache")
		timeCommand(b, "ingot", "diff", source, output)
	})
	fixture.Must(b, os.RemoveAll(output))
	b.Run("llama.cpp", func(b *testing.B) {
		theirs := timeCommand(b, peers.Python(b), fixture.Path(b, "convert", "testdata", "upstream.py"), peers.LlamaSource(b),
			"qwen35", source, "--outfile", output, "--outtype", "bf16")
		b.ReportMetric((theirs+timeOpenSSL(b, output, filepath.Join(source, "model-00001-of-00001.safetensors")))/ours, "x-ingot")
	})
}
