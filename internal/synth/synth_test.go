package synth_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

func TestTensorCountsAreThoseOfTheReleases(t *testing.T) {
	for geometry, want := range map[string]struct{ stored, converted int }{
		"0.8b": {488, 335}, "9b": {775, 442}, "35b-a3b": {1811, 753}, "122b-a10b": {1949, 899},
	} {
		checkpoint, err := convert.Open(synth.Must(t, geometry, func(s *synth.Spec) {
			s.Vision, s.Shards, s.Config["vocab_size"] = true, 4, 1024
		}))
		fixture.Must(t, err)
		result, err := checkpoint.Convert(convert.Options{})
		fixture.Must(t, err)
		if len(checkpoint.Tensors) != want.stored || len(result.Model.Tensors) != want.converted {
			t.Errorf("%s: %d stored and %d converted tensors, want %+v", geometry, len(checkpoint.Tensors), len(result.Model.Tensors), want)
		}
	}
}

func TestWrittenFilesEqualLazyOnes(t *testing.T) {
	lazy, dir := synth.Must(t, "qwen35", func(s *synth.Spec) { s.Shards = 3 }), t.TempDir()
	fixture.Must(t, lazy.Write(t.Context(), dir))
	names, err := lazy.List()
	fixture.Must(t, err)
	for _, name := range names {
		want, err := tensor.ReadFile(lazy, name)
		fixture.Must(t, err)
		got, err := tensor.ReadFile(fixture.Folder(t, dir), name)
		fixture.Must(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestMatricesKeepActivationsNearUnitSize(t *testing.T) {
	model, err := convert.Load(synth.Must(t, "mistral"), "")
	fixture.Must(t, err)
	matrix, _ := model.Tensor("blk.0.ffn_down.weight")
	values, err := codec.ReadAll(matrix)
	fixture.Must(t, err)
	var squares float64
	for _, value := range values {
		squares += float64(value) * float64(value)
	}
	if gain := squares / float64(matrix.RowCount()); math.Abs(gain-1) > 0.05 {
		t.Errorf("a row's squared length is %.3f, want 1", gain)
	}
}
