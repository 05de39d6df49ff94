//go:build peers && linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
)

// These benchmarks time whole commands on synthetic checkpoints under TMPDIR. Run
// them with -benchtime 1x, and leave the peer out with -skip //llama.cpp.

type speedTarget struct {
	name         string
	ours, theirs []string
}

var (
	nvfp4Target = speedTarget{
		"nvfp4",
		[]string{"--type", "nvfp4", "--token-embedding-type", "q5_k", "--output-tensor-type", "q5_k"},
		[]string{"--tensor-type", `blk\..*=nvfp4`, "--token-embedding-type", "q5_k", "--output-tensor-type", "q5_k", "Q8_0"},
	}
	q4kmTarget = speedTarget{"q4_k_m", []string{"--type", "q4_k_m"}, []string{"Q4_K_M"}}
)

// A wholeJob turns one checkpoint into each target, with digests of both ends.
type wholeJob struct {
	geometry, preTokenizer string
	shards                 int
	targets                []speedTarget

	dir string
	// ours holds ingot's seconds by instruction set and target.
	ours map[[2]string]float64
}

func BenchmarkWholeJob(b *testing.B) {
	for _, job := range []*wholeJob{
		{geometry: "qwen35", preTokenizer: "qwen35", shards: 2, targets: []speedTarget{nvfp4Target}},
		{geometry: "0.8b", preTokenizer: "qwen35", shards: 1, targets: []speedTarget{nvfp4Target}},
		{geometry: "smollm2-1.7b", preTokenizer: "smollm", shards: 1, targets: []speedTarget{q4kmTarget}},
		{geometry: "9b", preTokenizer: "qwen35", shards: 4, targets: []speedTarget{nvfp4Target, q4kmTarget}},
	} {
		b.Run(job.geometry, job.run)
	}
}

// BenchmarkPeakMemory needs room for its output only: the checkpoint is sparse.
func BenchmarkPeakMemory(b *testing.B) {
	job := &wholeJob{dir: b.TempDir()}
	checkpoint := synth.Must(b, "9b", func(s *synth.Spec) { s.Shards = 4 })
	fixture.Must(b, checkpoint.WriteSparse(b.Context(), job.path("checkpoint")))
	job.quantize(b, "checkpoint", nvfp4Target)
}

func (j *wholeJob) path(name string) string { return filepath.Join(j.dir, name) }

func (j *wholeJob) run(b *testing.B) {
	j.dir, j.ours = b.TempDir(), map[[2]string]float64{}
	checkpoint := synth.Must(b, j.geometry, func(s *synth.Spec) { s.Shards = j.shards })
	fixture.Must(b, checkpoint.Write(b.Context(), j.path("checkpoint")))
	syscall.Sync()
	for _, target := range j.targets {
		for _, set := range []string{"native", "avx2"} {
			b.Run("ingot-"+set+"-"+target.name, func(b *testing.B) {
				if set == "avx2" {
					b.Setenv("GODEBUG", "cpu.avx512f=off")
				}
				j.ours[[2]string{set, target.name}] = j.quantize(b, "checkpoint", target)
			})
		}
	}
	var conversion float64
	b.Run("llama.cpp-convert", func(b *testing.B) {
		conversion = timeCommand(b, peers.Python(b), fixture.Path(b, "convert", "testdata", "upstream.py"), peers.LlamaSource(b),
			j.preTokenizer, j.path("checkpoint"), "--outfile", j.path("bf16.gguf"), "--outtype", "bf16")
		shards, err := filepath.Glob(j.path("checkpoint/*.safetensors"))
		fixture.Must(b, err)
		conversion += timeOpenSSL(b, shards...)
	})
	if conversion == 0 {
		return
	}
	j.fromOneGGUF(b)
	for _, target := range j.targets {
		b.Run("llama.cpp-"+target.name, func(b *testing.B) { j.peerQuantize(b, target, conversion) })
	}
}

func (j *wholeJob) quantize(b *testing.B, from string, target speedTarget) float64 {
	defer func() { fixture.Must(b, os.Remove(j.path("out.gguf"))) }()
	return timeCommand(b, "ingot", append([]string{"quantize", j.path(from), "-o", j.path("out.gguf"), "--no-cache"}, target.ours...)...)
}

func (j *wholeJob) peerQuantize(b *testing.B, target speedTarget, conversion float64) {
	last := len(target.theirs) - 1
	args := slices.Concat(target.theirs[:last], []string{j.path("bf16.gguf"), j.path("out.gguf"), target.theirs[last], strconv.Itoa(runtime.NumCPU())})
	whole := conversion + timeCommand(b, peers.CurrentLlama(b, "llama-quantize"), args...) + timeOpenSSL(b, j.path("out.gguf"))
	fixture.Must(b, os.Remove(j.path("out.gguf")))
	b.ReportMetric(whole, "whole-job-s")
	for key, seconds := range j.ours {
		if key[1] == target.name {
			b.ReportMetric(whole/seconds, "x-ingot-"+key[0])
		}
	}
}

// fromOneGGUF compares quantizing the converter's file with only hashing it.
func (j *wholeJob) fromOneGGUF(b *testing.B) {
	var hashing float64
	b.Run("hash-gguf", func(b *testing.B) {
		file, err := os.Open(j.path("bf16.gguf"))
		fixture.Must(b, err)
		started := time.Now()
		_, err = digest.Reader(file)
		hashing = time.Since(started).Seconds()
		fixture.Must(b, errors.Join(err, file.Close()))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(hashing, "s")
	})
	for _, target := range j.targets {
		b.Run("ingot-from-gguf-"+target.name, func(b *testing.B) {
			b.ReportMetric(j.quantize(b, "bf16.gguf", target)/hashing, "x-hashing")
		})
	}
}

// timeCommand runs a program once and reports its seconds and peak resident memory.
func timeCommand(b *testing.B, program string, args ...string) float64 {
	cmd := exec.CommandContext(b.Context(), program, args...)
	started := time.Now()
	if log, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, log[max(len(log)-4000, 0):])
	}
	seconds := time.Since(started).Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(seconds, "s")
	b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "cpu-s")
	b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MiB")
	return seconds
}

// timeOpenSSL hashes files side by side.
func timeOpenSSL(b *testing.B, paths ...string) float64 {
	started := time.Now()
	fixture.Must(b, parallel.For(b.Context(), len(paths), func(i int) error {
		return exec.CommandContext(b.Context(), "openssl", "sha256", paths[i]).Run()
	}))
	seconds := time.Since(started).Seconds()
	b.ReportMetric(seconds, "hash-s")
	return seconds
}
