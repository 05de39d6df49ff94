package graft_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

func load(tb testing.TB, folder tensor.Folder) *tensor.Model {
	tb.Helper()
	model, err := convert.Load(folder, "")
	fixture.Must(tb, err)
	return model
}

func headless(s *synth.Spec) { s.Head = false }

func setting(key string, value any) func(*synth.Spec) {
	return func(s *synth.Spec) { s.Config[key] = value }
}

func encode(tb testing.TB, model *tensor.Model) []byte {
	tb.Helper()
	var file bytes.Buffer
	fixture.Must(tb, gguf.Write(&file, model))
	return file.Bytes()
}

func quantized(tb testing.TB, model *tensor.Model, options quantize.Options) *tensor.Model {
	tb.Helper()
	plan, err := quantize.New(model, options)
	fixture.Must(tb, err)
	return plan.Model
}

// A source is a folder, or one file in it.
type source struct {
	folder tensor.Folder
	file   string
}

func asGGUF(t *testing.T, model *tensor.Model) source {
	t.Helper()
	planned, err := gguf.Plan(model)
	fixture.Must(t, err)
	folder := synth.Empty()
	folder.PutFile("donor.gguf", planned)
	return source{folder, "donor.gguf"}
}

func bareHead(t *testing.T, checkpoint tensor.Folder) source {
	t.Helper()
	opened, err := convert.Open(checkpoint)
	fixture.Must(t, err)
	planned, err := safetensors.Plan(opened.Part(convert.Head), nil)
	fixture.Must(t, err)
	folder := synth.Empty()
	folder.PutFile("head.safetensors", planned)
	return source{folder, "head.safetensors"}
}

func (s source) onto(trunk *tensor.Model) (*graft.Result, error) {
	donor, err := graft.OpenDonor(s.folder, s.file, trunk)
	if err != nil {
		return nil, err
	}
	return graft.Graft(trunk, donor)
}

func TestAStrippedHeadGraftsBackToTheSameFile(t *testing.T) {
	for _, geometry := range []string{"qwen35", "qwen35moe"} {
		whole := synth.Must(t, geometry)
		want := encode(t, load(t, whole))
		lastShardOnly := synth.Must(t, geometry, func(s *synth.Spec) { s.Shards = 2 })
		lastShardOnly.Remove("model-00001-of-00002.safetensors")
		for name, donor := range map[string]source{
			"checkpoint": {whole, ""}, "head's shard": {lastShardOnly, ""}, "GGUF": asGGUF(t, load(t, whole)),
			"bare file": bareHead(t, whole), "bare folder": {bareHead(t, whole).folder, ""},
		} {
			result, err := donor.onto(load(t, synth.Must(t, geometry, headless)))
			fixture.Must(t, err)
			if !bytes.Equal(want, encode(t, result.Model)) {
				t.Errorf("%s from a %s differs from a direct conversion", geometry, name)
			}
		}
	}
}

func differing(t *testing.T, a, b *tensor.Model) (diffs []graft.TensorDiff) {
	t.Helper()
	diffs, err := graft.DiffTensors(t.Context(), a, b, func(int64) {})
	fixture.Must(t, err)
	return slices.DeleteFunc(diffs, func(d graft.TensorDiff) bool { return d.Identical })
}

func TestReplacingAHeadKeepsTheTrunksBytes(t *testing.T) {
	trunk := quantized(t, load(t, synth.Must(t, "qwen35")), quantize.Options{Type: "nvfp4"})
	result, err := source{synth.Must(t, "qwen35", func(s *synth.Spec) { s.Seed = 1 }), ""}.onto(trunk)
	fixture.Must(t, err)
	var changed []string
	for _, diff := range differing(t, trunk, result.Model) {
		changed = append(changed, diff.Name)
	}
	if diff := cmp.Diff([][]string{changed, changed}, [][]string{result.Added, result.Removed}); diff != "" || len(changed) != 15 {
		t.Errorf("%d tensors changed: %s", len(changed), diff)
	}
	asking, _ := tensor.Lookup[[]string](result.Model.Metadata, "general.tensor_extra.name")
	if !slices.Contains(asking, "blk.3.attn_q.weight") || slices.Contains(asking, "blk.4.attn_q.weight") {
		t.Errorf("8-bit activations are asked for %q", asking)
	}
}

func TestADraftsTensorScalesAreFoldedIn(t *testing.T) {
	whole := load(t, synth.Must(t, "qwen35moe"))
	draft := whole.Clone()
	draft.Tensors = slices.DeleteFunc(draft.Tensors, func(w tensor.Tensor) bool { block, _ := tensor.BlockOf(w.Name); return block >= 0 && block < 4 })
	draft = quantized(t, draft, quantize.Options{Type: "nvfp4"})
	result, err := asGGUF(t, draft).onto(whole)
	fixture.Must(t, err)
	if _, scaled := draft.Tensor("blk.4.ffn_up_exps.scale"); !scaled || len(result.Added) != 20 {
		t.Fatalf("scaled: %v, added %q", scaled, result.Added)
	}
	for _, diff := range differing(t, draft, result.Model) {
		if strings.HasPrefix(diff.Name, "blk.") && diff.RelativeError > 1.0/256 {
			t.Errorf("%+v", diff)
		}
	}
}

func TestOtherArchitecturesGraftBetweenGGUFFiles(t *testing.T) {
	model := func(kvHeads []int32, heads uint32, names ...string) *tensor.Model {
		m := &tensor.Model{}
		m.Metadata.Set("general.architecture", "other")
		m.Metadata.Set("other.block_count", uint32(len(kvHeads)))
		m.Metadata.Set("other.nextn_predict_layers", heads)
		m.Metadata.Set("other.attention.head_count_kv", kvHeads)
		for _, name := range names {
			m.Tensors = append(m.Tensors, synth.Tensor(name, tensor.F32, []float32{1}, 1))
		}
		return m
	}
	result, err := graft.Graft(model([]int32{2}, 0, "blk.0.a"), graft.DonorOf(model([]int32{2, 4, 8}, 2, "blk.1.b", "blk.2.c")))
	fixture.Must(t, err)
	if want := model([]int32{2, 4, 8}, 2, "blk.0.a", "blk.1.b", "blk.2.c"); !bytes.Equal(encode(t, want), encode(t, result.Model)) {
		t.Errorf("got %v", result.Model)
	}
}

func TestDonorsThatDoNotFitAreRefused(t *testing.T) {
	trunk := load(t, synth.Must(t, "qwen35", headless))
	changed := func(key string, value any) source { return source{synth.Must(t, "qwen35", setting(key, value)), ""} }
	damaged := load(t, synth.Must(t, "qwen35"))
	damaged.Tensors = synth.Without("eh_proj")(damaged.Tensors)
	retokenized := synth.Must(t, "qwen35")
	tokens, err := tensor.ReadFile(retokenized, "tokenizer.json")
	fixture.Must(t, err)
	retokenized.Put("tokenizer.json", []byte(strings.NewReplacer(`"!":0`, `"#":0`, `"#":2`, `"!":2`).Replace(string(tokens))))
	for want, donor := range map[string]source{
		"hidden size 512, trunk has 256":                     changed("hidden_size", 512),
		"token_embd.weight [1024 128], trunk has [1024 256]": asGGUF(t, load(t, changed("hidden_size", 128).folder)),
		"head count 4, trunk has 2":                          changed("num_attention_heads", 4),
		"vocabulary size 2048, trunk has 1024":               changed("vocab_size", 2048),
		"ffn_up.weight [256 256], trunk has [512 256]":       changed("intermediate_size", 256),
		`token 0 is "#", trunk has "!"`:                      {retokenized, ""},
		"architecture qwen35moe, trunk has qwen35":           {synth.Must(t, "qwen35moe"), ""},
		"mtp.fc.weight has shape [128 256], not [256 512]":   bareHead(t, changed("hidden_size", 128).folder.(*synth.Folder).Edit(t, synth.Without("layers"))),
		"blk.4.nextn.eh_proj.weight is missing":              asGGUF(t, damaged),
	} {
		_, err := donor.onto(trunk)
		fixture.WantError(t, err, want)
	}
	for _, donor := range []source{{synth.Must(t, "qwen35", headless), ""}, {synth.Must(t, "llama"), ""}, asGGUF(t, trunk)} {
		if _, err := donor.onto(trunk); !errors.Is(err, graft.ErrNoHead) {
			t.Errorf("got %v, want %v", err, graft.ErrNoHead)
		}
	}
}

func TestDiffMeasuresKnownErrors(t *testing.T) {
	model := func(last float32, scale ...float32) *tensor.Model {
		m := &tensor.Model{Tensors: []tensor.Tensor{synth.Tensor("w.weight", tensor.F32, []float32{3, 0, 0, last}, 2, 2)}}
		if scale != nil {
			m.Tensors = append(m.Tensors, synth.Tensor("w.scale", tensor.F32, scale, 1))
		}
		return m
	}
	for want, other := range map[string]*tensor.Model{
		"[]":                                 model(4),
		"[{w.weight F32 F32 false  0.2 1}]":  model(5),
		"[{w.weight F32 F32 false  0.5 2}]":  model(4, 0.5),
		"[{w.weight F32 F32 false they hold": model(float32(math.NaN())),
	} {
		if got := fmt.Sprint(differing(t, model(4), other)); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
