package frspec_test

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// served quantizes a model as it is published, with the output in the given type.
func served(tb testing.TB, model *tensor.Model, output string) *tensor.Model {
	tb.Helper()
	plan, err := quantize.New(model, quantize.Options{Type: "nvfp4", Embeddings: "q5_k", Output: output})
	fixture.Must(tb, err)
	return plan.Model
}

func draftOf(tb testing.TB, model *tensor.Model, options frspec.DraftOptions) *tensor.Model {
	tb.Helper()
	draft, err := frspec.NewDraft(model, options)
	fixture.Must(tb, err)
	return draft.Model
}

var someRanks = frspec.Ranks{2047, 3, 1000, 0, 77}

// rowError is the relative RMS distance of a draft's output, scale included, from
// the ranked rows of a matrix.
func rowError(t *testing.T, draft, model *tensor.Model, name string) float64 {
	t.Helper()
	got, _ := quantize.SourceOf(draft, "output.weight")
	want, _ := quantize.SourceOf(model, name)
	a, b := make([]float32, got.Cols()), make([]float32, got.Cols())
	var distance, norm float64
	for row, id := range someRanks {
		fixture.Must(t, got.Read(int64(row), a))
		fixture.Must(t, want.Read(int64(id), b))
		for i := range a {
			distance, norm = distance+float64((a[i]-b[i])*(a[i]-b[i])), norm+float64(b[i]*b[i])
		}
	}
	return math.Sqrt(distance / norm)
}

func TestMaskedRowsAreTheRankedOnes(t *testing.T) {
	base, moe := enginetest.Model(t, "tiny-base"), enginetest.Model(t, "tiny-moe")
	own := base.Clone()
	head, _ := base.Tensor("token_embd.weight")
	head.Name = "blk.4.nextn.shared_head_head.weight"
	own.Tensors = append(own.Tensors, head)
	for name, c := range map[string]struct {
		original           *tensor.Model
		rows, output, head string
		layout             frspec.Layout
		once               bool
		mostError          float64
	}{
		"requantized":       {base, "output.weight", "q5_k", "", frspec.Masked, false, 0.10},
		"rounded once":      {base, "output.weight", "q2_k", "", frspec.Masked, true, 0.09},
		"scale kept":        {base, "output.weight", "nvfp4", "", frspec.Masked, false, 0.09},
		"scale folded in":   {base, "output.weight", "nvfp4", "q8_0", frspec.Masked, false, 0.09},
		"head only, scaled": {base, "output.weight", "nvfp4", "", frspec.HeadOnly, false, 0.09},
		"tied MoE":          {moe, "token_embd.weight", "q5_k", "", frspec.Masked, false, 0.10},
		"own head":          {own, head.Name, "q5_k", "", frspec.Masked, true, 0.09},
	} {
		options := frspec.DraftOptions{Layout: c.layout, Ranks: someRanks, MapType: tensor.I64, Quantize: quantize.Options{Output: c.head}}
		if c.once {
			options.Original = c.original
		}
		draft, err := gguf.Read(tensor.NewFile(name, []byte(written(t, draftOf(t, served(t, c.original, c.output), options)))))
		fixture.Must(t, err)
		d2t, _ := draft.Tensor(frspec.MapName)
		ids, err := d2t.ReadIDs()
		if diff := cmp.Diff([]int32(someRanks), ids); diff != "" || err != nil || d2t.Type != tensor.I64 {
			t.Errorf("%s: d2t is %s, %v\n%s", name, d2t.Type, err, diff)
		}
		if got := rowError(t, draft, c.original, c.rows); !(got < c.mostError) {
			t.Errorf("%s: the rows are off by %.3f", name, got)
		}
		if _, left := draft.Tensor(head.Name); left {
			t.Errorf("%s: the unmasked head is still there", name)
		}
	}
}

func TestHeadOnlyCopiesBytes(t *testing.T) {
	trunk := served(t, enginetest.Model(t, "tiny-base"), "q5_k")
	draft := draftOf(t, trunk, frspec.DraftOptions{Layout: frspec.HeadOnly, Ranks: someRanks, MapType: tensor.I32})
	output, _ := trunk.Tensor("output.weight")
	all, err := output.ReadAll()
	fixture.Must(t, err)
	var want []byte
	for _, id := range someRanks {
		want = append(want, all[int64(id)*output.RowBytes():][:output.RowBytes()]...)
	}
	if got, err := draft.Tensors[0].ReadAll(); !bytes.Equal(got, want) || err != nil || len(draft.Tensors) != 2 {
		t.Errorf("%d tensors, %v; the rows differ: %t", len(draft.Tensors), err, !bytes.Equal(got, want))
	}
}

func TestPublishedLayouts(t *testing.T) {
	options := frspec.DraftOptions{Layout: frspec.Masked, Ranks: frspec.LowestIDs(32768), MapType: tensor.I32, Quantize: quantize.Options{NoTensorScales: true}}
	if dense := draftOf(t, served(t, enginetest.Convert(t, synth.Must(t, "9b")), "q5_k"), options); len(dense.Tensors) != 19 {
		t.Errorf("the dense draft has %d tensors", len(dense.Tensors))
	}
	moe := draftOf(t, served(t, enginetest.Convert(t, synth.Must(t, "35b-a3b")), "q5_k"), options)
	var size int64
	for _, t := range moe.Tensors {
		size += t.Bytes()
	}
	// The published draft has 945,170,176 bytes, of which about 11 MB are its header.
	if header := 945_170_176 - size; len(moe.Tensors) != 24 || header < 10_900_000 || header > 11_100_000 {
		t.Errorf("the MoE draft has %d tensors of %d bytes", len(moe.Tensors), size)
	}
}

func TestRefusedDrafts(t *testing.T) {
	base := enginetest.Model(t, "tiny-base")
	masked := frspec.DraftOptions{Layout: frspec.Masked, Ranks: someRanks, MapType: tensor.I32}
	for want, c := range map[string]struct {
		model   *tensor.Model
		options frspec.DraftOptions
	}{
		"ingot graft":            {enginetest.Model(t, "tiny-tuned"), masked},
		"a masked draft already": {draftOf(t, base, masked), masked},
		"need ranks":             {base, frspec.DraftOptions{Layout: frspec.Masked}},
		"has 2048 rows":          {base, frspec.DraftOptions{Layout: frspec.Masked, Ranks: frspec.Ranks{2048}}},
		"leave the types out":    {base, frspec.DraftOptions{Layout: frspec.HeadOnly, Ranks: someRanks, Quantize: quantize.Options{Output: "q8_0"}}},
	} {
		if _, err := frspec.NewDraft(c.model, c.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
