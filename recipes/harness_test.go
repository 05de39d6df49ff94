package recipes

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/manifest"
)

func init() { register("probe", 7, &probe{}) }

// A probe stands for the stages that run a model. It writes its text and its
// input's digest, and reports how often it was started.
type probe struct {
	Model  Ref    `json:"model"`
	Text   string `json:"text,omitempty"`
	Device string `json:"device,omitempty"`
}

// probeRuns counts the probes that ran to their end, and probeFailure fails them.
var (
	probeRuns    atomic.Int64
	probeFailure error
)

func (b *probe) plan(p *planner) (*work, error) {
	if _, err := p.model(b.Model); err != nil {
		return nil, err
	}
	name := p.fileName(".txt")
	w := &work{Writes: []string{name}, Device: b.Device}
	w.Run = func(ctx context.Context, r *runner) error {
		starts, _ := os.ReadFile(r.Path("checkpoint"))
		starts = append(starts, '+')
		input := r.Digest(b.Model)
		if err := errors.Join(ctx.Err(), os.WriteFile(r.Path("checkpoint"), starts, 0o666), probeFailure); err != nil {
			return err
		}
		probeRuns.Add(1)
		w.Notes, w.Results = []string{"probed"}, map[string]int{"starts": len(starts)}
		return os.WriteFile(r.Path(name), []byte(b.Text+" "+input), 0o666)
	}
	return w, nil
}

func failProbes(t *testing.T) (heal func()) {
	probeFailure = errors.New("the probe failed")
	heal = func() { probeFailure = nil }
	t.Cleanup(heal)
	return heal
}

// A workshop is a folder with tiny-base as "base", a cache and recipes.
type workshop struct {
	*testing.T
	dir string
}

func newWorkshop(t *testing.T) *workshop {
	t.Helper()
	base := fixture.Checkpoint(t, "tiny-base")
	w := &workshop{t, filepath.Dir(base)}
	fixture.Must(t, os.Rename(base, w.path("base")))
	settle()
	return w
}

// settle waits until files that were just written may have their digests remembered.
func settle() { time.Sleep(30 * time.Millisecond) }

func (w *workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workshop) write(name, content string) {
	fixture.Must(w, os.MkdirAll(filepath.Dir(w.path(name)), 0o777))
	fixture.Must(w, os.WriteFile(w.path(name), []byte(content), 0o666))
}

func (w *workshop) read(name string) string {
	data, err := os.ReadFile(w.path(name))
	fixture.Must(w, err)
	return string(data)
}

// recipe saves and loads a recipe of these stages, each a line of YAML.
func (w *workshop) recipe(stages ...string) *Recipe {
	w.Helper()
	w.write("recipe.yaml", "version: 1\nname: test\nstages:\n- "+strings.Join(stages, "\n- "))
	recipe, err := Load(w.path("recipe.yaml"), nil)
	fixture.Must(w, err)
	return recipe
}

func (w *workshop) options(out string) Options {
	return Options{Dir: w.path(out), Cache: w.path("cache"), Device: "cpu"}
}

func (w *workshop) try(out string, stages ...string) (*Result, error) {
	return Build(w.Context(), w.recipe(stages...), w.options(out))
}

func (w *workshop) build(out string, stages ...string) *Result {
	w.Helper()
	result, err := w.try(out, stages...)
	fixture.Must(w, err)
	return result
}

// digests hashes every file below a folder but the timings.
func (w *workshop) digests(out string) map[string]string {
	sums := map[string]string{}
	fixture.Must(w, fs.WalkDir(os.DirFS(w.path(out)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != manifest.TimingsName {
			sums[name] = digest.Bytes([]byte(w.read(filepath.Join(out, name))))
		}
		return err
	}))
	return sums
}

// flip changes the last byte of a file, and leaves its size and mtime as they were.
func (w *workshop) flip(name string) {
	info, err := os.Stat(w.path(name))
	fixture.Must(w, err)
	data := []byte(w.read(name))
	data[len(data)-2] ^= 1
	w.write(name, string(data))
	fixture.Must(w, os.Chtimes(w.path(name), info.ModTime(), info.ModTime()))
	settle()
}

// worked lists the stages that were not taken from the cache.
func worked(result *Result) string {
	var ids []string
	for _, timing := range slices.DeleteFunc(slices.Clone(result.Timings), func(t Timing) bool { return t.Cached }) {
		ids = append(ids, strings.Join(timing.Stages, "+"))
	}
	return strings.Join(ids, " ")
}
