package engine_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

func TestBadModelsAreRefused(t *testing.T) {
	good := enginetest.Model(t, "tiny-base")
	set := func(key string, value any) func(*tensor.Model) {
		return func(m *tensor.Model) { m.Metadata.Set(key, value) }
	}
	remove := func(key string) func(*tensor.Model) {
		return func(m *tensor.Model) { m.Metadata.Delete(key) }
	}
	add := func(name string, size int64) func(*tensor.Model) {
		return func(m *tensor.Model) {
			m.Tensors = append(m.Tensors, synth.Tensor(name, tensor.F32, []float32{1}, size))
		}
	}
	for want, change := range map[string]func(*tensor.Model){
		"qwen35.context_length is missing":        remove("qwen35.context_length"),
		"rms_epsilon is not a float32":            remove("qwen35.attention.layer_norm_rms_epsilon"),
		"rope.freq_base is not a float32":         set("qwen35.rope.freq_base", 1e7),
		"rope.scaling.factor is not a float32":    set("qwen35.rope.scaling.type", "linear"),
		"head_count_kv is not one integer":        set("qwen35.attention.head_count_kv", []int32{1, 1}),
		"no use for tensor blk.2.":                set("qwen35.nextn_predict_layers", uint32(3)),
		"no rotary positions":                     set("qwen35.rope.dimension_count", uint32(0)),
		"no use for tensor blk.3.":                set("qwen35.block_count", uint32(4)),
		"tensor blk.5.attn_q_norm.weight is miss": set("qwen35.block_count", uint32(1<<24)),
		"no use for tensor blk.0.attn_norm.bias":  add("blk.0.attn_norm.bias", 256),
		"no use for tensor token_embd.scale":      add("token_embd.scale", 1),
		"has type I32, which": func(m *tensor.Model) {
			m.Tensors[slices.IndexFunc(m.Tensors, func(t tensor.Tensor) bool { return t.Name == "token_embd.weight" })].Type = tensor.I32
		},
		`architecture is "mamba"`:             set("general.architecture", "mamba"),
		"embedding_length is not one integer": set("qwen35.embedding_length", "wide"),
		"qwen35.block_count is 4000000000":    set("qwen35.block_count", uint32(4e9)),
		"ffn_gate.weight has shape [512 256]": set("qwen35.feed_forward_length", uint32(1024)),
		"attention heads have 80 values":      set("qwen35.attention.key_length", uint32(80)),
		`scales rotary positions by "yarn"`:   set("qwen35.rope.scaling.type", "yarn"),
		"contradict each other":               set("qwen35.attention.head_count_kv", uint32(3)),
		"tensor blk.2.ssm_out.weight is missing: g": func(m *tensor.Model) {
			m.Tensors = slices.DeleteFunc(m.Tensors, func(t tensor.Tensor) bool { return t.Name == "blk.2.ssm_out.weight" })
		},
	} {
		model := good.Clone()
		change(model)
		_, err := engine.ReadGeometry(model)
		fixture.WantError(t, err, want)
	}
	_, err := engine.Load(t.Context(), &tensor.Model{}, engine.Options{Device: "cpu"})
	fixture.WantError(t, err, `architecture is ""`)
}

func TestActivationScalesAreLeftAlone(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	for _, name := range []string{"blk.3.attn_q.input_scale", "blk.3.attn_k.k_scale", "blk.3.attn_v.v_scale"} {
		model.Tensors = append(model.Tensors, synth.Tensor(name, tensor.F32, []float32{1}, 1))
	}
	_, err := engine.ReadGeometry(model)
	fixture.Must(t, err)
}

func TestALinearFactorNeedsNoType(t *testing.T) {
	for _, key := range []string{"rope.scaling.factor", "rope.scale_linear"} {
		model := enginetest.Convert(t, synth.Must(t, "llama"))
		model.Metadata.Set(model.Key(key), float32(4))
		if g, err := engine.ReadGeometry(model); err != nil || g.Attention.Frequencies[0] != 0.25 {
			t.Errorf("%s: frequencies are %v (%v), want 0.25 first", key, g.Attention.Frequencies, err)
		}
	}
}

func TestASlidingWindowEndsTheContext(t *testing.T) {
	model := enginetest.Convert(t, synth.Must(t, "mistral", func(s *synth.Spec) { s.Config["sliding_window"] = 8 }))
	job := engine.Job{Requests: []engine.Request{{Prompt: make([]int32, 9), MaxTokens: 1}}}
	fixture.WantError(t, enginetest.Load(t, model, "cpu").Generate(t.Context(), job), "context of 8")
}

func TestBadHeadsAreRefused(t *testing.T) {
	base := enginetest.Model(t, "tiny-base")
	e := enginetest.Load(t, enginetest.Model(t, "tiny-tuned"), "cpu")
	if _, err := e.LoadHead(engine.HeadOptions{}); !errors.Is(err, engine.ErrNoHead) {
		t.Errorf("error is %v, want ErrNoHead", err)
	}
	for want, options := range map[string]engine.HeadOptions{
		"2 of 6 experts, and the trunk has": {Draft: enginetest.Model(t, "tiny-moe")},
		"token 5000 is outside":             {Draft: base, Ranks: []int32{1, 5000}},
		"unknown hidden-state convention":   {Draft: base, Hidden: "sideways"},
	} {
		_, err := e.LoadHead(options)
		fixture.WantError(t, err, want)
	}
}

func TestDeviceNames(t *testing.T) {
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cpu:0"} {
		_, err := engine.OpenDevice(name)
		fixture.WantError(t, err, "unknown device")
	}
	if count, _ := cuda.Count(); count == 0 {
		_, err := engine.OpenDevice("cuda")
		fixture.WantError(t, err, "no CUDA device", "--device cpu")
		if engine.IsGPU(enginetest.Open(t, "auto")) {
			t.Error("auto did not pick the CPU")
		}
	}
}

// widest records the most sequences that shared a step.
type widest struct {
	backend.Backend
	sequences int
}

func (w *widest) SetBatch(spans []backend.Span) {
	w.sequences = max(w.sequences, len(spans))
	w.Backend.SetBatch(spans)
}

func TestBatchFollowsMemory(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	run := func(budget int64) (int, error) {
		device := &widest{Backend: cpu.New()}
		e, err := engine.LoadOn(t.Context(), []backend.Backend{device}, model, engine.Options{Memory: budget})
		if err != nil {
			return 0, err
		}
		defer func() { fixture.Must(t, e.Close()) }()
		err = e.Generate(t.Context(), engine.Job{Requests: slices.Repeat([]engine.Request{{Prompt: []int32{1}, MaxTokens: 2}}, 40)})
		return device.sequences, err
	}
	if sequences, err := run(0); err != nil || sequences != 40 {
		t.Errorf("with no budget: %d sequences, %v; want 40", sequences, err)
	}
	if sequences, err := run(56 << 20); err != nil || sequences < 2 || sequences > 20 {
		t.Errorf("with 56 MiB: %d sequences, %v; want 2 to 20", sequences, err)
	}
	_, err := run(20 << 20)
	fixture.WantError(t, err, "the model needs 41 MiB", "has 20 MiB")
}

func TestAHeadCountsAgainstTheBudget(t *testing.T) {
	// This leaves room for the head or for a request, but not for both.
	e, err := engine.Load(t.Context(), enginetest.Model(t, "tiny-base"), engine.Options{Device: "cpu", Memory: 43 << 20})
	fixture.Must(t, err)
	defer func() { fixture.Must(t, e.Close()) }()
	head, err := e.LoadHead(engine.HeadOptions{})
	fixture.Must(t, err)
	job := engine.Job{Requests: []engine.Request{{Prompt: []int32{1}, MaxTokens: 2}}, Head: head}
	complete(t, e, job)
	job.K = 1
	fixture.WantError(t, e.Generate(t.Context(), job), "the longest request needs")
}

func TestOddSizesAreRefusedOrRun(t *testing.T) {
	good, ran := enginetest.Model(t, "tiny-moe"), 0
	for _, entry := range good.Metadata {
		if !strings.HasPrefix(entry.Key, good.Key("")) {
			continue
		}
		for _, value := range []any{uint32(0), uint32(1), uint32(3), uint32(6), uint32(1 << 24), int32(-1), float32(1e-40)} {
			model := good.Clone()
			model.Metadata.Set(entry.Key, value)
			g, err := engine.ReadGeometry(model)
			if want, _ := engine.ReadGeometry(good); err != nil || reflect.DeepEqual(g, want) {
				continue
			}
			t.Run(fmt.Sprint(entry.Key, "=", value), func(t *testing.T) {
				ran++
				job := engine.Job{Requests: []engine.Request{{Prompt: []int32{1, 2}, MaxTokens: 2}}}
				if err := enginetest.Load(t, model, "cpu").Generate(t.Context(), job); g.Context > 2 && err != nil && !errors.Is(err, engine.ErrNotFinite) {
					t.Errorf("the headers passed, and then: %v", err)
				}
			})
		}
	}
	if ran == 0 {
		t.Error("no changed model ran")
	}
}
