package quantize_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

type config = map[string]any

// synthetic returns a seeded model of a geometry, with some of its config replaced.
func synthetic(t *testing.T, geometry string, changes config) *tensor.Model {
	t.Helper()
	model, err := convert.Load(synth.Must(t, geometry, func(s *synth.Spec) {
		for key, value := range changes {
			s.Config[key] = value
		}
	}), "")
	fixture.Must(t, err)
	return model
}

func mustPlan(t *testing.T, model *tensor.Model, opts quantize.Options) *quantize.Plan {
	t.Helper()
	plan, err := quantize.New(model, opts)
	fixture.Must(t, err)
	return plan
}

// valuesOf returns a weight as an engine sees it, with its scale applied.
func valuesOf(t *testing.T, model *tensor.Model, name string) []float32 {
	t.Helper()
	source, found := quantize.SourceOf(model, name)
	if !found {
		t.Fatalf("no tensor %s", name)
	}
	values, each := make([]float32, source.Values()), source.ExpertRows()*source.Cols()
	for expert := range quantize.Experts(source.Tensor) {
		fixture.Must(t, source.Read(expert*source.ExpertRows(), values[expert*each:][:each]))
	}
	return values
}

// rewrite changes the values of one of a model's tensors.
func rewrite(t *testing.T, model *tensor.Model, name string, change func(values []float32)) {
	t.Helper()
	values := valuesOf(t, model, name)
	change(values)
	data := make([]byte, 0, 4*len(values))
	for _, x := range values {
		bits := math.Float32bits(x)
		data = append(data, byte(bits), byte(bits>>8), byte(bits>>16), byte(bits>>24))
	}
	i := slices.IndexFunc(model.Tensors, func(w tensor.Tensor) bool { return w.Name == name })
	model.Tensors[i] = tensor.InMemory(name, tensor.F32, model.Tensors[i].Shape, data)
}

// relativeError weighs each column's squared error by weights, which repeat.
func relativeError(got, want []float32, weights ...float32) float64 {
	var missed, norm float64
	for i, x := range want {
		weight := 1.0
		if weights != nil {
			weight = float64(weights[i%len(weights)])
		}
		missed += weight * float64(got[i]-x) * float64(got[i]-x)
		norm += weight * float64(x) * float64(x)
	}
	return math.Sqrt(missed / max(norm, 1e-300))
}

func TestReferenceEqualsLlamaQuantize(t *testing.T) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		model, err := convert.Load(fixture.Folder(t, fixture.Checkpoint(t, name)), "")
		fixture.Must(t, err)
		for typ, file := range map[string]string{"q4_k_m": ".q4_k_m.tsv", "NVFP4": ".nvfp4-plain.tsv"} {
			fixture.CheckTable(t, mustPlan(t, model, quantize.Options{Type: typ, Reference: true}).Model, name+file)
		}
	}
}

func TestPublishedLayouts(t *testing.T) {
	for geometry, want := range map[string][2]int64{"9b": {442, 5_431_365_632}, "35b-a3b": {753, 20_177_048_064}} {
		plan := mustPlan(t, synthetic(t, geometry, nil), quantize.Options{Type: "nvfp4", NoTensorScales: true})
		if got := [2]int64{int64(len(plan.Model.Tensors)), plan.Bytes()}; got != want {
			t.Errorf("%s: got %d tensors and bytes, want %d", geometry, got, want)
		}
	}
}

func TestChoices(t *testing.T) {
	const down0, down1, embeddings = "blk.0.ffn_down.weight", "blk.1.ffn_down.weight", "token_embd.weight"
	type types = map[string]tensor.Type
	for name, c := range map[string]struct {
		config config
		opts   quantize.Options
		want   types
		note   string
	}{
		"a rule equal to the base wins over the mix": {opts: quantize.Options{Type: "q4_k_m", Rules: []string{"ffn_down=q4_k"}}, want: types{down1: tensor.Q4K}},
		"the first rule wins":                        {opts: quantize.Options{Type: "Q4_K", Rules: []string{`BLK\.0\.ffn=Q8_0`, "ffn_down = q5_k"}}, want: types{down0: tensor.Q8_0, down1: tensor.Q5K}},
		"a rule moves no other tensor":               {opts: quantize.Options{Type: "q4_k_m", Rules: []string{`0\.ffn_down=f16`}}, want: types{down0: tensor.F16, down1: tensor.Q6K}},
		"explicit ends":                              {opts: quantize.Options{Type: "nvfp4", Embeddings: "q8_0", Output: "nvfp4"}, want: types{embeddings: tensor.Q8_0, "output.weight": tensor.NVFP4}},
		"tied embeddings take the output type":       {config: config{"tie_word_embeddings": true}, opts: quantize.Options{Type: "q4_0", Output: "q8_0"}, want: types{embeddings: tensor.Q8_0}},
		"rows of 320":                                {config: config{"intermediate_size": 320}, opts: quantize.Options{Type: "q4_k_m"}, want: types{down0: tensor.Q5_0, down1: tensor.Q8_0}, note: "Q4_K falls back to Q5_0: " + down0},
		"rows of 288":                                {config: config{"intermediate_size": 288}, opts: quantize.Options{Type: "nvfp4"}, want: types{down0: tensor.Q8_0}, note: "NVFP4 falls back to Q8_0: blk.{0-1}.ffn_down.weight"},
		"rows of 80":                                 {config: config{"intermediate_size": 80}, opts: quantize.Options{Type: "nvfp4"}, want: types{down0: tensor.F16}, note: "NVFP4 falls back to F16"},
		"memra lacks Q5_0":                           {config: config{"intermediate_size": 320}, opts: quantize.Options{Type: "q4_k_m", Engine: "memra"}, want: types{down0: tensor.Q8_0}},
		"memra gathers no Q4_0":                      {opts: quantize.Options{Type: "q4_0", Engine: "memra"}, want: types{embeddings: tensor.Q5K, down0: tensor.Q4_0}},
		"floats":                                     {opts: quantize.Options{Type: "f16"}, want: types{embeddings: tensor.F16, "output_norm.weight": tensor.F32}, note: "16.01 bits per weight"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := mustPlan(t, synthetic(t, "llama", c.config), c.opts)
			got := types{}
			for name := range c.want {
				w, _ := plan.Model.Tensor(name)
				got[name] = w.Type
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
			if notes := strings.Join(plan.Notes(), "\n"); !strings.Contains(notes, c.note) {
				t.Errorf("notes %q lack %q", notes, c.note)
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	model := synthetic(t, "llama", nil)
	for message, opts := range map[string]quantize.Options{
		"choose one of nvfp4":        {Type: "q4"},
		`"ffn_dwon=q8_0" decides no`: {Type: "q4_0", Rules: []string{"ffn_dwon=q8_0"}},
		`"attn_norm=f16" decides no`: {Type: "q4_0", Rules: []string{"attn_norm=f16"}},
		`"token=q8_0" decides no`:    {Type: "q4_0", Embeddings: "q6_k", Rules: []string{"token=q8_0"}},
		"REGEXP=TYPE":                {Type: "q4_0", Rules: []string{"ffn_down"}},
		"missing closing":            {Type: "q4_0", Rules: []string{"(=q8_0"}},
		"one tensor's type":          {Type: "q4_0", Output: "q4_k_m"},
		"does not write IQ2_XS":      {Type: "q4_0", Output: "iq2_xs"},
		"memra does not run Q5_0":    {Type: "q5_0", Engine: "memra"},
		"token_embd.weight as F16":   {Type: "q8_0", Engine: "memra", Embeddings: "f16"},
		"use export":                 {Type: "q8_0", Engine: "vllm"},
		"unknown engine":             {Type: "q8_0", Engine: "llama"},
	} {
		_, err := quantize.New(model, opts)
		fixture.WantError(t, err, message)
	}
}

func TestTensorScalesArePortable(t *testing.T) {
	whole := synthetic(t, "qwen35moe", nil)
	draft := whole.Clone()
	draft.Tensors = slices.DeleteFunc(draft.Tensors, func(w tensor.Tensor) bool {
		block, _ := tensor.BlockOf(w.Name)
		return block >= 0 && block < 4
	})
	unknown := whole.Clone()
	unknown.Metadata.Set("general.architecture", "novel")
	all := quantize.Options{Type: "nvfp4", Embeddings: "nvfp4", Output: "nvfp4"}
	off := all
	off.NoTensorScales = true
	asked := []string{"output", "token_embd", "blk.0.ssm_out", "blk.0.ffn_up_exps", "blk.0.ffn_up", "blk.1.attn_v", "blk.4.attn_q", "blk.4.nextn.eh_proj"}
	for name, c := range map[string]struct {
		model *tensor.Model
		opts  quantize.Options
		want  map[string]int64
	}{
		"trunk with head":      {whole, all, map[string]int64{"output": 1, "blk.0.ssm_out": 1, "blk.0.ffn_up_exps": 12}},
		"draft":                {draft, all, map[string]int64{"output": 1, "blk.4.attn_q": 1}},
		"qwen2":                {synthetic(t, "qwen2", nil), all, map[string]int64{"blk.1.attn_v": 1}},
		"switched off":         {whole, off, map[string]int64{}},
		"other types":          {whole, quantize.Options{Type: "q4_k_m"}, map[string]int64{}},
		"unknown architecture": {unknown, all, map[string]int64{}},
	} {
		plan, got := mustPlan(t, c.model, c.opts), map[string]int64{}
		for _, stem := range asked {
			if scale, found := plan.Model.Tensor(stem + ".scale"); found {
				got[stem] = scale.Values()
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestMetadata(t *testing.T) {
	model := synthetic(t, "llama", nil)
	model.Metadata.Set("quantize.imatrix.file", "/home/someone/imatrix.dat")
	plan := mustPlan(t, model, quantize.Options{Type: "q8_0", Rules: []string{`1\.attn_[qk]=nvfp4`}})
	want := tensor.Metadata{
		{Key: "general.tensor_extra.name", Value: []string{"blk.1.attn_k.weight", "blk.1.attn_q.weight"}},
		{Key: "general.tensor_extra.prec_a4", Value: []bool{false, false}},
	}
	if diff := cmp.Diff(want, plan.Model.Metadata[len(model.Metadata)-1:]); diff != "" {
		t.Error(diff)
	}
	again := mustPlan(t, plan.Model, quantize.Options{Type: "nvfp4", Requantize: true, FourBitActivations: true}).Model.Metadata
	if fileType, _ := again.Int("general.file_type"); fileType != 39 || len(again) != len(model.Metadata)-1 {
		t.Errorf("file type %d and %d keys, want 39 and %d", fileType, len(again), len(model.Metadata)-1)
	}
}

func TestRequantizing(t *testing.T) {
	const name = "blk.0.ffn_up_exps.weight"
	first := mustPlan(t, synthetic(t, "qwen3moe", nil), quantize.Options{Type: "q8_0"}).Model
	if _, err := quantize.New(first, quantize.Options{Type: "q4_0"}); !errors.Is(err, quantize.ErrQuantized) {
		t.Errorf("got %v without the flag", err)
	}

	source := synthetic(t, "qwen35moe", nil)
	scaled := mustPlan(t, source, quantize.Options{Type: "nvfp4", Output: "nvfp4"}).Model
	if diff := cmp.Diff(fixture.Table(t, scaled), fixture.Table(t, mustPlan(t, scaled, quantize.Options{Type: "nvfp4"}).Model)); diff != "" {
		t.Errorf("NVFP4 did not pass through: %s", diff)
	}
	_, err := quantize.New(scaled, quantize.Options{Type: "nvfp4", NoTensorScales: true})
	fixture.WantError(t, err, "a tensor scale that this file cannot keep")

	folded := mustPlan(t, scaled, quantize.Options{Type: "q8_0", Requantize: true}).Model
	if len(folded.Tensors) != len(source.Tensors) {
		t.Errorf("%d tensors after folding the scales in, want %d", len(folded.Tensors), len(source.Tensors))
	}
	if got := relativeError(valuesOf(t, folded, name), valuesOf(t, source, name)); got > 0.09 {
		t.Errorf("error %g after folding", got)
	}
}

func TestAwkwardWeights(t *testing.T) {
	const name = "blk.0.ffn_up.weight"
	for title, change := range map[string]func([]float32){
		"tiny": func(x []float32) {
			for i := range x {
				x[i] /= 10
			}
		},
		"outlier": func(x []float32) { x[777] = 100 },
		"zeros":   func(x []float32) { clear(x) },
	} {
		model := synthetic(t, "llama", nil)
		rewrite(t, model, name, change)
		got, want := valuesOf(t, mustPlan(t, model, quantize.Options{Type: "nvfp4"}).Model, name), valuesOf(t, model, name)
		if whole, rest := relativeError(got, want), relativeError(got[1024:], want[1024:]); !(whole < 0.085 && rest < 0.085) {
			t.Errorf("%s: error %g, and %g away from the first rows", title, whole, rest)
		}
	}
}

func TestNaNIsRefusedWithItsPosition(t *testing.T) {
	for name, position := range map[string]string{"blk.1.ffn_down.weight": "row 0, column 200", "blk.0.attn_norm.weight": "row 0, column 200"} {
		for _, typ := range []string{"nvfp4", "q4_k_m", "f32"} {
			model := synthetic(t, "llama", nil)
			rewrite(t, model, name, func(x []float32) { x[200] = float32(math.NaN()) })
			w, _ := mustPlan(t, model, quantize.Options{Type: typ}).Model.Tensor(name)
			_, err := w.ReadAll()
			fixture.WantError(t, err, `"`+name+`" holds NaN at `+position)
		}
	}
}

func TestEmptyStacksAndScalesDoNotPanic(t *testing.T) {
	if experts := quantize.Experts(tensor.Tensor{Shape: []int64{2, 0, 256}}); experts != 1 {
		t.Errorf("an empty stack has %d experts", experts)
	}
	source, _ := quantize.SourceOf(&tensor.Model{Tensors: []tensor.Tensor{
		synth.Tensor("a.weight", tensor.F32, []float32{}, 1, 4), synth.Tensor("a.scale", tensor.F32, []float32{}, 0),
	}}, "a.weight")
	fixture.WantError(t, source.Read(0, make([]float32, 4)), "has 0 scales for 1 matrices")
}

type measurer interface {
	MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error)
}

// checkRows compares a tensor's own account of its error with a direct one, and its
// bytes in pieces that straddle experts with its bytes as a whole.
func checkRows(t *testing.T, model, source *tensor.Model, name string) {
	t.Helper()
	w, _ := model.Tensor(name)
	whole, err := w.ReadAll()
	fixture.Must(t, err)
	var sums codec.Stats
	pieces := make([]byte, len(whole))
	for first := int64(0); first < w.RowCount(); first += 100 {
		missed, norm, err := w.Rows.(measurer).MeasureRows(first, min(100, w.RowCount()-first), pieces[first*w.RowBytes():])
		fixture.Must(t, err)
		sums.Add(codec.Stats{SquaredError: missed, SquaredNorm: norm})
	}
	if !slices.Equal(whole, pieces) {
		t.Errorf("%s: bytes depend on which rows are read together", name)
	}
	if got, want := sums.RelativeError(), relativeError(valuesOf(t, model, name), valuesOf(t, source, name)); math.Abs(got/want-1) > 1e-4 {
		t.Errorf("%s reports an error of %g, and has %g", name, got, want)
	}
}

func TestMeasuredError(t *testing.T) {
	source := synthetic(t, "qwen35moe", nil)
	for _, typ := range []string{"nvfp4", "q4_k_m"} {
		checkRows(t, mustPlan(t, source, quantize.Options{Type: typ}).Model, source, "blk.1.ffn_down_exps.weight")
	}
}
