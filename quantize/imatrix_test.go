package quantize_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

type entries = map[string]quantize.ImatrixEntry

var smallImatrix = &quantize.Imatrix{Chunks: 3, ChunkTokens: 512, Entries: entries{
	"blk.0.attn_q.weight":      {Sums: []float32{2, 4, 6}, Counts: []float32{2}},
	"blk.0.ffn_up_exps.weight": {Sums: []float32{4, 8, 0, 0}, Counts: []float32{4, 0}},
}}

func written(tb testing.TB, write func(io.Writer) error) []byte {
	tb.Helper()
	var file bytes.Buffer
	fixture.Must(tb, write(&file))
	return file.Bytes()
}

// The files in testdata are of version 1, which every release must read.
func TestImatrixFiles(t *testing.T) {
	legacy := &quantize.Imatrix{Chunks: 3, Entries: entries{
		"blk.0.attn_q.weight":      {Sums: []float32{1, 2, 3}, Counts: []float32{1}},
		"blk.0.ffn_up_exps.weight": {Sums: []float32{1, 2, 1, 1}, Counts: []float32{1}},
	}}
	for name, c := range map[string]struct {
		write func(io.Writer) error
		want  *quantize.Imatrix
	}{"v1.imatrix.gguf": {smallImatrix.Write, smallImatrix}, "v1.imatrix.dat": {smallImatrix.WriteLegacy, legacy}} {
		kept, err := os.ReadFile("testdata/" + name)
		fixture.Must(t, err)
		for _, data := range [][]byte{kept, written(t, c.write)} {
			got, err := quantize.ReadImatrix(tensor.NewFile(name, data))
			fixture.Must(t, err)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
}

func TestBadImatrixFiles(t *testing.T) {
	legacy := written(t, smallImatrix.WriteLegacy)
	withNaN := &quantize.Imatrix{Entries: entries{"w": {Sums: []float32{float32(math.NaN())}, Counts: []float32{1}}}}
	huge := binary.LittleEndian.AppendUint32([]byte("\x01\x00\x00\x00\x01\x00\x00\x00w\x01\x00\x00\x00"), math.MaxInt32)
	for message, data := range map[string][]byte{
		"at byte 0 does not fit": nil,
		"does not fit in its 40": legacy[:40],
		"8589934588 bytes":       huge,
		"not finite":             written(t, withNaN.Write),
		"no entries":             written(t, (&quantize.Imatrix{}).Write),
		"bad.imatrix is not a":   []byte("version https://git-lfs.github.com/spec/v1\n"),
	} {
		_, err := quantize.ReadImatrix(tensor.NewFile("bad.imatrix", data))
		fixture.WantError(t, err, message)
	}
}

func FuzzReadImatrix(f *testing.F) {
	f.Add(written(f, smallImatrix.Write))
	f.Add(written(f, smallImatrix.WriteLegacy))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := quantize.ReadImatrix(tensor.NewFile("fuzzed", data)); err == nil {
			_, err = quantize.ReadImatrix(tensor.NewFile("again", written(t, m.WriteLegacy)))
			fixture.Must(t, err)
		}
	})
}

func TestImatrixWeighsTheSearch(t *testing.T) {
	const stack, merged, split = "blk.0.ffn_up_exps.weight", "blk.0.attn_qkv_gate.weight", "blk.0.attn_gate.weight"
	importance := slices.Repeat(append([]float32{1000}, slices.Repeat([]float32{1}, 15)...), 16)
	counts := slices.Repeat([]float32{1}, 12)
	counts[11] = 0
	imatrix := &quantize.Imatrix{Entries: entries{
		stack: {Sums: slices.Repeat(importance, 12), Counts: counts}, merged: {Sums: importance, Counts: counts[:1]},
	}}
	source := synthetic(t, "qwen35moe", nil)
	plain, weighted := mustPlan(t, source, quantize.Options{Type: "nvfp4"}), mustPlan(t, source, quantize.Options{Type: "nvfp4", Imatrix: imatrix})
	for _, name := range []string{stack, split} {
		want := valuesOf(t, source, name)
		before, after := relativeError(valuesOf(t, plain.Model, name), want, importance...), relativeError(valuesOf(t, weighted.Model, name), want, importance...)
		if after > 0.7*before {
			t.Errorf("%s: weighted error %g with the imatrix, %g without", name, after, before)
		}
	}
	unseen := 11 * 256 * 256
	if !slices.Equal(valuesOf(t, plain.Model, stack)[unseen:], valuesOf(t, weighted.Model, stack)[unseen:]) {
		t.Error("the expert that was never reached is not searched as without an imatrix")
	}
	notes := weighted.Notes()
	if !strings.Contains(notes[1], "blk.4.nextn.eh_proj.weight") || !strings.HasSuffix(notes[2], "never reached are unweighted: "+stack) {
		t.Errorf("notes %q do not list what is unweighted", notes)
	}
}

func TestImatrixOfAnotherModel(t *testing.T) {
	model := synthetic(t, "llama", nil)
	_, err := quantize.New(model, quantize.Options{Type: "q4_0", Imatrix: smallImatrix})
	fixture.WantError(t, err, `3 values for tensor "blk.0.attn_q.weight", which needs 256`)
	_, err = quantize.New(model, quantize.Options{Type: "q4_0", Imatrix: &quantize.Imatrix{Entries: entries{"other": {}}}})
	fixture.WantError(t, err, "names none of this model's tensors")
}
