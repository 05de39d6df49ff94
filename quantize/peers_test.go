//go:build peers

package quantize_test

import (
	stdcmp "cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func save(t *testing.T, name string, data []byte, size int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	fixture.Must(t, os.WriteFile(path, data, 0o666))
	fixture.Must(t, os.Truncate(path, max(size, int64(len(data)))))
	return path
}

// rampImatrix has uneven entries for the trunk's matrices.
func rampImatrix(t *testing.T, model *tensor.Model) *quantize.Imatrix {
	t.Helper()
	imatrix := &quantize.Imatrix{Chunks: 1, ChunkTokens: 512, Entries: entries{}}
	trunk, _ := model.Blocks()
	for _, w := range model.Tensors {
		if block, _ := tensor.BlockOf(w.Name); block >= 0 && block < trunk && len(w.Shape) > 1 {
			entry := quantize.ImatrixEntry{Counts: slices.Repeat([]float32{4}, int(quantize.Experts(w)))}
			for i := range int(w.Cols()) * len(entry.Counts) {
				entry.Sums = append(entry.Sums, float32(1+i*i%97))
			}
			imatrix.Entries[w.Name] = entry
		}
	}
	return imatrix
}

var dryRunLine = regexp.MustCompile(`(?m)^\[ *\d+/ *\d+\] (\S+) .*type = +(\w+), .*?(?:\((\w+)\))?$`)

func TestMixesEqualLlamaQuantize(t *testing.T) {
	hybrid := slices.Repeat([]string{"linear_attention", "linear_attention", "linear_attention", "full_attention"}, 5)
	for name, c := range map[string]struct {
		geometry string
		config   config
		weighted bool
	}{
		"hybrid with a head": {"qwen35", config{"num_hidden_layers": 20, "layer_types": hybrid, "num_attention_heads": 4}, false},
		"shared experts":     {"qwen35moe", config{"num_hidden_layers": 20, "layer_types": hybrid}, true},
		"eight experts":      {"qwen3moe", config{"num_hidden_layers": 17, "num_experts": 8}, false},
		"70B, tied":          {"llama", config{"num_hidden_layers": 80, "tie_word_embeddings": true}, true},
		"fallbacks":          {"gemma3", config{"hidden_size": 320, "intermediate_size": 288}, false},
	} {
		t.Run(name, func(t *testing.T) {
			model := synthetic(t, c.geometry, c.config)
			file, err := gguf.Plan(model)
			fixture.Must(t, err)
			args, opts := []string{"--dry-run"}, quantize.Options{}
			if c.weighted {
				opts.Imatrix = rampImatrix(t, model)
				args = append(args, "--imatrix", save(t, "imatrix.gguf", written(t, opts.Imatrix.Write), 0))
			}
			args = append(args, save(t, "sparse.gguf", file.Header, file.Size))
			for _, opts.Type = range quantize.Mixes() {
				if opts.Type == "nvfp4" || opts.Type == "mxfp4" {
					continue
				}
				_, log := peers.Run(t, peers.Llama(t, "llama-quantize"), append(args, opts.Type)...)
				var want, got []string
				for _, m := range dryRunLine.FindAllStringSubmatch(string(log), -1) {
					want = append(want, m[1]+" "+strings.ToUpper(stdcmp.Or(m[3], m[2])))
				}
				for _, w := range mustPlan(t, model, opts).Model.Tensors {
					got = append(got, w.Name+" "+w.Type.String())
				}
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("%s: %s", opts.Type, diff)
				}
			}
		})
	}
}

func TestLlamaQuantizeReadsOurImatrix(t *testing.T) {
	model := synthetic(t, "qwen3moe", config{"num_hidden_layers": 1, "num_experts": 4})
	imatrix := rampImatrix(t, model)
	imatrix.Entries["blk.0.ffn_up_exps.weight"].Counts[2] = 0
	want := fixture.Table(t, mustPlan(t, model, quantize.Options{Type: "q4_k_m", Reference: true, Imatrix: imatrix}).Model)
	file, err := gguf.Plan(model)
	fixture.Must(t, err)
	whole := make([]byte, file.Size)
	_, err = file.ReadAt(whole, 0)
	fixture.Must(t, err)
	source := save(t, "bf16.gguf", whole, 0)
	for _, form := range [][]byte{written(t, imatrix.Write), written(t, imatrix.WriteLegacy)} {
		dir := t.TempDir()
		peers.Run(t, peers.Llama(t, "llama-quantize"), "--imatrix", save(t, "imatrix", form, 0), source, filepath.Join(dir, "out.gguf"), "Q4_K_M")
		theirs, err := gguf.Open(fixture.Folder(t, dir), "out.gguf")
		fixture.Must(t, err)
		if diff := cmp.Diff(want, fixture.Table(t, theirs)); diff != "" {
			t.Error(diff)
		}
	}
}
