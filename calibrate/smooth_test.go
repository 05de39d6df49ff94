package calibrate

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// spiked returns the imatrix with a few channels of every input far above the rest.
func spiked(imatrix *quantize.Imatrix) *quantize.Imatrix {
	for name, entry := range imatrix.Entries {
		entry.Sums = slices.Repeat([]float32{1}, len(entry.Sums))
		for sums := range slices.Chunk(entry.Sums, len(entry.Sums)/len(entry.Counts)) {
			sums[1], sums[3], sums[7], sums[9] = 7*7, 9*9, 33*33, 1e9
		}
		imatrix.Entries[name] = entry
	}
	return imatrix
}

// Doubling and halving are exact, so the logits must be the same to the last bit.
func TestSmoothingKeepsWhatAModelComputes(t *testing.T) {
	for _, geometry := range []string{"llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"} {
		t.Run(geometry, func(t *testing.T) {
			spec, err := synth.Geometry(geometry)
			fixture.Must(t, err)
			folder, err := spec.Folder()
			fixture.Must(t, err)
			run := Run{Device: enginetest.Open(t, "cpu"), Model: enginetest.Convert(t, folder), Sequences: [][]int32{make([]int32, 24)}}
			for i, random := 0, rand.New(rand.NewPCG(1, 2)); i < 24; i++ {
				run.Sequences[0][i] = random.Int32N(200)
			}
			imatrix, err := run.Imatrix(t.Context())
			fixture.Must(t, err)
			smoothed, after, err := quantize.Smooth(run.Model, spiked(imatrix))
			fixture.Must(t, err)

			for _, norm := range []string{"blk.0.attn_norm.weight", "blk.1.attn_norm.weight"} {
				if got, _ := tensor.Lookup[[]int32](smoothed.Metadata, "ingot.smoothing."+norm); !slices.Equal(got, []int32{3, 7, 7, 9, 9, 9}) {
					t.Errorf("%s had channels %v halved", norm, got)
				}
			}
			for _, w := range smoothed.Tensors {
				if sums := after.Entries[w.Name].Sums; w.Name == "blk.0.ffn_gate.weight" && sums[7] != 33*33/16.0 {
					t.Errorf("the imatrix of the smoothed model has %g", sums[7])
				}
			}
			if d, err := run.Compare(t.Context(), smoothed, []Stretch{{0, 1, 24}}); err != nil || d.KLMax != 0 {
				t.Errorf("the smoothed model diverges by %g, with error %v", d.KLMax, err)
			}
			before, _ := corpus.Identify(run.Model)
			if got, err := corpus.Identify(smoothed); err != nil || got != before || got.Norms == "" {
				t.Errorf("the identity went from %v to %v, with error %v", before, got, err)
			}
			_, _, err = quantize.Smooth(smoothed, after)
			fixture.WantError(t, err, "smoothed already")
		})
	}
}
