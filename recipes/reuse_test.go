package recipes

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/fixture"
)

func TestOnlyWhatChangedRunsAgain(t *testing.T) {
	w := newWorkshop(t)
	stages := func(text string) []string {
		return []string{trunkStage, smallStage, "{id: probe, probe: {model: small, text: " + text + "}}", "{id: last, convert: {from: small}, file: last.gguf, chat_template: probe}"}
	}
	removeEntries := func() { fixture.Must(t, os.RemoveAll(w.path("cache/stages"))) }
	for _, c := range []struct {
		name, out, text string
		change          func()
		want            string
	}{
		{"first", "out", "a", func() {}, "small probe last"},
		{"unchanged", "out", "a", func() {}, ""},
		{"parameter", "out", "b", func() {}, "probe last"},
		{"parameter back", "out", "a", func() {}, "last"},
		{"damaged output", "out", "a", func() { w.flip("out/small.gguf") }, "small"},
		{"deleted outputs", "out", "a", func() { fixture.Must(t, os.RemoveAll(w.path("out"))) }, "small last"},
		{"another folder", "copy", "a", func() {}, ""},
		{"source with its old size and mtime", "out", "a", func() { w.flip("base/" + secondShard) }, "small probe last"},
		{"emptied cache", "out", "a", removeEntries, "small probe last"},
	} {
		c.change()
		if got := worked(w.build(c.out, stages(c.text)...)); got != c.want {
			t.Errorf("%s: ran %q, want %q", c.name, got, c.want)
		}
		_, err := Build(t.Context(), w.recipe(stages(c.text)...), Options{Dir: w.path("fresh"), Device: "cpu"})
		fixture.Must(t, err)
		if diff := cmp.Diff(w.digests("fresh"), w.digests(c.out)); diff != "" {
			t.Errorf("%s: differs from a build without the cache: %s", c.name, diff)
		}
	}
}

func TestCachedReceiptsTakeTheNewNames(t *testing.T) {
	w := newWorkshop(t)
	w.build("out", trunkStage, smallStage)
	fixture.Must(t, os.Rename(w.path("base"), w.path("moved")))
	result := w.build("out", "{id: other, convert: {from: moved}}", "{id: renamed, quantize: {from: other, type: nvfp4}, file: small.gguf}")
	if output := result.Manifest.Outputs[0]; worked(result) != "" || output.Stage != "renamed" || output.Tensors[0].From[0].Source != "./moved" {
		t.Errorf("ran %q, and the receipt is of stage %s from %+v", worked(result), output.Stage, output.Tensors[0].From)
	}
}

func TestFailedBuildShipsNothingAndGoesOn(t *testing.T) {
	w := newWorkshop(t)
	w.build("out", "{id: small, quantize: {from: base, type: q8_0}, file: small.gguf}")
	before := w.digests("out")
	heal := failProbes(t)
	_, err := w.try("out", trunkStage, smallStage, probeStage)
	fixture.WantError(t, err, "stage probe: the probe failed")
	after := w.digests("out")
	maps.DeleteFunc(after, func(name, _ string) bool { return strings.HasPrefix(name, stagingName) })
	if diff := cmp.Diff(before, after); diff != "" {
		t.Error(diff)
	}
	heal()
	result := w.build("out", trunkStage, smallStage, probeStage)
	if results := string(result.Manifest.Stages[2].Results); worked(result) != "probe" || results != `{"starts":2}` {
		t.Errorf("ran %q with %s; want the probe alone, from its checkpoint", worked(result), results)
	}
	if _, err := os.Stat(w.path(filepath.Join("out", stagingName))); err == nil {
		t.Error("the staging folder is left")
	}
}

// On a device other than the CPU, a stage starts before its source is hashed.
func TestStageBesideHashingStillResumesAndIsCached(t *testing.T) {
	w := newWorkshop(t)
	const stage = "{id: probe, probe: {model: base, device: gpu}}"
	touch := func() {
		fixture.Must(t, os.Chtimes(w.path("base/"+firstShard), time.Now(), time.Now()))
		settle()
	}
	heal := failProbes(t)
	_, err := w.try("out", stage)
	fixture.WantError(t, err, "the probe failed")
	heal()
	touch()
	first := w.build("out", stage)
	touch()
	second := w.build("out", stage)
	if results := string(first.Manifest.Stages[0].Results); results != `{"starts":2}` || worked(second) != "" || second.Manifest.Seal != first.Manifest.Seal {
		t.Errorf("the resumed run gave %s, and the next ran %q", results, worked(second))
	}
	if items, err := ListCache(w.path("cache")); err != nil || len(items) != 1 || items[0].Kind != "probe" {
		t.Errorf("the cache holds %+v (%v)", items, err)
	}
}

func TestBuildsShareACache(t *testing.T) {
	w := newWorkshop(t)
	before := probeRuns.Load()
	var builds errgroup.Group
	for _, out := range []string{"a", "b", "c"} {
		recipe := w.recipe(trunkStage, smallStage, probeStage)
		builds.Go(func() error {
			_, err := Build(t.Context(), recipe, w.options(out))
			return err
		})
	}
	fixture.Must(t, builds.Wait())
	if runs := probeRuns.Load() - before; runs != 1 || !cmp.Equal(w.digests("a"), w.digests("b")) || !cmp.Equal(w.digests("a"), w.digests("c")) {
		t.Errorf("the probe ran %d times, or the folders differ", runs)
	}
}

func TestPrune(t *testing.T) {
	w := newWorkshop(t)
	w.build("out", trunkStage, smallStage, probeStage)
	before := w.digests("out")
	items, err := ListCache(w.path("cache"))
	fixture.Must(t, err)
	for _, c := range []struct {
		age  time.Duration
		keep Size
		want []CacheItem
	}{{time.Hour, 0, []CacheItem{}}, {time.Hour, Size(items[0].Bytes), items[1:]}, {0, 0, items[:1]}} {
		removed, err := PruneCache(w.path("cache"), c.age, c.keep)
		if diff := cmp.Diff(c.want, removed); err != nil || diff != "" {
			t.Errorf("age %v and size %v: %v %s", c.age, c.keep, err, diff)
		}
	}
	if len(items) != 2 || !cmp.Equal(before, w.digests("out")) {
		t.Errorf("listed %+v, or pruning touched the outputs", items)
	}
}
