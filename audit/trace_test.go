package audit

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// Each case stores changed weights, and compares the result with the unchanged ones.
func TestVerdicts(t *testing.T) {
	const rows, cols = 48, 512
	random := rand.New(rand.NewPCG(1, 2))
	weights, importance := make([]float32, rows*cols), make([]float32, cols)
	for i := range weights {
		weights[i], importance[i%cols] = float32(0.02*random.NormFloat64()), float32(math.Exp(2*random.NormFloat64()))
	}
	noise := func(sigma float64) func([]float32) {
		return func(w []float32) {
			for i := range w {
				w[i] += float32(sigma * random.NormFloat64())
			}
		}
	}
	for _, typ := range []tensor.Type{tensor.NVFP4, tensor.Q4K, tensor.Q6K, tensor.Q3K, tensor.Q4_0, tensor.Q5_1, tensor.IQ4XS} {
		for name, test := range map[string]struct {
			change func(w []float32)
			opts   codec.Options
			want   []Verdict
		}{
			"reference":      {nil, codec.Options{Reference: true}, []Verdict{Exact}},
			"our search":     {nil, codec.Options{}, []Verdict{Exact}},
			"imatrix":        {nil, codec.Options{Importance: importance}, []Verdict{Consistent}},
			"tuned by 1%":    {noise(0.0002), codec.Options{}, []Verdict{Near}},
			"unrelated":      {func(w []float32) { slices.Reverse(w) }, codec.Options{}, []Verdict{Foreign}},
			"all doubled":    {func(w []float32) { double(w) }, codec.Options{}, []Verdict{Foreign}},
			"a row doubled":  {func(w []float32) { double(w[40*cols:][:cols]) }, codec.Options{}, []Verdict{Near, Foreign}},
			"a row zeroed":   {func(w []float32) { clear(w[40*cols:][:cols]) }, codec.Options{}, []Verdict{Near, Foreign}},
			"one sign moved": {func(w []float32) { w[slices.Index(w, slices.Max(w))] *= -1 }, codec.Options{}, []Verdict{Near, Foreign}},
		} {
			changed, stored := slices.Clone(weights), make([]byte, typ.Bytes(rows*cols))
			if test.change != nil {
				test.change(changed)
			}
			_, err := codec.Encode(typ, changed, cols, stored, test.opts)
			fixture.Must(t, err)
			found, err := block{typ: typ, cols: cols, stored: stored, want: weights}.examine()
			if got := found.verdict(typ); err != nil || !slices.Contains(test.want, got) {
				t.Errorf("%v, %s: %s (%+v, %v), want %v", typ, name, got, found, err, test.want)
			}
		}
	}
}

func TestASampledRowThatFeedbackMovedFarIsNotForeign(t *testing.T) {
	const rows, cols = 512, 256
	random, weights := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*cols)
	for i := range weights {
		weights[i] = float32(random.NormFloat64())
	}
	as := func(name string, typ tensor.Type, values []float32) quantize.Source {
		data := make([]byte, typ.Bytes(rows*cols))
		_, err := codec.Encode(typ, values, cols, data, codec.Options{})
		fixture.Must(t, err)
		return quantize.Source{Tensor: tensor.InMemory(name, typ, []int64{rows, cols}, data)}
	}
	sampling := Sampling{Rows: 2, Seed: 1}
	for _, test := range []struct {
		name  string
		moved int
		want  Verdict
	}{{"blk.0.ffn_up.weight", 1, Near}, {"blk.0.ffn_up.weight", 200, Foreign}, {"blk.0.ffn_gate.weight", 1, Foreign}} {
		origin, changed := as(test.name, tensor.F32, weights), slices.Clone(weights)
		sampled := int(sampling.ranges([]tensor.Tensor{origin.Tensor})[0].first)
		double(changed[sampled*cols:][:test.moved*cols])
		found, err := sampling.compare(t.Context(), []pair{{stored: as(test.name, tensor.Q4K, changed), origin: origin}}, nil)
		if fixture.Must(t, err); found[0].verdict(tensor.Q4K) != test.want {
			t.Errorf("%+v: got %s", test, found[0].verdict(tensor.Q4K))
		}
	}
}

func double(values []float32) {
	for i := range values {
		values[i] *= 2
	}
}

func save(t *testing.T, model *tensor.Model) string {
	var file bytes.Buffer
	fixture.Must(t, gguf.Write(&file, model))
	path := filepath.Join(t.TempDir(), "model.gguf")
	write(t, path, file.Bytes())
	return path
}

// tally counts the tensors of the trunk and of the head by verdict.
func tally(t *testing.T, path string, opts TraceOptions) map[string]int {
	t.Helper()
	trace, err := TraceFile(t.Context(), path, opts)
	fixture.Must(t, err)
	counts := map[string]int{}
	for _, traced := range trace.Tensors {
		if part := "trunk "; !isScale(traced.Name) {
			if strings.HasPrefix(traced.Name, "blk.4.") {
				part = "head "
			}
			counts[part+string(traced.Verdict)]++
		}
	}
	return counts
}

func TestTraceAGraft(t *testing.T) {
	b := build(t, "builtin:tiny-tuned", "  - {id: grafted, file: grafted.gguf, graft: {onto: serving, donor: 'builtin:tiny-base'}}")
	for sources, want := range map[string]map[string]int{
		"builtin:tiny-tuned":                   {"trunk exact": 56, "head foreign": 15},
		"builtin:tiny-base builtin:tiny-tuned": {"trunk exact": 56, "head exact": 15},
		"builtin:tiny-base":                    {"trunk foreign": 56, "head exact": 15},
	} {
		if diff := cmp.Diff(want, tally(t, b.path("grafted.gguf"), TraceOptions{Sources: strings.Fields(sources)})); diff != "" {
			t.Errorf("against %s (-want +got):\n%s", sources, diff)
		}
	}
}

func TestTraceAMaskedDraftOfExperts(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-moe")
	model, err := convert.Load(fixture.Folder(t, dir), "")
	fixture.Must(t, err)
	embedding, _ := model.Tensor(embeddingName)
	head := embedding.Gather([]int32{7, 3, 2000})
	head.Name = outputName
	ids, err := binary.Append(nil, binary.LittleEndian, []int64{7, 3, 2000})
	fixture.Must(t, err)
	model.Tensors = slices.DeleteFunc(model.Tensors, func(t tensor.Tensor) bool { return !strings.HasPrefix(t.Name, "blk.4.") })
	model.Tensors = append(model.Tensors, head, tensor.InMemory(idsName, tensor.I64, []int64{3}, ids))
	plan, err := quantize.New(model, quantize.Options{Type: "nvfp4", Output: "nvfp4"})
	fixture.Must(t, err)
	for _, sampling := range []Sampling{{}, {Rows: 3}} {
		got := tally(t, save(t, plan.Model), TraceOptions{Sources: []string{dir}, Sampling: sampling})
		if diff := cmp.Diff(map[string]int{"head exact": 20, "trunk exact": 1, "trunk unchecked": 1}, got); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", sampling, diff)
		}
	}
	// A factor beside a weight changes its values, whatever its bytes are.
	for _, factor := range [][]byte{{0, 0, 0, 0}, {0, 0, 0, 0x40}} {
		scaled := model.Clone()
		scaled.Tensors = append(scaled.Tensors, tensor.InMemory("output.scale", tensor.F32, []int64{1}, factor))
		if got := tally(t, save(t, scaled), TraceOptions{Sources: []string{dir}}); got["trunk foreign"] != 1 {
			t.Errorf("with the factor %v: %v", factor, got)
		}
	}
}
