package export_test

import (
	"bytes"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/export"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

func plan(t *testing.T, folder tensor.Folder, options export.Options) (*export.Plan, error) {
	t.Helper()
	checkpoint, err := convert.Open(folder)
	fixture.Must(t, err)
	return export.New(checkpoint, options)
}

func mustPlan(t *testing.T, folder tensor.Folder, options export.Options) *export.Plan {
	t.Helper()
	p, err := plan(t, folder, options)
	fixture.Must(t, err)
	return p
}

// written returns the plan's files as a folder.
func written(t *testing.T, p *export.Plan) *synth.Folder {
	t.Helper()
	folder := synth.Empty()
	files, err := p.Files(2 << 20)
	fixture.Must(t, err)
	for _, file := range files {
		var data bytes.Buffer
		_, err := file.WriteTo(&data)
		fixture.Must(t, err)
		folder.Put(file.Name, data.Bytes())
	}
	return folder
}

func values(t *testing.T, model *tensor.Model, name string) []float32 {
	t.Helper()
	weight, ok := convert.Unscaled(model, name)
	if !ok {
		t.Fatalf("%s is missing", name)
	}
	all, err := codec.ReadAll(weight)
	fixture.Must(t, err)
	return all
}

func tinyMoE(t *testing.T) tensor.Folder {
	t.Helper()
	return fixture.Folder(t, fixture.Checkpoint(t, "tiny-moe"))
}

var mixed = export.Options{Type: "bf16", Rules: []string{`mlp\.experts\.=int4`, "Linear_Attn = int8", "shared_expert=nvfp4"}}

func TestExportsReadBackWithinTheirTypesError(t *testing.T) {
	source := tinyMoE(t)
	original := enginetest.Convert(t, source)
	quantized := regexp.MustCompile(`attn_(q|k|v|output|qkv|gate)\.|ssm_out|ffn_(gate|up|down)_`)
	for _, c := range []struct {
		options     export.Options
		least, most float64
	}{
		{export.Options{Type: "bf16"}, 0, 0},
		{export.Options{Type: "W4A16"}, 0.05, 0.13},
		{export.Options{Type: "w8a16", GroupSize: 32}, 0.001, 0.008},
		{export.Options{Type: "nvfp4"}, 0.05, 0.09},
	} {
		back := enginetest.Convert(t, written(t, mustPlan(t, source, c.options)))
		for _, weight := range original.Tensors {
			least, most := 0.0, 0.0
			if quantized.MatchString(weight.Name) && !strings.Contains(weight.Name, "inp") {
				least, most = c.least, c.most
			}
			if got := enginetest.Distance(values(t, back, weight.Name), values(t, original, weight.Name)); !(least <= got && got <= most) {
				t.Errorf("%s: %s has error %v, want %v to %v", c.options.Type, weight.Name, got, least, most)
			}
		}
	}
}

func TestRowsDoNotDependOnHowTheyAreRead(t *testing.T) {
	folder := synth.Must(t, "llama", func(s *synth.Spec) { s.Config["intermediate_size"] = 4096 })
	for _, typ := range []string{"int4:32", "nvfp4"} {
		for _, weight := range mustPlan(t, folder, export.Options{Type: typ}).Tensors() {
			if !strings.Contains(weight.Name, "layers.0.mlp") {
				continue
			}
			whole, err := weight.ReadAll()
			fixture.Must(t, err)
			for first := int64(0); first < weight.RowCount(); first += 700 {
				part, err := weight.Slice(first, min(700, weight.RowCount()-first)).ReadAll()
				if fixture.Must(t, err); !bytes.HasPrefix(whole[first*weight.RowBytes():], part) {
					t.Errorf("%s: rows from %d differ", weight.Name, first)
				}
			}
		}
	}
}

func TestFusedModulesShareTheirTensorScale(t *testing.T) {
	model := &tensor.Model{Tensors: mustPlan(t, tinyMoE(t), export.Options{Type: "nvfp4"}).Tensors()}
	scale := func(module string) float32 {
		return values(t, model, "model.language_model.layers.3."+module+".weight_global_scale")[0]
	}
	if scale("self_attn.q_proj") != scale("self_attn.v_proj") || scale("mlp.experts.1.gate_proj") != scale("mlp.experts.1.up_proj") {
		t.Error("fused modules have different tensor scales")
	}
	if scale("self_attn.q_proj") == scale("self_attn.o_proj") || scale("mlp.experts.1.up_proj") == scale("mlp.experts.2.up_proj") {
		t.Error("modules that run apart share a tensor scale")
	}
}

type quantizationConfig struct {
	Format string
	Ignore []string
	Groups map[string]struct {
		Targets []string
		Weights struct {
			Bits int `json:"num_bits"`
			Type string
		}
	} `json:"config_groups"`
	Cache map[string]any `json:"kv_cache_scheme"`
}

func configOf(t *testing.T, p *export.Plan) quantizationConfig {
	t.Helper()
	files, err := p.Files(math.MaxInt64)
	fixture.Must(t, err)
	var config struct {
		Quantization quantizationConfig `json:"quantization_config"`
	}
	fixture.Must(t, json.Unmarshal(files[0].Header, &config))
	return config.Quantization
}

// claims lists what the config says of a module; vLLM needs exactly one answer.
func (c quantizationConfig) claims(module string) (all []string) {
	matches := func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			return regexp.MustCompile("^" + strings.TrimPrefix(pattern, "re:")).MatchString(module)
		})
	}
	if matches(c.Ignore) {
		all = append(all, "plain")
	}
	for _, group := range c.Groups {
		if matches(group.Targets) {
			all = append(all, group.Weights.Type+string(rune('0'+group.Weights.Bits)))
		}
	}
	return all
}

func TestConfigSaysWhatWasWritten(t *testing.T) {
	folder := synth.Must(t, "qwen35moe", func(s *synth.Spec) { s.Vision = true })
	options := mixed
	options.GroupSize, options.Rules = 32, append([]string{`layers\.1\.linear_attn\.out=bf16`}, mixed.Rules...)
	p := mustPlan(t, folder, options)
	config, model := configOf(t, p), &tensor.Model{Tensors: p.Tensors()}
	if config.Format != "mixed-precision" || config.Cache != nil {
		t.Errorf("format is %q, with cache scheme %v", config.Format, config.Cache)
	}
	for _, weight := range model.Tensors {
		module, suffix, _ := strings.Cut(weight.Name, ".weight")
		if len(weight.Shape) < 2 || suffix == "_scale" || strings.HasSuffix(module, "embed_tokens") {
			continue
		}
		want := "plain"
		if scales, _ := model.Tensor(module + ".weight_scale"); weight.Type == tensor.I32 {
			want = map[int64]string{4: "int4", 8: "int8"}[weight.Cols()/scales.Cols()]
		} else if weight.Type == tensor.U8 {
			want = "float4"
		}
		// vLLM moves the wrappers around.
		for _, name := range []string{module, strings.Replace(module, "model.language_model.", "language_model.model.", 1)} {
			if diff := cmp.Diff([]string{want}, config.claims(name)); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
}

func TestWhatVLLMCannotLoadIsRefused(t *testing.T) {
	moe, odd := tinyMoE(t), synth.Must(t, "llama", func(s *synth.Spec) { s.Config["intermediate_size"] = 576 })
	manyHeads := synth.Must(t, "qwen35", func(s *synth.Spec) { s.Config["num_attention_heads"] = 4 })
	fp8Tower := synth.Must(t, "qwen35", func(s *synth.Spec) { s.Vision = true }).
		Edit(t, synth.With(synth.Tensor("model.visual.blocks.0.attn.proj.weight", tensor.F8E4M3, []byte{}, 64, 64)))
	for _, c := range []struct {
		folder  tensor.Folder
		options export.Options
		want    string
	}{
		{moe, export.Options{Type: "int4", Rules: []string{"v_proj=int8"}}, "layers.3.self_attn.q_proj is int4:128, and layers.3.self_attn.v_proj is int8:128"},
		{moe, export.Options{Type: "int4", Rules: []string{"in_proj_z=bf16"}}, "in_proj_z is bf16"},
		{moe, export.Options{Type: "int4", Rules: []string{`experts.*down=int4:64`}}, "mlp.experts.*.down_proj is int4:64"},
		{moe, export.Options{Type: "int4", Rules: []string{`experts\.3\.=int8`}}, "different types"},
		{moe, export.Options{Type: "int4", GPUs: 2}, "down_proj has 128 inputs to share among 2 GPUs, in groups of 128"},
		{moe, export.Options{Type: "int4", GPUs: 3}, "cannot share 2 attention heads"},
		{odd, export.Options{Type: "int4"}, "has 576 inputs, and int4:128 takes multiples of 128"},
		{moe, export.Options{Type: "int4", GroupSize: 48}, "groups of 48"},
		{moe, export.Options{Type: "int3"}, `unknown type "int3"`},
		{moe, export.Options{Type: "int4", Rules: []string{"embed_tokens=int8"}}, "finds no projection"},
		{moe, export.Options{Type: "int4", Rules: []string{"linear_attn=int8", "out_proj=bf16"}}, `rule "out_proj=bf16" finds no projection, or only those that an earlier rule takes`},
		{manyHeads, export.Options{Type: "bf16", GPUs: 4}, "DeltaNet's 2 key heads among 4 GPUs"},
		{fp8Tower, export.Options{Type: "bf16"}, "the vision tower is quantized (model.visual.blocks.0.attn.proj.weight is F8_E4M3)"},
		{moe, export.Options{Type: "int4", Rules: []string{"(=int8"}}, "error parsing regexp"},
		{moe, export.Options{Type: "bf16", KVCache: true}, "other than bf16"},
	} {
		_, err := plan(t, c.folder, c.options)
		fixture.WantError(t, err, c.want)
	}
}

func TestNaNIsRefusedWithItsPosition(t *testing.T) {
	const name = "model.layers.1.mlp.up_proj.weight"
	folder := synth.Must(t, "llama").Edit(t, synth.With(synth.Tensor(name, tensor.BF16, []uint16{0, 0, 0x7FC0}, 512, 256)))
	for typ, suffix := range map[string]string{"bf16": "", "int4": "_packed", "nvfp4": "_packed"} {
		weight, _ := (&tensor.Model{Tensors: mustPlan(t, folder, export.Options{Type: typ}).Tensors()}).Tensor(name + suffix)
		_, err := weight.ReadAll()
		fixture.WantError(t, err, `tensor "`+name+`" in model-00001-of-00001.safetensors holds NaN at row 0, column 2`)
	}
}

func TestAnExportNeedsAWholeTokenizer(t *testing.T) {
	folder := synth.Must(t, "llama")
	folder.Put("tokenizer.json", []byte("version https://git-lfs.github.com/spec/v1\n"))
	for _, want := range []string{"tokenizer.json is a git-lfs pointer", "has no tokenizer"} {
		_, err := plan(t, folder, export.Options{Type: "int4"})
		fixture.WantError(t, err, want)
		folder.Remove("tokenizer.json")
	}
}

func TestConfigKeepsTheOlderNameOfItsType(t *testing.T) {
	folder := synth.Must(t, "gemma3", func(s *synth.Spec) { s.Config["torch_dtype"] = "float32" })
	config, err := tensor.ReadFile(written(t, mustPlan(t, folder, export.Options{Type: "bf16"})), convert.ConfigName)
	if fixture.Must(t, err); !bytes.Contains(config, []byte(`"torch_dtype": "bfloat16"`)) {
		t.Errorf("the config is %s", config)
	}
}

func TestAFolderWithAnotherCheckpointsFilesIsRefused(t *testing.T) {
	p := mustPlan(t, synth.Must(t, "llama"), export.Options{Type: "int4"})
	files, err := p.Files(2 << 20)
	fixture.Must(t, err)
	for _, c := range []struct {
		added          string
		built, refused bool
	}{
		{"README.md", false, false},
		{"LICENSE", true, false},
		{"head.safetensors", true, false},
		{"config.json", true, false},
		{"config.json", false, true},
		{"model.safetensors", true, true},
		{"model-00001-of-00007.safetensors", true, true},
		{"chat_template.json", true, true},
		{"hf_quant_config.json", false, true},
	} {
		folder := written(t, p)
		folder.Put(c.added, []byte("{}"))
		if err := export.CheckFolder(folder, files, c.built); (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), c.added) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestThe122BGeometryPlansItsSize(t *testing.T) {
	folder := synth.Must(t, "122b-a10b", func(s *synth.Spec) { s.Vision, s.FusedExperts = true, true })
	p := mustPlan(t, folder, export.Options{Type: "bf16", Rules: mixed.Rules[:2], GPUs: 4})
	var total int64
	for _, weight := range p.Tensors() {
		total += weight.Bytes()
	}
	if t.Log(strings.Join(p.Notes(), "\n")); total < 64<<30 || total > 68<<30 {
		t.Errorf("%d bytes are planned, want 64 to 68 GiB", total)
	}
	// 13 attention layers, each with one key and one value of 256 halves on a GPU.
	if note := p.Notes()[1]; !strings.Contains(note, "262144 tokens 3.25 GiB of 16-bit KV cache") {
		t.Error(note)
	}
}

func TestCalibrationLowersDivergence(t *testing.T) {
	source := tinyMoE(t)
	original := enginetest.Convert(t, source)
	// With a few hundred tokens, one that a router sends elsewhere would decide the mean.
	requests := slices.Repeat(enginetest.Requests(enginetest.Expected(t, "tiny-moe"), 64), 12)
	for i := range requests {
		requests[i].Sampling.Temperature, requests[i].Seed = 0.7, uint64(i)
	}
	answers, err := enginetest.Load(t, original, "cpu").Complete(t.Context(), engine.Job{Requests: requests})
	fixture.Must(t, err)
	var sequences [][]int32
	for i, answer := range answers {
		sequences = append(sequences, slices.Concat(requests[i].Prompt, answer.Tokens))
	}
	run := calibrate.Run{Device: enginetest.Open(t, "auto"), Model: original, Sequences: sequences}
	for _, typ := range []string{"int4:64", "nvfp4"} {
		options := export.Options{Type: typ, KVCache: true}
		calibrated := mustPlan(t, source, options)
		fixture.Must(t, run.Round(t.Context(), calibrated.Feedback(quantize.FileStore(t.TempDir()+"/rounded"))))
		fixture.Must(t, calibrated.CalibrateCache(t.Context(), run.Device, original, sequences))
		before, after := divergence(t, run, written(t, mustPlan(t, source, options))), divergence(t, run, written(t, calibrated))
		if t.Logf("%s: %.4f to %.4f", typ, before, after); !(after < 0.7*before) {
			t.Errorf("%s: divergence went from %v to %v", typ, before, after)
		}
		model := &tensor.Model{Tensors: calibrated.Tensors()}
		for _, name := range []string{"model.language_model.layers.3.self_attn.k_scale", "mtp.layers.0.self_attn.v_scale"} {
			if scale := values(t, model, name)[0]; scale < 0.001 || scale > 0.1 || configOf(t, calibrated).Cache["type"] != "float" {
				t.Errorf("%s is %v", name, scale)
			}
		}
	}
}

func divergence(t *testing.T, run calibrate.Run, exported tensor.Folder) float64 {
	t.Helper()
	var scored []calibrate.Stretch
	for i, sequence := range run.Sequences {
		scored = append(scored, calibrate.Stretch{Sequence: i, First: 1, End: len(sequence)})
	}
	d, err := run.Compare(t.Context(), enginetest.Convert(t, exported), scored)
	fixture.Must(t, err)
	return d.KL.Mean
}
