package recipes_test

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/export"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

// mintModel runs one stage that writes out.gguf, and returns the folder that it is in.
func mintModel(t *testing.T, params recipes.Params) (dir string, err error) {
	t.Helper()
	dir = t.TempDir()
	_, err = recipes.Build(t.Context(), recipes.New("test", &recipes.Stage{ID: "only", Params: params, File: "out.gguf"}), recipes.Options{Dir: dir})
	return dir, err
}

func onDisk(t *testing.T, folder *synth.Folder) recipes.Ref {
	t.Helper()
	dir := t.TempDir()
	fixture.Must(t, folder.Write(t.Context(), dir))
	return recipes.From(dir)
}

func TestCopiedWeightsMustBeFinite(t *testing.T) {
	nan := []uint16{0, 0, uint16(math.Float32bits(float32(math.NaN())) >> 16)}
	damaged := onDisk(t, synth.Must(t, "qwen35").Edit(t, synth.With(synth.Tensor("mtp.fc.weight", tensor.BF16, nan, 256, 512))))
	for _, params := range []recipes.Params{&recipes.Convert{From: damaged}, &recipes.Graft{Onto: damaged, Donor: damaged}} {
		dir, err := mintModel(t, params)
		fixture.WantError(t, err, "mtp.fc.weight", "row 0, column 2")
		if _, err := os.Stat(filepath.Join(dir, "out.gguf")); err == nil {
			t.Errorf("%T left a file", params)
		}
	}
}

func TestAnExportListsWhatItLeavesOut(t *testing.T) {
	const name = "model.layers.0.self_attn.k_proj.k_scale"
	from := onDisk(t, synth.Must(t, "llama").Edit(t, synth.With(synth.Tensor(name, tensor.F32, []float32{1}))))
	stage := &recipes.Stage{ID: "only", Params: &recipes.Export{From: from, Options: export.Options{Type: "bf16"}}, File: "."}
	result, err := recipes.Build(t.Context(), recipes.New("test", stage), recipes.Options{})
	if fixture.Must(t, err); string(result.Manifest.Stages[0].Results) != `{"dropped":["`+name+`"]}` {
		t.Errorf("the results are %s", result.Manifest.Stages[0].Results)
	}
}

func TestAnUnknownSplitRuleNeedsARecordedName(t *testing.T) {
	folder := synth.Must(t, "llama")
	rules, err := tensor.ReadFile(folder, "tokenizer.json")
	fixture.Must(t, err)
	folder.Put("tokenizer.json", bytes.Replace(rules, []byte("'ll|"), []byte("'lll|"), 1))
	from := onDisk(t, folder)
	if _, err := mintModel(t, &recipes.Convert{From: from}); err == nil || !strings.Contains(err.Error(), "--pre-tokenizer") {
		t.Errorf("without a name: %v", err)
	}
	dir, err := mintModel(t, &recipes.Convert{From: from, PreTokenizer: "qwen2"})
	fixture.Must(t, err)
	receipt, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
	if fixture.Must(t, err); !bytes.Contains(receipt, []byte(`"pre_tokenizer": "qwen2"`)) {
		t.Error("the manifest does not record the name")
	}
}

func TestAGraftFetchesOnlyTheHeadAndNamesBothSources(t *testing.T) {
	server := hubtest.New(t).Use(t)
	for id, c := range map[string][2]string{"tuner/tuned": {"tiny-tuned", "mit"}, "maker/base": {"tiny-base", "apache-2.0"}} {
		files := hubtest.ReadDir(t, fixture.Checkpoint(t, c[0]))
		files["README.md"] = []byte("---\nlicense: " + c[1] + "\n---\n")
		server.Add(id, files)
	}
	dir, err := mintModel(t, &recipes.Graft{Onto: recipes.From("hf:tuner/tuned"), Donor: recipes.From("hf:maker/base")})
	fixture.Must(t, err)
	for _, request := range server.TakeLog() {
		if strings.Contains(request.Path, "00001-of-00002") {
			t.Errorf("%s was asked for", request.Path)
		}
	}
	model, err := convert.Load(fixture.Folder(t, dir), "out.gguf")
	fixture.Must(t, err)
	for key, want := range map[string]string{
		"license": "mit", "base_model.0.name": "tuned", "base_model.1.name": "base", "base_model.1.license": "apache-2.0",
		"base_model.1.version": server.Repo("maker/base").Commits[0],
	} {
		if got, _ := tensor.Lookup[string](model.Metadata, "general."+key); got != want {
			t.Errorf("general.%s is %q, want %q", key, got, want)
		}
	}
}

func TestUnreadableRepositoriesAreRefusedBeforeAnyWeights(t *testing.T) {
	server := hubtest.New(t).Use(t)
	weights := make([]byte, 1<<20)
	for want, files := range map[string]hubtest.Files{
		"bitsandbytes": {"config.json": []byte(`{"model_type":"llama","quantization_config":{"quant_method":"bitsandbytes"}}`), "model.safetensors": weights},
		"adapter":      {"adapter_config.json": []byte("{}"), "adapter_model.safetensors": weights},
	} {
		server.Add("owner/model", files)
		if _, err := mintModel(t, &recipes.Convert{From: recipes.From("hf:owner/model")}); err == nil || !strings.Contains(err.Error(), want) || server.Downloaded() > 0 {
			t.Errorf("got %v, want %q and no download", err, want)
		}
	}
}
