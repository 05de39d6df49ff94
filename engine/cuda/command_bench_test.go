package cuda_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/parallel"
)

// BenchmarkRanksCommand times the ingot on PATH from its start to its exit, with
// nothing cached: neither the model's digest nor the driver's compiled kernels.
func BenchmarkRanksCommand(b *testing.B) {
	if _, err := cuda.Count(); err != nil {
		b.Skip(err)
	}
	for _, geometry := range []string{"9b", "35b-a3b"} {
		b.Run(geometry, func(b *testing.B) {
			model, prompts := writeMiningInputs(b, geometry)
			for b.Loop() {
				dir := b.TempDir()
				command := exec.CommandContext(b.Context(), "ingot", "ranks", model, "-o", filepath.Join(dir, "ranks.gguf"),
					"--raw", "--prompts", prompts, "--max-tokens", strconv.Itoa(mining.output), "--tokens", strconv.Itoa(mining.requests*mining.output))
				command.Env = append(os.Environ(), "CUDA_CACHE_DISABLE=1", "XDG_CACHE_HOME="+dir)
				out, err := command.CombinedOutput()
				match := regexp.MustCompile(`(\d+) a second`).FindSubmatch(out)
				if err != nil || match == nil {
					b.Fatalf("%v\n%s", err, out)
				}
				rate, err := strconv.ParseFloat(string(match[1]), 64)
				fixture.Must(b, err)
				b.ReportMetric(rate, "tokens/s")
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
		})
	}
}

// writeMiningInputs writes prompts of random digits, each of which is one token.
func writeMiningInputs(b *testing.B, geometry string) (model, prompts string) {
	dir := b.TempDir()
	model, prompts = filepath.Join(dir, "model.gguf"), filepath.Join(dir, "prompts.jsonl")
	file, err := os.Create(model)
	fixture.Must(b, err)
	planned, err := gguf.Plan(syntheticModel(b, geometry, "nvfp4"))
	fixture.Must(b, err)
	const run = 64 << 20
	fixture.Must(b, parallel.For(b.Context(), int((planned.Size+run-1)/run), func(i int) error {
		at := int64(i) * run
		_, err := io.CopyBuffer(io.NewOffsetWriter(file, at), io.NewSectionReader(planned, at, min(run, planned.Size-at)), make([]byte, 4<<20))
		return err
	}))
	fixture.Must(b, file.Close())
	var lines bytes.Buffer
	for _, request := range randomRequests(2*mining.requests, mining.prompt, 0, 10) {
		var digits []byte
		for _, digit := range request.Prompt {
			digits = append(digits, '0'+byte(digit))
		}
		fmt.Fprintf(&lines, "%q\n", digits)
	}
	fixture.Must(b, os.WriteFile(prompts, lines.Bytes(), 0o600))
	return model, prompts
}
