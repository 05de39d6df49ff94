//go:build unix

package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/manifest"
)

var (
	kills     = flag.Int("kills", 6, "how often TestKillsLoseNothing kills a build")
	smallDisk = flag.String("small-disk", "", "a file system of about 32 MB for TestFullDiskLosesNothing to fill, in place of a limit on file sizes")
	qemu      = flag.Bool("qemu", false, "let TestSameBytesEverywhere build for arm64 and run under qemu-aarch64")
)

// quickStages are the demo's, with little to generate.
var quickStages = []string{
	"{id: grafted, graft: {onto: 'builtin:tiny-tuned', donor: 'builtin:tiny-base'}}",
	"{id: serving, quantize: {from: grafted, type: '${type}', embeddings: q5_k, output: q5_k}, file: trunk.gguf}",
	"{id: ranks, ranks: {model: serving, top: 512, tokens: 128, max_tokens: 16}, file: ranks.gguf}",
	"{id: draft, draft: {from: serving, ranks: ranks}, file: draft.gguf}",
	"{id: exact, gate: {model: serving, k: 1, count: 2, max_tokens: 16}}",
}

// A site is a folder with recipes, a cache and the output folder "out".
type site struct {
	*testing.T
	dir string
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

// build returns the command that runs stages, after any words of wrapper.
func (s site) build(stages []string, typ string, wrapper ...string) *exec.Cmd {
	recipe := filepath.Join(s.TempDir(), "recipe.yaml")
	text := fmt.Sprintf("{version: 1, name: quick, params: {type: %s}, stages: [%s]}", typ, strings.Join(stages, ", "))
	fixture.Must(s, os.WriteFile(recipe, []byte(text), 0o666))
	words := append(wrapper, "build", recipe, "-o", s.path("out"), "--cache", s.path("cache"), "--device", "cpu")
	return exec.CommandContext(s.Context(), words[0], words[1:]...)
}

func (s site) mustRun(cmd *exec.Cmd) map[string]string {
	s.Helper()
	if log, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%v\n%s", err, log)
	}
	return s.outputs()
}

// outputs returns the digests of the files in "out", and lists its folders too.
func (s site) outputs() map[string]string {
	entries, _ := os.ReadDir(s.path("out"))
	sums := map[string]string{}
	for _, entry := range entries {
		data, _ := os.ReadFile(s.path("out/" + entry.Name()))
		sums[entry.Name()] = digest.Bytes(data)
	}
	delete(sums, manifest.TimingsName)
	return sums
}

func (s site) remove(name string) { fixture.Must(s, os.RemoveAll(s.path(name))) }

// checkWhole fails unless every file is that of the earlier build or of the new one.
func (s site) checkWhole(earlier, next map[string]string) {
	s.Helper()
	got := s.outputs()
	delete(got, ".ingot-partial")
	for name := range earlier {
		if got[name] == "" {
			s.Fatalf("%s is lost", name)
		}
	}
	for name, sum := range got {
		if sum != earlier[name] && sum != next[name] {
			s.Fatalf("%s is of neither build", name)
		}
	}
}

func TestKillsLoseNothing(t *testing.T) {
	s, random := site{t, t.TempDir()}, rand.New(rand.NewPCG(1, 2))
	started := time.Now()
	want := s.mustRun(s.build(quickStages, "nvfp4", "ingot"))
	whole := time.Since(started)
	earlier := s.mustRun(s.build(quickStages, "q8_0", "ingot"))
	fixture.Must(t, os.Rename(s.path("out"), s.path("earlier")))
	for round, killed := 0, 0; killed < *kills; round++ {
		s.remove("out")
		fixture.Must(t, os.CopyFS(s.path("out"), os.DirFS(s.path("earlier"))))
		// With the model's results in the cache, the kills fall on writing and renaming.
		patience := whole / 4
		if round%2 == 1 {
			s.remove("cache")
			patience = whole
		}
		for finished := false; !finished; patience += patience / 8 {
			cmd := s.build(quickStages, "nvfp4", "ingot")
			fixture.Must(t, cmd.Start())
			signal := []os.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGINT}[random.IntN(3)]
			timer := time.AfterFunc(time.Duration(random.Int64N(int64(patience))), func() { _ = cmd.Process.Signal(signal) })
			finished = cmd.Wait() == nil
			if timer.Stop() && !finished {
				t.Fatalf("a build that was not killed failed: %v", cmd.ProcessState)
			}
			if !finished && signal == syscall.SIGKILL {
				killed++
			}
			s.checkWhole(earlier, want)
		}
		if diff := cmp.Diff(want, s.outputs()); diff != "" {
			t.Fatalf("after %d kills: %s", killed, diff)
		}
	}
}

// fill takes all the room of the small disk but spare bytes, and returns the
// words that run ingot without room.
func (s site) fill(spare int64) []string {
	if *smallDisk == "" {
		return []string{"sh", "-c", `ulimit -f 1 && exec ingot "$@"`, "sh"}
	}
	ballast, err := os.Create(s.path("ballast"))
	fixture.Must(s, err)
	var size int64
	for block := make([]byte, 4096); err == nil; size += int64(len(block)) {
		_, err = ballast.Write(block)
	}
	fixture.Must(s, errors.Join(ballast.Truncate(size-spare), ballast.Close()))
	return []string{"ingot"}
}

func TestFullDiskLosesNothing(t *testing.T) {
	s := site{t, t.TempDir()}
	want := s.mustRun(s.build(quickStages, "nvfp4", "ingot"))
	if s.dir = t.TempDir(); *smallDisk != "" {
		s.dir = filepath.Join(*smallDisk, t.Name())
		defer s.remove("")
	}
	earlier := s.mustRun(s.build(quickStages[:2], "q8_0", "ingot"))
	// Each round finds one more stage in the cache, so the next one meets the full disk.
	for done := 2; done <= len(quickStages); done++ {
		log, err := s.build(quickStages, "nvfp4", s.fill(16<<10)...).CombinedOutput()
		if text := string(log); err == nil || !strings.Contains(text, "file too large") && !strings.Contains(text, "no space left") && !strings.Contains(text, "make room") {
			t.Fatalf("before stage %d: got %v\n%s", done, err, log)
		}
		s.checkWhole(earlier, nil)
		s.remove("ballast")
		earlier = s.mustRun(s.build(quickStages[:done], "nvfp4", "ingot"))
	}
	if diff := cmp.Diff(want, earlier); diff != "" {
		t.Error(diff)
	}
}

func TestSameBytesEverywhere(t *testing.T) {
	s := site{t, t.TempDir()}
	var ranks strings.Builder
	for id := range 512 {
		fmt.Fprintln(&ranks, id*37%2048)
	}
	fixture.Must(t, os.WriteFile(s.path("ranks.txt"), []byte(ranks.String()), 0o666))
	stages := []string{quickStages[0], quickStages[1], strings.Replace(quickStages[3], "ranks: ranks", "ranks: '"+s.path("ranks.txt")+"'", 1)}
	machines := map[string][]string{
		"16 threads": {"env", "GOMAXPROCS=16", "ingot"},
		"AVX2":       {"env", "GODEBUG=cpu.avx512f=off", "ingot"},
		"portable":   {"env", "GODEBUG=cpu.avx512f=off,cpu.avx2=off", "ingot"},
	}
	if *qemu {
		compile := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-tags=nocuda", "-o", s.path("ingot-arm64"), ".")
		compile.Env = append(os.Environ(), "GOARCH=arm64")
		s.mustRun(compile)
		machines["arm64"] = []string{"qemu-aarch64", s.path("ingot-arm64")}
	}
	want := s.mustRun(s.build(stages, "nvfp4", "env", "GOMAXPROCS=1", "ingot"))
	for name, words := range machines {
		s.remove("out")
		s.remove("cache")
		if diff := cmp.Diff(want, s.mustRun(s.build(stages, "nvfp4", words...))); diff != "" || len(want) != 4 {
			t.Errorf("%s, %d files: %s", name, len(want), diff)
		}
	}
}
