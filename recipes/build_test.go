package recipes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

const (
	trunkStage  = "{id: trunk, convert: {from: base}}"
	smallStage  = "{id: small, quantize: {from: trunk, type: nvfp4}, file: small.gguf}"
	probeStage  = "{id: probe, probe: {model: small}}"
	firstShard  = "model-00001-of-00002.safetensors"
	secondShard = "model-00002-of-00002.safetensors"
)

func (w *workshop) open(name string) *tensor.Model {
	model, err := gguf.Open(fixture.Folder(w, w.path("out")), name)
	fixture.Must(w, err)
	return model
}

func TestReceiptsDescribeTheFiles(t *testing.T) {
	w := newWorkshop(t)
	w.write("base/LICENSE", "terms")
	w.write("base/README.md", "---\nlicense: mit\n---\n")
	result := w.build("out", trunkStage, smallStage, "{id: wide, quantize: {from: trunk, type: q8_0}, file: sub/wide.gguf, split_max_size: 2MB}", probeStage)
	if got := worked(result); got != "small+wide probe" {
		t.Errorf("the passes were %q; a ladder shares one", got)
	}
	m, sums := result.Manifest, w.digests("out")
	for line := range strings.Lines(w.read("out/" + manifest.SumsName)) {
		if sum, name, _ := strings.Cut(strings.TrimSpace(line), "  "); sums[name] == sum {
			delete(sums, name)
		}
	}
	if delete(sums, manifest.SumsName); len(sums) > 0 || w.read("out/licenses/base/LICENSE") != "terms" || len(m.OutputsOf("wide")) < 3 {
		t.Errorf("SHA256SUMS is wrong about %v, or a licence or split file is missing", sums)
	}
	for _, output := range m.Outputs {
		data := w.read("out/" + output.Name)
		for _, receipt := range output.Tensors {
			encoded := receipt.Type.IsQuantized()
			if digest.Bytes([]byte(data[receipt.Offset:][:receipt.Size])) != receipt.SHA256 || len(receipt.From) != 1 || encoded != (receipt.Error > 0) || receipt.Error > 0.1 {
				t.Errorf("%s: wrong receipt %+v", output.Name, receipt)
			}
		}
	}
	if version, _ := Algorithm(manifest.Action{Kind: "probe"}); m.Stages[3].Algorithm != 7 || version != 7 {
		t.Errorf("the probe's algorithm is recorded as %d", m.Stages[3].Algorithm)
	}
	// Plain quantizing keeps its receipts when calibration changes.
	plain, _ := Algorithm(manifest.Action{Kind: "quantize"})
	if calibrated, _ := Algorithm(manifest.Action{Kind: "quantize", Device: "cpu"}); plain != 1 || calibrated != 2 {
		t.Errorf("quantizing has algorithm %d, and %d when it calibrates", plain, calibrated)
	}
	onDisk := w.digests("base")
	for _, file := range m.Sources[0].Files {
		if file.SHA256 != onDisk[file.Name] {
			t.Errorf("source file %s has the wrong digest", file.Name)
		}
	}
	if license, _ := tensor.Lookup[string](w.open("small.gguf").Metadata, "general.license"); license != "mit" {
		t.Errorf("general.license is %q", license)
	}
	if text := w.read("out/" + manifest.FileName); strings.Contains(text, w.dir) || !m.Sealed([]byte(text)) {
		t.Error("the manifest holds an absolute path, or is not sealed")
	}
}

func TestSameBytesWithAnyThreadsAndFolderName(t *testing.T) {
	w := newWorkshop(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	build := func(threads int, from string) map[string]string {
		runtime.GOMAXPROCS(threads)
		out := fmt.Sprint(from, threads)
		_, err := Build(t.Context(), w.recipe("{id: trunk, convert: {from: "+from+"}}", smallStage), Options{Dir: w.path(out)})
		fixture.Must(t, err)
		return w.digests(out)
	}
	want := build(1, "base")
	if diff := cmp.Diff(want, build(16, "base")); diff != "" {
		t.Error(diff)
	}
	fixture.Must(t, os.Rename(w.path("base"), w.path("1.7B-moved")))
	if got := build(2, "1.7B-moved"); got["small.gguf"] != want["small.gguf"] {
		t.Error("the output depends on the source's name")
	}
}

func TestUnusedDonorShardIsNotPinned(t *testing.T) {
	w := newWorkshop(t)
	m := w.build("out", "{id: grafted, graft: {onto: 'builtin:tiny-tuned', donor: base}, file: grafted.gguf}").Manifest
	donor, _ := m.Source("./base")
	if listing := string(manifest.EncodeSums(donor.Files)); strings.Contains(listing, firstShard) || !strings.Contains(listing, secondShard) {
		t.Errorf("the donor's files are\n%s", listing)
	}
}

func TestDroppedTensorsAreListedWithoutAConvertStage(t *testing.T) {
	w := &workshop{t, t.TempDir()}
	fixture.Must(t, synth.Must(t, "qwen35", func(s *synth.Spec) { s.Vision = true }).Write(t.Context(), w.path("seeing")))
	m := w.build("out", "{id: wide, quantize: {from: seeing, type: q8_0}, file: wide.gguf}").Manifest
	if dropped := m.Sources[0].Dropped; !slices.Contains(dropped, "model.visual.pos_embed.weight") {
		t.Errorf("dropped %v", dropped)
	}
}

func TestOutputKeepsTheOrderOfItsGGUF(t *testing.T) {
	w := newWorkshop(t)
	w.build("out", "{id: trunk, convert: {from: base}, file: trunk.gguf}")
	model := w.open("trunk.gguf")
	slices.Reverse(model.Tensors)
	var file strings.Builder
	fixture.Must(t, gguf.Write(&file, model))
	w.write("reversed.gguf", file.String())
	output := w.build("again", "{id: wide, quantize: {from: reversed.gguf, type: q8_0}, file: wide.gguf}").Manifest.Outputs[0]
	for i, receipt := range output.Tensors {
		if receipt.Name != model.Tensors[i].Name {
			t.Fatalf("tensor %d is %s, want %s", i, receipt.Name, model.Tensors[i].Name)
		}
	}
}

func TestMetadataAndChatTemplate(t *testing.T) {
	w := newWorkshop(t)
	w.write("chat.jinja", "\ufeff{{ a }}\r\n{{ b }}")
	w.build("out", `{id: trunk, convert: {from: base}, file: trunk.gguf, chat_template: chat.jinja, metadata: {
      general.name: Mine, qwen35.context_length: 4096, qwen35.rope.freq_base: 500, general.tags: [a, b], general.type: null,
      general.sampling.top_k: 20, general.sampling.temp: 1, mine.big: 5000000000, mine.flag: true}}`)
	metadata := w.open("trunk.gguf").Metadata
	for key, want := range map[string]any{
		"general.name": "Mine", "qwen35.context_length": uint32(4096), "qwen35.rope.freq_base": float32(500),
		"general.tags": []string{"a", "b"}, "general.type": nil, "general.sampling.top_k": int32(20), "general.sampling.temp": float32(1),
		"mine.big": int64(5000000000), "mine.flag": true, "tokenizer.chat_template": "{{ a }}\n{{ b }}",
	} {
		if got, _ := tensor.Lookup[any](metadata, key); !cmp.Equal(want, got) {
			t.Errorf("%s is %#v, want %#v", key, got, want)
		}
	}
}

func TestRefusalsLeaveEarlierFilesUntouched(t *testing.T) {
	w := newWorkshop(t)
	w.build("out", trunkStage, smallStage)
	fixture.Must(t, os.Link(w.path("base/"+firstShard), w.path("out/link.gguf")))
	fixture.Must(t, os.Mkdir(w.path("out/folder"), 0o777))
	before, wrong := w.digests("out"), strings.Repeat("0", 64)
	for stage, want := range map[string]string{
		"{id: a, convert: {from: out/small.gguf}, file: small.gguf}":                          "is the input",
		"{id: a, convert: {from: base}, file: link.gguf}":                                     "is the input",
		"{id: a, convert: {from: base}, file: folder}":                                        "is a folder or a device",
		"{id: a, convert: {from: base}, file: Manifest.JSON}":                                 "writes manifest.json already",
		"{id: a, convert: {from: base}, file: x}\n- {id: b, convert: {from: a}, file: X/y}":   "line 5: stage b: the build writes x already",
		"{id: a, convert: {from: b}}\n- {id: b, convert: {from: base}}":                       "stage b must come before",
		"{id: a, convert: {from: base}}\n- {id: a, convert: {from: base}}":                    "the same id",
		"{id: a, convert: {from: base}}\n- {id: b, convert: {from: A}}":                       "no earlier stage has the id A",
		"{id: a, convert: {from: base}}":                                                      "writes nothing",
		"{id: a, convert: {from: nowhere}, file: x}":                                          "line 4: stage a: from: ",
		"{id: a, convert: {from: base}, file: x, metadata: {qwen35.block_count: -1}}":         "-1 is not a uint32",
		"{id: a, convert: {from: base}, file: x, metadata: {general.name: 1.5}}":              "needs quotes",
		"{id: a, convert: {from: base}, file: x, metadata: {general.nam: null}}":              "no such key",
		"{id: a, probe: {model: base}, split_max_size: 1G}":                                   "stages that make a GGUF model",
		"{id: a, convert: {from: {source: base, sha256: '" + wrong + "'}}, file: small.gguf}": "and stage a expects 000",
		"{id: a, convert: {from: base}, file: small.gguf, sha256: '" + wrong + "'}":           "and the recipe expects 000",
	} {
		_, err := Build(t.Context(), w.recipe(stage), Options{Dir: w.path("out"), Device: "cpu"})
		fixture.WantError(t, err, want)
		if diff := cmp.Diff(before, w.digests("out")); diff != "" {
			t.Fatalf("%s: %s", stage, diff)
		}
	}
}

func TestExpectedDigestsThatMatch(t *testing.T) {
	w := newWorkshop(t)
	m := w.build("out", trunkStage, smallStage).Manifest
	w.build("again", fmt.Sprintf("{id: small, quantize: {from: {source: base, sha256: '%s'}, type: nvfp4}, file: x.gguf, sha256: 'SHA256:%s'}",
		m.Sources[0].SHA256(), strings.ToUpper(m.Outputs[0].SHA256)))
}

func TestOtherProgramsFilesAreNotReplaced(t *testing.T) {
	w := newWorkshop(t)
	for _, name := range []string{manifest.FileName, manifest.SumsName} {
		w.write(name+"-out/"+name, `{"version": 1}`)
		_, err := w.try(name+"-out", trunkStage, smallStage)
		fixture.WantError(t, err, "not from ingot")
	}
}

func TestSpaceIsCheckedFirst(t *testing.T) {
	w := newWorkshop(t)
	huge := synth.Must(t, "llama", func(s *synth.Spec) {
		s.Config["intermediate_size"], s.Config["hidden_size"], s.Config["num_hidden_layers"] = 1<<20, 1<<20, 100
	})
	builtinSources["huge"] = func() (input, error) { return input{Folder: huge}, nil }
	defer delete(builtinSources, "huge")
	_, err := Build(t.Context(), w.recipe("{id: a, convert: {from: 'builtin:huge'}, file: a.gguf}"), Options{Dir: w.path("out")})
	fixture.WantError(t, err, "make room")
}

func TestSourceThatChangesDuringTheBuild(t *testing.T) {
	w := newWorkshop(t)
	plan, err := NewPlan(t.Context(), w.recipe(trunkStage, smallStage), w.options("out"))
	fixture.Must(t, err)
	w.flip("base/" + secondShard)
	_, err = plan.Run(t.Context())
	fixture.WantError(t, err, secondShard+" changed during the build")
	fixture.Must(t, plan.Close())
}

func TestOneBuildAtATimeInAFolder(t *testing.T) {
	w := newWorkshop(t)
	options := w.options("out")
	var once sync.Once
	options.Progress = func(string, string, int64, int64) {
		once.Do(func() {
			_, err := w.try("out", trunkStage, smallStage)
			fixture.WantError(t, err, "another build is writing")
		})
	}
	w.write("own.yaml", "{version: 1, name: own, stages: ["+trunkStage+", "+smallStage+"]}")
	recipe, err := Load(w.path("own.yaml"), nil)
	fixture.Must(t, err)
	_, err = Build(t.Context(), recipe, options)
	fixture.Must(t, err)
}

// rebuild makes a manifest's files again without storing them.
func rebuild(t *testing.T, m *manifest.Manifest, base string, files tensor.Folder) (*Result, error) {
	t.Helper()
	recipe, err := Parse(m.Recipe, nil)
	fixture.Must(t, err)
	return Build(t.Context(), recipe, Options{Recorded: m, RecordedFiles: files, Device: "cpu", Open: func(ctx context.Context, name string) (*source.Source, error) {
		return source.Open(ctx, name, base)
	}})
}

func TestManifestRebuildsWithoutStoring(t *testing.T) {
	w := newWorkshop(t)
	want := w.build("out", trunkStage, smallStage, probeStage, "{id: last, convert: {from: small}, file: 'a$${b}.gguf', chat_template: probe}").Manifest
	before := probeRuns.Load()
	for _, files := range []tensor.Folder{fixture.Folder(t, w.path("out")), nil} {
		if files == nil {
			before++ // nothing to take it from
		}
		got, err := rebuild(t, want, w.dir, files)
		fixture.Must(t, err)
		if diff := cmp.Diff(want, got.Manifest); diff != "" || probeRuns.Load() != before {
			t.Errorf("the probe ran %d times too often; %s", probeRuns.Load()-before, diff)
		}
	}
	w.flip("out/probe.txt")
	_, err := rebuild(t, want, w.dir, fixture.Folder(t, w.path("out")))
	fixture.WantError(t, err, "probe.txt does not have the recorded sha256")
}

// The samples are never changed: they stand for files that users have stored.
func TestVersion1Samples(t *testing.T) {
	recipe, err := Load("testdata/v1/recipe.yaml", nil)
	fixture.Must(t, err)
	data, err := os.ReadFile("testdata/v1/manifest.json")
	fixture.Must(t, err)
	stored, err := manifest.Read(bytes.NewReader(data))
	fixture.Must(t, err)
	schema, err := manifest.Schema()
	fixture.Must(t, err)
	checker, err := schema.Resolve(nil)
	fixture.Must(t, err)
	var document any
	fixture.Must(t, errors.Join(json.Unmarshal(data, &document), checker.Validate(document), validate(t, stored.Recipe)))
	if again, err := stored.Encode(); err != nil || !bytes.Equal(again, data) {
		t.Errorf("the manifest does not survive reading and writing (%v)", err)
	}
	built, err := Build(t.Context(), recipe, Options{})
	fixture.Must(t, err)
	rebuilt, err := rebuild(t, stored, "", nil)
	fixture.Must(t, err)
	for i, stage := range stored.Stages {
		if key, err := stage.ComputeKey(); err != nil || key != stage.Key {
			t.Errorf("stage %s no longer has its key (%v)", stage.ID, err)
		}
		// Bytes may move only together with an algorithm's version.
		if built.Manifest.Stages[i].Algorithm != stage.Algorithm {
			return
		}
	}
	for _, got := range []*Result{built, rebuilt} {
		if diff := cmp.Diff(stored.Outputs, got.Manifest.Outputs); diff != "" {
			t.Error(diff)
		}
	}
}
