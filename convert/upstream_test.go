//go:build peers

package convert_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

var architectures = []string{"qwen35", "qwen35moe", "qwen2", "qwen3", "qwen3moe", "llama", "mistral", "gemma3"}

type upstreamCase struct {
	folder *synth.Folder
	// flags go to the converter. ours holds what ingot must make of them.
	flags []string
	ours  *tensor.Model
}

func upstreamCases(t *testing.T) map[string]upstreamCase {
	cases := map[string]upstreamCase{}
	add := func(name string, folder *synth.Folder, typ tensor.Type, flags ...string) {
		checkpoint := open(t, folder)
		plan := checkpoint.Convert
		if slices.Contains(flags, "--mmproj") {
			plan = checkpoint.ConvertVision
		}
		result, err := plan(convert.Options{Type: &typ, NoMTP: slices.Contains(flags, "--no-mtp")})
		fixture.Must(t, err)
		cases[name] = upstreamCase{folder, append(flags, "--outtype", strings.ToLower(typ.String())), result.Model}
	}
	for _, name := range architectures {
		add(name, synth.Must(t, name), tensor.BF16)
	}
	seeing := synth.Must(t, "qwen35", func(s *synth.Spec) { s.Vision = true })
	add("mmproj", seeing, tensor.BF16, "--mmproj")
	add("mmproj-f16", seeing, tensor.F16, "--mmproj")
	add("no-mtp-f16", seeing, tensor.F16, "--no-mtp")
	add("fused-gate-up", synth.Must(t, "qwen35moe"), tensor.BF16, "--fuse-gate-up-exps")
	add("llama3", synth.Must(t, "llama", func(s *synth.Spec) {
		s.Config["rope_scaling"] = object{"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 2048}
	}), tensor.F32)
	add("yarn", synth.Must(t, "qwen3", func(s *synth.Spec) {
		s.Config["rope_scaling"] = object{"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
	}), tensor.BF16)
	for name, geometry := range map[string]string{
		"modelopt-nvfp4": "qwen35moe", "compressed-nvfp4": "llama", "row-fp8": "llama", "block-fp8": "qwen35", "int4": "qwen3moe", "int4-asymmetric": "qwen3", "int8": "llama",
	} {
		packed, _ := quantized(t, geometry, forms[name], headless)
		if strings.HasPrefix(geometry, "qwen35") {
			add(name, packed, tensor.BF16, "--no-mtp")
		} else {
			add(name, packed, tensor.BF16)
		}
	}
	return cases
}

func TestSeededCheckpointsEqualUpstream(t *testing.T) {
	cases, dir := upstreamCases(t), t.TempDir()
	arguments := []string{fixture.Path(t, "convert", "testdata", "upstream.py"), peers.LlamaSource(t)}
	names := slices.Sorted(maps.Keys(cases))
	for _, name := range names {
		c, path := cases[name], filepath.Join(dir, name)
		fixture.Must(t, c.folder.Write(t.Context(), path))
		pre, _ := tensor.Lookup[string](c.ours.Metadata, "tokenizer.ggml.pre")
		arguments = slices.Concat(arguments, []string{pre, path, "--outfile", path + ".gguf"}, c.flags, []string{"--then"})
	}
	peers.Run(t, peers.Python(t), arguments...)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			theirs, err := convert.Load(fixture.Folder(t, dir), name+".gguf")
			fixture.Must(t, err)
			compareWithUpstream(t, cases[name].ours, theirs)
		})
	}
}

// Upstream makes up names from the folder's, and asks for 8-bit activations only for ModelOpt.
var ownKeys = regexp.MustCompile(`^general\.(name|size_label|basename|finetune|version|tensor_extra\..*)$`)

func compareWithUpstream(t *testing.T, ours, theirs *tensor.Model) {
	for _, change := range graft.DiffMetadata(ours.Metadata, theirs.Metadata) {
		if !ownKeys.MatchString(change.Key) {
			t.Errorf("%s is %.80s, upstream has %.80s", change.Key, fmt.Sprint(change.A), fmt.Sprint(change.B))
		}
	}
	if c := graft.Compare(graft.OfModel(ours), graft.OfModel(theirs)); len(c.OnlyA)+len(c.OnlyB)+len(c.Reshaped)+len(c.Retyped) > 0 {
		t.Errorf("the censuses differ: %+v", c)
	}
	diffs, err := graft.DiffTensors(t.Context(), ours, theirs, func(int64) {})
	fixture.Must(t, err)
	for _, diff := range diffs {
		// torch computes exp and pow in float32, and may be off in the last bits.
		computed := strings.HasSuffix(diff.Name, "ssm_a") || diff.Name == "rope_freqs.weight"
		if !diff.Identical && (!computed || diff.Unmeasured != "" || diff.RelativeError > 3e-7) {
			t.Errorf("%+v", diff)
		}
	}
}
