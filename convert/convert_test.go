package convert_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

func open(tb testing.TB, folder tensor.Folder) *convert.Checkpoint {
	tb.Helper()
	checkpoint, err := convert.Open(folder)
	fixture.Must(tb, err)
	return checkpoint
}

func convertWith(tb testing.TB, folder tensor.Folder, options convert.Options) *convert.Result {
	tb.Helper()
	result, err := open(tb, folder).Convert(options)
	fixture.Must(tb, err)
	return result
}

func fileOf(t *testing.T, folder tensor.Folder, options convert.Options) []byte {
	t.Helper()
	var file bytes.Buffer
	fixture.Must(t, gguf.Write(&file, convertWith(t, folder, options).Model))
	return file.Bytes()
}

func setting(key string, value any) func(*synth.Spec) {
	return func(s *synth.Spec) { s.Config[key] = value }
}

func headless(s *synth.Spec) { s.Head = false }

func TestTheTensorsDecideWhetherThereIsAHead(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*synth.Spec)
		options convert.Options
		want    string
	}{
		"declared and held": {func(*synth.Spec) {}, convert.Options{}, "4+1 blocks, 71 tensors, 0 dropped, notes []"},
		"only held":         {setting("mtp_num_hidden_layers", nil), convert.Options{}, "4+1 blocks, 71 tensors, 0 dropped, notes []"},
		"only declared":     {headless, convert.Options{}, "4+0 blocks, 56 tensors, 0 dropped, notes [config.json declares an MTP head but the shards hold none, so the model has none; ingot graft adds one]"},
		"left out":          {func(*synth.Spec) {}, convert.Options{NoMTP: true}, "4+0 blocks, 56 tensors, 15 dropped, notes []"},
		"beside a tower":    {func(s *synth.Spec) { s.Vision = true }, convert.Options{}, "4+1 blocks, 71 tensors, 33 dropped, notes [the vision tower's 33 tensors are left out; ingot convert --mmproj writes them as a file of their own]"},
	} {
		result := convertWith(t, synth.Must(t, "qwen35", c.change), c.options)
		trunk, heads := result.Model.Blocks()
		if got := fmt.Sprintf("%d+%d blocks, %d tensors, %d dropped, notes %v", trunk, heads, len(result.Model.Tensors), len(result.Dropped), result.Notes); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func renamed(pairs ...string) synth.Edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		for i := range tensors {
			tensors[i].Name = strings.NewReplacer(pairs...).Replace(tensors[i].Name)
		}
		return tensors
	}
}

func TestTheWayACheckpointIsSavedDoesNotMatter(t *testing.T) {
	want := fileOf(t, synth.Must(t, "qwen35"), convert.Options{})
	windows := synth.Must(t, "qwen35")
	config, err := tensor.ReadFile(windows, convert.ConfigName)
	fixture.Must(t, err)
	windows.Put(convert.ConfigName, []byte("\ufeff"+strings.ReplaceAll(string(config), "\n", "\r\n\r\n")))
	onDisk := t.TempDir()
	fixture.Must(t, synth.Must(t, "qwen35").Write(t.Context(), onDisk))
	for name, folder := range map[string]tensor.Folder{
		"BOM and CRLF":   windows,
		"another folder": fixture.Folder(t, onDisk),
		"five shards":    synth.Must(t, "qwen35", func(s *synth.Spec) { s.Shards = 5 }),
		"text only":      synth.Must(t, "qwen35").Edit(t, renamed("language_model.", "", "mtp.", "model.mtp.")),
		"old wrapper":    synth.Must(t, "qwen35").Edit(t, renamed("model.language_model.", "language_model.model.")),
		"no layer types": synth.Must(t, "qwen35", setting("layer_types", nil)),
		"inv_freq":       synth.Must(t, "qwen35").Edit(t, synth.With(synth.Tensor("model.rotary_emb.inv_freq", tensor.F32, []float32{1}, 8))),
	} {
		if !bytes.Equal(want, fileOf(t, folder, convert.Options{})) {
			t.Errorf("%s: the file differs", name)
		}
	}
}

func TestRefusals(t *testing.T) {
	edited := func(geometry string, edit synth.Edit) tensor.Folder { return synth.Must(t, geometry).Edit(t, edit) }
	holding := func(name, data string) tensor.Folder {
		folder := synth.Empty()
		folder.Put(name, []byte(data))
		return folder
	}
	configured := func(old, replacement string) tensor.Folder {
		folder := synth.Must(t, "llama")
		config, err := tensor.ReadFile(folder, convert.ConfigName)
		fixture.Must(t, err)
		folder.Put(convert.ConfigName, bytes.Replace(config, []byte(old), []byte(replacement), 1))
		return folder
	}
	zeros := func(name string, typ tensor.Type, shape ...int64) synth.Edit {
		return synth.With(synth.Tensor(name, typ, []byte{}, shape...))
	}
	const up = "model.layers.1.mlp.up_proj.weight"
	for want, folder := range map[string]tensor.Folder{
		"maps these tensors; remove them if the model does not need them:\n  value_head.weight": edited("llama", zeros("value_head.weight", tensor.F32, 1)),

		"shard is there:\n  lm_head.weight":  edited("llama", synth.Without("lm_head")),
		"\n  mtp.fc.weight":                  edited("qwen35", synth.Without("mtp.fc")),
		"experts.7.up_proj.weight":           edited("qwen3moe", synth.Without("experts.7.up")),
		"and 6 more":                         edited("llama", synth.Without("layers")),
		"has shape [512 128], not [512 256]": edited("llama", zeros(up, tensor.BF16, 512, 128)),
		"with no weight_scale":               edited("llama", zeros(up, tensor.F8E4M3, 512, 256)),
		"repeats model.norm.weight":          edited("llama", zeros("norm.weight", tensor.BF16, 256)),
		"bitsandbytes, which":                edited("llama", zeros(up+".absmax", tensor.U8, 64)),
		"packed by bitsandbytes":             holding("config.json", `{"model_type":"llama","quantization_config":{"load_in_4bit":true}}`),
		"quantized with awq":                 configured("{", `{"quantization_config":{"quant_method":"awq"},`),
		"LoRA adapter":                       holding("adapter_config.json", "{}"),
		"pickled":                            holding("pytorch_model.bin", ""),
		"name one of the files":              holding("m.gguf", ""),
		`"Phi3ForCausalLM" is not supported`: configured("Llama", "Phi3"),
		`RoPE type "longrope"`:               configured("{", `{"rope_scaling":{"type":"longrope"},`),
		`activation is "relu"`:               configured("{", `{"hidden_act":"relu",`),
		"num_hidden_layers is 2000000000":    configured(`layers": 2`, `layers": 2000000000`),
		"hidden_size is missing":             configured("hidden_size", "width"),
		"config.json: line 2 is not JSON":    configured("{", "{\n,"),
		"head_dim holds a JSON string":       configured("64", `"64"`),
		"64.0, where a whole number":         configured("64", "64.0"),
		"array, where an object is needed":   holding("config.json", "[]"),
		"rms_norm_eps is -1e-06":             configured(`eps": `, `eps": -`),
	} {
		_, err := convert.Load(folder, "")
		fixture.WantError(t, err, want)
	}
}

func TestAnErrorNamesTheFolderOnce(t *testing.T) {
	folder := synth.Must(t, "llama")
	folder.Remove("tokenizer.json")
	if _, err := convert.Load(folder, ""); err == nil || strings.Count(err.Error(), folder.Name()) != 1 {
		t.Errorf("the error is %v", err)
	}
}

func TestValuesThatCannotBeStoredAreLocated(t *testing.T) {
	f16 := tensor.F16
	for name, c := range map[string]struct {
		value float32
		shape []int64
		want  string
	}{
		"model.embed_tokens.weight": {float32(math.NaN()), []int64{1024, 256}, "NaN at row 0, column 2"},
		"lm_head.weight":            {1e6, []int64{1024, 256}, "1e+06 at row 0, column 2"},
	} {
		folder := synth.Must(t, "llama").Edit(t, synth.With(synth.Tensor(name, tensor.F32, []float32{0, 0, c.value}, c.shape...)))
		err := gguf.Write(io.Discard, convertWith(t, folder, convert.Options{Type: &f16}).Model)
		fixture.WantError(t, err, c.want, name)
	}
}

func TestRowsDoNotDependOnTheRangeRead(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	tower, err := open(t, synth.Must(t, "qwen35", func(s *synth.Spec) { s.Vision = true })).ConvertVision(convert.Options{})
	fixture.Must(t, err)
	tensors := tower.Model.Tensors
	for _, geometry := range []string{"qwen35moe", "llama"} {
		tensors = append(tensors, convertWith(t, synth.Must(t, geometry), convert.Options{}).Model.Tensors...)
	}
	for _, w := range tensors {
		all, err := w.ReadAll()
		fixture.Must(t, err)
		for range 4 {
			first := random.Int64N(w.RowCount())
			n := 1 + random.Int64N(w.RowCount()-first)
			got, err := w.Slice(first, n).ReadAll()
			if fixture.Must(t, err); !bytes.Equal(got, all[first*w.RowBytes():][:len(got)]) {
				t.Errorf("%s: %d rows from %d differ", w.Name, n, first)
			}
		}
	}
}

func TestComputedTensorsMatchTheStandardLibrary(t *testing.T) {
	logs := []float32{-30, -2.5, 0, 0.001, 2.7734375, 11}
	model := convertWith(t, synth.Must(t, "qwen35").Edit(t, synth.With(
		synth.Tensor("model.language_model.layers.0.linear_attn.A_log", tensor.F32, logs, 6))), convert.Options{}).Model
	var want []float32
	for _, head := range []int{0, 3, 1, 4, 2, 5} {
		want = append(want, float32(-math.Exp(float64(logs[head]))))
	}
	if diff := cmp.Diff(want, values(t, model, "blk.0.ssm_a")); diff != "" {
		t.Error(diff)
	}

	model = convertWith(t, synth.Must(t, "llama", setting("rope_scaling", object{"rope_type": "llama3", "factor": 8})), convert.Options{}).Model
	for i, got := range values(t, model, "rope_freqs.weight") {
		blend := min(max((8192/(2*math.Pi*math.Pow(1e6, float64(i)/32))-1)/3, 0), 1)
		if want := float32(1 / ((1-blend)/8 + blend)); got != want {
			t.Errorf("divisor %d is %g, want %g", i, got, want)
		}
	}
}

func TestExportedHeadConvertsBack(t *testing.T) {
	model := convertWith(t, synth.Must(t, "qwen35moe"), convert.Options{}).Model
	stored, err := convert.ExportHead(model)
	fixture.Must(t, err)
	config, err := convert.HeadConfig(model)
	fixture.Must(t, err)
	head, err := config.ConvertHead(stored)
	fixture.Must(t, err)
	if diff := cmp.Diff(fixture.Table(t, &tensor.Model{Tensors: model.Tensors[len(model.Tensors)-20:]}), fixture.Table(t, head)); diff != "" {
		t.Error(diff)
	}
}

// join lays each of the matrices' experts end to end, as upstream merges them.
func join(t *testing.T, model *tensor.Model, merged, first, second string) {
	t.Helper()
	a, _ := model.Tensor("blk.0." + first + ".weight")
	b, _ := model.Tensor("blk.0." + second + ".weight")
	rowAxis := len(a.Shape) - 2
	var data []byte
	for expert := range a.RowCount() / a.Shape[rowAxis] {
		for _, part := range []tensor.Tensor{a, b} {
			rows, err := part.Slice(expert*part.Shape[rowAxis], part.Shape[rowAxis]).ReadAll()
			fixture.Must(t, err)
			data = append(data, rows...)
		}
	}
	shape := slices.Clone(a.Shape)
	shape[rowAxis] += b.Shape[rowAxis]
	model.Tensors = synth.Without(a.Name)(synth.Without(b.Name)(model.Tensors))
	model.Tensors = append(model.Tensors, tensor.InMemory("blk.0."+merged+".weight", a.Type, shape, data))
}

func TestMergedTensorsAreCutApart(t *testing.T) {
	want := convertWith(t, synth.Must(t, "qwen35moe"), convert.Options{}).Model
	merged := want.Clone()
	join(t, merged, "attn_qkv_gate", "attn_qkv", "attn_gate")
	join(t, merged, "ssm_beta_alpha", "ssm_beta", "ssm_alpha")
	join(t, merged, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
	got, err := convert.Normalize(merged)
	fixture.Must(t, err)
	if diff := cmp.Diff(fixture.Table(t, want), fixture.Table(t, got)); diff != "" {
		t.Error(diff)
	}
}

func TestMatricesKeepTheirStoredType(t *testing.T) {
	const exact = 1 + 1.0/(1<<20)
	folder := synth.Must(t, "llama").Edit(t, synth.With(synth.Tensor("lm_head.weight", tensor.F32, []float32{exact}, 1024, 256)))
	output, _ := convertWith(t, folder, convert.Options{}).Model.Tensor("output.weight")
	got, err := codec.ReadAll(output)
	if fixture.Must(t, err); got[0] != exact {
		t.Errorf("%v holds %v", output.Type, got[0])
	}
}

func FuzzConfig(f *testing.F) {
	for _, geometry := range []string{"qwen35moe", "gemma3", "llama"} {
		config, err := tensor.ReadFile(synth.Must(f, geometry), convert.ConfigName)
		fixture.Must(f, err)
		f.Add(config)
	}
	checkpoint := open(f, synth.Must(f, "qwen35moe", func(s *synth.Spec) { s.Vision = true }))
	f.Fuzz(func(t *testing.T, data []byte) {
		var err error
		if checkpoint.Config, err = convert.ParseConfig(data); err != nil {
			return
		}
		for _, plan := range []func(convert.Options) (*convert.Result, error){checkpoint.Convert, checkpoint.ConvertVision} {
			if result, err := plan(convert.Options{}); err == nil {
				_, err = gguf.Plan(result.Model)
				fixture.Must(t, err)
			}
		}
	})
}

func TestTrainedCheckpointsEqualUpstream(t *testing.T) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		fixture.CheckTable(t, convertWith(t, fixture.Folder(t, fixture.Checkpoint(t, name)), convert.Options{}).Model, name+".bf16.tsv")
	}
}

func TestSettingsThatGGUFCannotHoldAreNoted(t *testing.T) {
	for geometry, key := range map[string]string{"mistral": "sliding_window", "gemma3": "query_pre_attn_scalar", "qwen3moe": "norm_topk_prob"} {
		value := any(128)
		if key == "norm_topk_prob" {
			value = false
		}
		usual, changed := convertWith(t, synth.Must(t, geometry), convert.Options{}), convertWith(t, synth.Must(t, geometry, setting(key, value)), convert.Options{})
		if usual.Notes != nil || len(changed.Notes) != 1 {
			t.Errorf("%s: notes %q, and with %s changed %q", geometry, usual.Notes, key, changed.Notes)
		}
	}
}

// BenchmarkPlan reads the headers of 37,000 tensors in 16 shards and plans their conversion.
func BenchmarkPlan(b *testing.B) {
	folder := synth.Must(b, "122b-a10b", func(s *synth.Spec) { s.FusedExperts, s.Shards = false, 16 })
	for b.Loop() {
		convertWith(b, folder, convert.Options{})
	}
}
