//go:build peers

package engine_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

type fields = map[string]any

type seeded struct {
	folder       *synth.Folder
	promptTokens int
}

func configured(t *testing.T, geometry string, config fields) *synth.Folder {
	t.Helper()
	return synth.Must(t, geometry, func(s *synth.Spec) { maps.Copy(s.Config, config) })
}

func biasedLlama(t *testing.T) *synth.Folder {
	t.Helper()
	folder := configured(t, "llama", fields{"num_hidden_layers": 1, "attention_bias": true, "mlp_bias": true})
	for name, size := range map[string]int64{
		"self_attn.q": 256, "self_attn.k": 128, "self_attn.v": 128, "self_attn.o": 256, "mlp.gate": 512, "mlp.up": 512, "mlp.down": 256,
	} {
		random := rand.New(rand.NewPCG(uint64(size), uint64(name[len(name)-1])))
		bias := make([]float32, size)
		for i := range bias {
			bias[i] = random.Float32() - 0.5
		}
		folder.Edit(t, synth.With(synth.Tensor("model.layers.0."+name+"_proj.bias", tensor.F32, bias, size)))
	}
	return folder
}

// farSighted has large queries, so that a few keys of a long prompt decide its logits.
func farSighted(t *testing.T) *synth.Folder {
	t.Helper()
	return configured(t, "qwen3", fields{
		"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1,
		"head_dim": 64, "max_position_embeddings": 40960,
	}).Edit(t, synth.With(synth.Tensor("model.layers.0.self_attn.q_norm.weight", tensor.F32, slices.Repeat([]float32{4}, 64), 64)))
}

func seededCheckpoints(t *testing.T) map[string]seeded {
	t.Helper()
	const short = 150
	cases := map[string]seeded{
		"llama-biases": {biasedLlama(t), short},
		"llama-linear": {configured(t, "llama", fields{"rope_scaling": fields{"rope_type": "linear", "factor": 4.0}}), short},
		"llama3-tied": {configured(t, "llama", fields{"tie_word_embeddings": true, "rope_scaling": fields{
			"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64,
		}}), short},
		"long-prompt": {farSighted(t), 32768},
	}
	for _, geometry := range []string{"llama", "mistral", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"} {
		cases[geometry] = seeded{synth.Must(t, geometry), short}
	}
	return cases
}

func TestEveryArchitectureAgreesWithTransformers(t *testing.T) {
	const steps = 8
	enginetest.EachDevice(t, func(t *testing.T, device string) {
		root, ours := t.TempDir(), map[string][]float32{}
		arguments := []string{"testdata/logits.py", strconv.Itoa(steps)}
		for name, c := range seededCheckpoints(t) {
			e, random := enginetest.Load(t, enginetest.Convert(t, c.folder), device), rand.New(rand.NewPCG(1, 2))
			prompt := make([]int32, c.promptTokens)
			for i := range prompt {
				prompt[i] = random.Int32N(int32(e.Vocabulary))
			}
			made := outcomes(t, e, engine.Job{Requests: []engine.Request{{Prompt: prompt, MaxTokens: steps}}})[0]
			tokens, err := json.Marshal(append(prompt, made.Tokens[:steps-1]...))
			fixture.Must(t, err)
			c.folder.Put("tokens.json", tokens)
			fixture.Must(t, c.folder.Write(t.Context(), filepath.Join(root, name)))
			ours[name], arguments = slices.Concat(made.Logits...), append(arguments, filepath.Join(root, name))
		}
		peers.Run(t, peers.Python(t), arguments...)
		for _, name := range slices.Sorted(maps.Keys(ours)) {
			data, err := os.ReadFile(filepath.Join(root, name, "logits.json"))
			fixture.Must(t, err)
			var theirs []float32
			fixture.Must(t, json.Unmarshal(data, &theirs))
			distance := enginetest.Distance(ours[name], theirs)
			if t.Logf("%s: %.3f%%", name, 100*distance); !(distance < 0.01) {
				t.Errorf("%s: the logits are %.2f%% from transformers', want under 1%%", name, 100*distance)
			}
		}
	})
}
