package recipes

import (
	"os"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

func TestGraftFromTheHub(t *testing.T) {
	w, hub := newWorkshop(t), hubtest.New(t).Use(t)
	t.Setenv("HF_TOKEN", hubtest.Token)
	tuned, base := hubtest.ReadDir(t, fixture.Checkpoint(t, "tiny-tuned")), hubtest.ReadDir(t, w.path("base"))
	tuned["README.md"] = []byte("---\nlicense: mit\n---\n")
	base["LICENSE"] = []byte("terms")
	hub.Add("me/tuned", tuned)
	donor := hub.Add("them/base", base)
	donor.Gated = true
	const stage = "{id: grafted, graft: {onto: 'hf:me/tuned', donor: 'hf:them/base'}, file: grafted.gguf}"

	plan, err := NewPlan(t.Context(), w.recipe(stage), Options{})
	fixture.Must(t, err)
	described := plan.Describe()
	fixture.Must(t, plan.Close())
	announced := described.Sources[0].Download + described.Sources[1].Download
	if planning := hub.Downloaded(); planning > 1<<20 || described.Sources[1].Download != int64(len(base[secondShard])) {
		t.Errorf("planning downloaded %d bytes and announced %+v", planning, described.Sources)
	}

	plan, err = NewPlan(t.Context(), w.recipe(stage), Options{})
	fixture.Must(t, err)
	needs := (&build{Plan: plan}).downloadNeeds(pinnedFiles(plan.sources))
	if fixture.Must(t, plan.Close()); needs[0].bytes+needs[1].bytes != announced || !strings.HasPrefix(needs[1].dir, os.Getenv("HF_HOME")) {
		t.Errorf("the downloads need %+v", needs)
	}
	hub.Downloaded()

	w.build("out", stage)
	if got := int64(hub.Downloaded()); got < announced || got > announced+1<<20 {
		t.Errorf("downloaded %d bytes where %d were announced", got, announced)
	}
	text := w.read("out/" + manifest.FileName)
	if !strings.Contains(text, `"donor": "hf:them/base@`+donor.Commits[0]) || strings.Contains(text, hubtest.Token) || strings.Contains(text, hub.URL) {
		t.Error("the manifest does not pin the donor, or holds the token or the server's address")
	}
	metadata := w.open("grafted.gguf").Metadata
	for key, want := range map[string]any{
		"general.license": "mit", "general.base_model.count": uint32(2), "general.base_model.0.name": "tuned",
		"general.base_model.1.repo_url": "https://huggingface.co/them/base", "general.base_model.1.version": donor.Commits[0],
	} {
		if got, _ := tensor.Lookup[any](metadata, key); got != want {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
	if w.read("out/licenses/them--base/LICENSE") != "terms" {
		t.Error("the donor's licence was not copied")
	}

	// The Hub's digests are enough to find the result again.
	fixture.Must(t, os.RemoveAll(os.Getenv("HF_HOME")))
	if ran, got := worked(w.build("out", stage)), hub.Downloaded(); ran != "" || got > 1<<20 {
		t.Errorf("an unchanged rebuild ran %q and downloaded %d bytes", ran, got)
	}
}
