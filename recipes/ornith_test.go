//go:build !windows

// Windows would allocate the gigabytes that these sparse files leave as holes.

package recipes_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/recipes"
)

func sparseFolder(t *testing.T, folder *synth.Folder) string {
	t.Helper()
	dir := t.TempDir()
	fixture.Must(t, folder.WriteSparse(t.Context(), dir))
	return dir
}

func asReleased(s *synth.Spec) { s.Vision, s.Shards = true, 4 }

// checkPublishedLayout plans a recipe without tensor scales, and returns its stages.
func checkPublishedLayout(t *testing.T, name string, set map[string]string, tensors int, bytes int64) []recipes.StageDescription {
	t.Helper()
	set["no_tensor_scales"] = "true"
	recipe, err := recipes.Load(name, set)
	fixture.Must(t, err)
	plan, err := recipes.NewPlan(t.Context(), recipe, recipes.Options{})
	fixture.Must(t, err)
	defer func() { fixture.Must(t, plan.Close()) }()
	serving, err := plan.Model("serving")
	fixture.Must(t, err)
	if got := graft.OfModel(serving).Total(); got.Tensors != tensors || got.Bytes != bytes {
		t.Errorf("planned %d tensors of %d bytes, want %d of %d", got.Tensors, got.Bytes, tensors, bytes)
	}
	return plan.Describe().Stages
}

func TestOrnith9BPlansThePublishedLayout(t *testing.T) {
	stages := checkPublishedLayout(t, "ornith-1.5-9b", map[string]string{
		"trunk": sparseFolder(t, synth.Must(t, "9b", asReleased, func(s *synth.Spec) { s.Head = false })),
		"donor": sparseFolder(t, synth.Must(t, "9b", asReleased)),
	}, 442, 5_431_365_632)
	grafted := stages[slices.IndexFunc(stages, func(s recipes.StageDescription) bool { return s.Kind == "graft" })]
	if notes := strings.Join(grafted.Notes, "\n"); !strings.Contains(notes, "trunk 760 tensors, donor 775") {
		t.Errorf("the census reads %q", notes)
	}
}

func TestOrnith35BPlansThePublishedLayout(t *testing.T) {
	release := synth.Must(t, "35b-a3b", asReleased)
	model, err := convert.Load(release, "")
	fixture.Must(t, err)
	planned, err := gguf.Plan(model)
	fixture.Must(t, err)
	release.PutFile("BF16.gguf", planned)
	dir := sparseFolder(t, release)
	for _, trunk := range []string{dir, filepath.Join(dir, "BF16.gguf")} {
		checkPublishedLayout(t, "ornith-1.5-35b-a3b", map[string]string{"trunk": trunk}, 753, 20_177_048_064)
	}
}
