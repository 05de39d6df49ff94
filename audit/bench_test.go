//go:build peers

package audit

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
)

func compile(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "ingot")
	peers.Run(b, "go", "build", "-o", program, "../cmd/ingot")
	return program
}

func timeCommand(b *testing.B, name string, size int64, program string, args ...string) {
	b.Run(name, func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			peers.Run(b, program, args...)
		}
	})
}

// BenchmarkVerify checks a BF16 GGUF of the 0.8B geometry, from the page cache.
func BenchmarkVerify(b *testing.B) {
	ingot, dir := compile(b), b.TempDir()
	path := filepath.Join(dir, "model.gguf")
	fixture.Must(b, synth.Must(b, "0.8b").Write(b.Context(), filepath.Join(dir, "source")))
	peers.Run(b, ingot, "convert", filepath.Join(dir, "source"), "-o", path, "--no-cache")
	file, err := fixture.Folder(b, dir).Open("model.gguf")
	fixture.Must(b, err)
	timeCommand(b, "ingot", file.Size(), ingot, "verify", path)
	timeCommand(b, "ingot-one-core", file.Size(), ingot, "verify", path, "--threads", "1")
	timeCommand(b, "openssl", file.Size(), "openssl", "dgst", "-sha256", path)
}

// BenchmarkSmolLM2 checks files made from a real model. The samples read the Hub and leave its weights there.
func BenchmarkSmolLM2(b *testing.B) {
	const repo = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
	ingot, path := compile(b), filepath.Join(b.TempDir(), "model.gguf")
	peers.Run(b, ingot, "quantize", repo, "-o", path, "--type", "nvfp4", "--no-cache")
	timeCommand(b, "reproduce", 0, ingot, "reproduce", path)
	timeCommand(b, "audit", 0, ingot, "audit", path, "--source", repo)
	b.Setenv("HF_HUB_CACHE", b.TempDir())
	timeCommand(b, "verify-sample", 0, ingot, "verify", path, "--sample")
	timeCommand(b, "audit-sample", 0, ingot, "audit", path, "--source", repo, "--sample")
}

// BenchmarkReproduceOnArm64 builds the demo here, and again with an arm64 binary under emulation.
func BenchmarkReproduceOnArm64(b *testing.B) {
	if _, err := exec.LookPath("qemu-aarch64"); err != nil {
		b.Skip(err)
	}
	out := filepath.Join(b.TempDir(), "out")
	peers.Run(b, compile(b), "build", "demo", "--no-cache", "-o", out)
	b.Setenv("GOARCH", "arm64")
	// Without the driver binding the program is static, and qemu needs no arm64 C library.
	b.Setenv("GOFLAGS", "-tags=nocuda")
	ingot := compile(b)
	for b.Loop() {
		stdout, _ := peers.Run(b, "qemu-aarch64", ingot, "reproduce", out)
		want(b, string(stdout), "checked  stage draft: made", "claimed  stage ranks: taken by digest")
	}
}
