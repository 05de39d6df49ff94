package engine_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

func TestBadModelsAreRefused(t *testing.T) {
	good := enginetest.Model(t, "tiny-base")
	set := func(key string, value any) func(*tensor.Model) {
		return func(m *tensor.Model) { m.Metadata.Set(key, value) }
	}
	for want, change := range map[string]func(*tensor.Model){
		`architecture is "mamba"`:             set("general.architecture", "mamba"),
		"qwen35.embedding_length is missing":  set("qwen35.embedding_length", "wide"),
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
		_, err := engine.Load(t.Context(), model, engine.Options{Device: "cpu"})
		wantError(t, err, want)
	}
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
		wantError(t, err, want)
	}
}

func TestDeviceNames(t *testing.T) {
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cpu:0"} {
		_, err := engine.OpenDevice(name)
		wantError(t, err, "unknown device")
	}
	if count, _ := cuda.Count(); count == 0 {
		_, err := engine.OpenDevice("cuda")
		wantError(t, err, "no CUDA device", "--device cpu")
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
	wantError(t, err, "the model needs 41 MiB", "has 20 MiB")
}
