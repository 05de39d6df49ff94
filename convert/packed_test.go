package convert_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

type object = map[string]any

// A packer makes up one quantized matrix, value by value from the format's definition.
type packer struct {
	*rand.Rand
	module     string
	rows, cols int64
	stored     []tensor.Tensor
}

func draw[T any](p *packer, suffix string, typ tensor.Type, one func() T, shape ...int64) []T {
	values := make([]T, tensor.Tensor{Shape: shape}.Values())
	for i := range values {
		values[i] = one()
	}
	p.stored = append(p.stored, synth.Tensor(p.module+"."+suffix, typ, values, shape...))
	return values
}

func (p *packer) scales(suffix string, around float32, shape ...int64) []float32 {
	return draw(p, suffix, tensor.F32, func() float32 { return around * (0.5 + p.Float32()) }, shape...)
}

func e4m3(code byte) float32 {
	value := math.Ldexp(float64(8+code&7), int(code>>3&15)-10)
	if code>>3&15 == 0 {
		value = float64(code&7) / 512
	}
	return float32(value) * float32(1-2*int(code>>7))
}

type valueAt func(row, col int64) float32

func fp8(suffix string, tileRows, tileCols int64) func(*packer) valueAt {
	return func(p *packer) valueAt {
		codes := draw(p, "weight", tensor.F8E4M3, func() byte { return byte(p.IntN(127) + 128*p.IntN(2)) }, p.rows, p.cols)
		height, width := min(tileRows, p.rows), min(tileCols, p.cols)
		shape := []int64{(p.rows + height - 1) / height, (p.cols + width - 1) / width}
		across := shape[1]
		if tileRows == whole {
			shape = nil
		}
		scales := p.scales(suffix, 5e-4, shape...)
		return func(row, col int64) float32 { return e4m3(codes[row*p.cols+col]) * scales[row/height*across+col/width] }
	}
}

const whole = 1 << 30

func nvfp4(modelOpt bool) func(*packer) valueAt {
	return func(p *packer) valueAt {
		name, global := "weight", float32(0)
		if modelOpt {
			global = p.scales("weight_scale_2", 1e-3)[0]
			p.scales("input_scale", 1e-2)
		} else {
			name, global = "weight_packed", 1/p.scales("weight_global_scale", 1e3, 1)[0]
		}
		codes := draw(p, name, tensor.U8, func() byte { return byte(p.Uint32()) }, p.rows, p.cols/2)
		scales := draw(p, "weight_scale", tensor.F8E4M3, func() byte { return byte(p.IntN(104)) }, p.rows, p.cols/16)
		return func(row, col int64) float32 {
			i := row*p.cols + col
			code := codes[i/2] >> (i % 2 * 4) & 15
			return []float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code&7] * float32(1-2*int(code>>3)) * e4m3(scales[i/16]) * global
		}
	}
}

func integers(bits, group int64, asymmetric, shuffled bool) func(*packer) valueAt {
	return func(p *packer) valueAt {
		perWord, groups := 32/bits, max(p.cols/group, 1)
		field := func(word uint32, i int64) int { return int(word >> (i % perWord * bits) % (1 << bits)) }
		words := draw(p, "weight_packed", tensor.I32, p.Uint32, p.rows, p.cols/perWord)
		scales := p.scales("weight_scale", 0.2/float32(int(1)<<bits), p.rows, groups)
		p.stored = append(p.stored, synth.Tensor(p.module+".weight_shape", tensor.I64, []int64{p.rows, p.cols}, 2))
		var zeros []uint32
		if asymmetric {
			zeros = draw(p, "weight_zero_point", tensor.I32, p.Uint32, (p.rows+perWord-1)/perWord, groups)
		}
		var groupOf []int32
		if shuffled {
			groupOf = draw(p, "weight_g_idx", tensor.I32, func() int32 { return p.Int32N(int32(groups)) }, p.cols)
		}
		return func(row, col int64) float32 {
			g, zero := col/group, 1<<(bits-1)
			if shuffled {
				g = int64(groupOf[col])
			}
			if asymmetric {
				zero = field(zeros[row/perWord*groups+g], row)
			}
			return float32(field(words[(row*p.cols+col)/perWord], col)-zero) * scales[row*groups+g]
		}
	}
}

func compressed(format string, weights object) object {
	return object{
		"quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed",
		"config_groups": object{"group_0": object{"targets": []string{"Linear"}, "format": format, "weights": weights}},
	}
}

func packedInts(bits int, symmetric bool) object {
	return compressed("pack-quantized", object{"num_bits": bits, "type": "int", "symmetric": symmetric, "strategy": "group", "group_size": 128})
}

type form struct {
	config object
	pack   func(*packer) valueAt
}

var forms = map[string]form{
	"modelopt-nvfp4":   {object{"quant_method": "modelopt", "quant_algo": "NVFP4"}, nvfp4(true)},
	"compressed-nvfp4": {compressed("nvfp4-pack-quantized", object{"num_bits": 4, "type": "float", "group_size": 16}), nvfp4(false)},
	"modelopt-fp8":     {object{"quant_method": "modelopt", "quant_algo": "FP8"}, fp8("weight_scale", whole, whole)},
	"row-fp8":          {compressed("float-quantized", object{"num_bits": 8, "type": "float", "strategy": "channel"}), fp8("weight_scale", 1, whole)},
	"block-fp8":        {object{"quant_method": "fp8", "weight_block_size": []int{128, 128}}, fp8("weight_scale_inv", 128, 128)},
	"ragged-fp8":       {object{"quant_method": "fp8", "weight_block_size": []int{100, 96}}, fp8("weight_scale_inv", 100, 96)},
	"int4":             {packedInts(4, true), integers(4, 128, false, false)},
	"int4-asymmetric":  {packedInts(4, false), integers(4, 128, true, false)},
	"int4-reordered":   {packedInts(4, false), integers(4, 128, true, true)},
	"int8":             {packedInts(8, false), integers(8, 128, true, false)},
	"int8-row":         {compressed("pack-quantized", object{"num_bits": 8, "strategy": "channel"}), integers(8, whole, false, false)},
	"mixed": {object{"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": []string{"lm_head"}}, func(p *packer) valueAt {
		if pack := []func(*packer) valueAt{nvfp4(true), fp8("weight_scale", whole, whole), nil}[p.IntN(3)]; pack != nil {
			return pack(p)
		}
		values := p.scales("weight", 0.05, p.rows, p.cols)
		return func(row, col int64) float32 { return values[row*p.cols+col] }
	}},
}

// quantized returns a checkpoint whose projections have the form, and its twin in F32.
func quantized(tb testing.TB, geometry string, f form, changes ...func(*synth.Spec)) (packed, plain *synth.Folder) {
	tb.Helper()
	changes = append(changes, func(s *synth.Spec) { s.FusedExperts = false })
	plain = synth.Must(tb, geometry, changes...)
	packed = synth.Must(tb, geometry, append(changes, func(s *synth.Spec) { s.Quantization = f.config })...)
	var stored, twins []tensor.Tensor
	random := rand.New(rand.NewPCG(1, 2))
	for _, t := range open(tb, plain).Tensors {
		if !strings.Contains(t.Name, "proj") || len(t.Shape) != 2 {
			stored, twins = append(stored, t), append(twins, t)
			continue
		}
		p := &packer{Rand: random, module: strings.TrimSuffix(t.Name, ".weight"), rows: t.Shape[0], cols: t.Cols()}
		at, values := f.pack(p), make([]float32, 0, t.Values())
		for row := range p.rows {
			for col := range p.cols {
				values = append(values, at(row, col))
			}
		}
		stored, twins = append(stored, p.stored...), append(twins, synth.Tensor(t.Name, tensor.F32, values, t.Shape...))
	}
	fixture.Must(tb, packed.PutTensors(stored, 2))
	fixture.Must(tb, plain.PutTensors(twins, 1))
	return packed, plain
}

// values reads a weight a few rows at a time, with its tensor scale applied.
func values(t *testing.T, model *tensor.Model, name string) []float32 {
	t.Helper()
	source, found := quantize.SourceOf(model, name)
	if !found {
		t.Fatalf("no tensor %s", name)
	}
	all := make([]float32, source.Values())
	for first, n := int64(0), int64(0); first < source.RowCount(); first += n {
		n = min(77, source.ExpertRows()-first%source.ExpertRows())
		fixture.Must(t, source.Read(first, all[first*source.Cols():][:n*source.Cols()]))
	}
	return all
}

func TestQuantizedCheckpointsEqualTheirValues(t *testing.T) {
	f32 := tensor.F32
	for name, f := range forms {
		t.Run(name, func(t *testing.T) {
			geometry := "llama"
			if name == "mixed" || name == "modelopt-nvfp4" {
				geometry = "qwen35moe"
			}
			packed, plain := quantized(t, geometry, f)
			got, want := convertWith(t, packed, convert.Options{Type: &f32}), convertWith(t, plain, convert.Options{Type: &f32})
			near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 3e-7*math.Abs(float64(b)) }
			for _, w := range want.Model.Tensors {
				if !slices.EqualFunc(values(t, got.Model, w.Name), values(t, want.Model, w.Name), near) {
					t.Errorf("%s differs", w.Name)
				}
			}
		})
	}
}

func TestNVFP4StaysNVFP4OutsideTheHead(t *testing.T) {
	packed, _ := quantized(t, "qwen35", forms["compressed-nvfp4"])
	result := convertWith(t, packed, convert.Options{})
	for name, want := range map[string]tensor.Type{"blk.0.ssm_out": tensor.NVFP4, "blk.3.attn_q": tensor.NVFP4, "blk.4.attn_q": tensor.BF16} {
		weight, _ := result.Model.Tensor(name + ".weight")
		if _, scaled := result.Model.Tensor(name + ".scale"); weight.Type != want || scaled != (want == tensor.NVFP4) {
			t.Errorf("%s is %v, with scale: %v", name, weight.Type, scaled)
		}
	}
	if len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "7 NVFP4 tensors") {
		t.Errorf("notes are %q", result.Notes)
	}
	if names, _ := tensor.Lookup[[]string](result.Model.Metadata, "general.tensor_extra.name"); !slices.Contains(names, "blk.0.ssm_out.weight") {
		t.Errorf("8-bit activations are asked for %q", names)
	}
}

// BenchmarkImport reads one quantized matrix from memory, on one core.
func BenchmarkImport(b *testing.B) {
	for _, name := range []string{"modelopt-nvfp4", "block-fp8", "int4", "int8"} {
		b.Run(name, func(b *testing.B) {
			packed, _ := quantized(b, "llama", forms[name], setting("intermediate_size", 4096), setting("hidden_size", 2048), setting("num_hidden_layers", 1))
			matrix, _ := convertWith(b, packed, convert.Options{}).Model.Tensor("blk.0.ffn_down.weight")
			const rows = 64
			dst := make([]byte, rows*matrix.RowBytes())
			for b.Loop() {
				for first := int64(0); first < matrix.RowCount(); first += rows {
					fixture.Must(b, matrix.Rows.ReadRows(first, rows, dst))
				}
			}
			b.ReportMetric(float64(matrix.Values())*float64(b.N)/b.Elapsed().Seconds()/1e6, "Mweights/s")
		})
	}
}
