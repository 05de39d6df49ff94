//go:build peers && linux

package codec

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// ggml is llama.cpp's library of encoders and decoders.
type ggml struct {
	quantize func(typ tensor.Type, src []float32, dst []byte, start, rows, cols int64, importance []float32) uintptr
	traits   func(typ tensor.Type) *ggmlTraits
}

type ggmlTraits struct {
	_       [5]uintptr
	toFloat uintptr
}

func openGGML(tb testing.TB, path string) (g ggml) {
	library, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	fixture.Must(tb, err)
	purego.RegisterLibFunc(&g.quantize, library, "ggml_quantize_chunk")
	purego.RegisterLibFunc(&g.traits, library, "ggml_get_type_traits")
	return g
}

func openOldGGML(tb testing.TB) ggml {
	return openGGML(tb, filepath.Join(peers.Llama(tb, ".."), "lib", "libggml-base.so"))
}

func inBothVersions(t *testing.T, body func(*testing.T, ggml)) {
	t.Run("b9222", func(t *testing.T) { body(t, openOldGGML(t)) })
	t.Run("current", func(t *testing.T) { body(t, openGGML(t, peers.CurrentLlama(t, "libggml-base.so"))) })
}

func (g ggml) encode(typ tensor.Type, values, importance []float32) []byte {
	stored := make([]byte, typ.Bytes(int64(len(values))))
	g.quantize(typ, values, stored, 0, int64(len(values))/sampleCols, sampleCols, importance)
	return stored
}

func (g ggml) decode(typ tensor.Type, stored []byte) []float32 {
	var toFloat func(src []byte, dst []float32, count int64)
	purego.RegisterFunc(&toFloat, g.traits(typ).toFloat)
	values := make([]float32, int64(len(stored))/typ.BlockBytes()*typ.BlockValues())
	toFloat(stored, values, int64(len(values)))
	return values
}

func differingBlocks(typ tensor.Type, got, want []byte) (report string) {
	count, size := 0, int(typ.BlockBytes())
	for at := 0; at < len(got); at += size {
		if !bytes.Equal(got[at:][:size], want[at:][:size]) {
			if count++; count == 1 {
				report = fmt.Sprintf("block %d is\n%x, want\n%x", at/size, got[at:][:size], want[at:][:size])
			}
		}
	}
	return fmt.Sprintf("%d blocks differ; %s", count, report)
}

func TestReferenceEqualsGGML(t *testing.T) {
	inBothVersions(t, func(t *testing.T, peer ggml) {
		for shape := range shapes {
			values := sample(shape, 32)
			for _, typ := range append([]tensor.Type{tensor.F16, tensor.BF16}, blockTypes...) {
				for _, mode := range []string{"reference", "reference-weighted"} {
					got, _ := mustEncode(t, typ, values, modes[mode])
					if want := peer.encode(typ, values, modes[mode].Importance); !bytes.Equal(got, want) {
						t.Errorf("%s, %s, %s: %s", typ, mode, shape, differingBlocks(typ, got, want))
					}
					if !bytes.Equal(cast[byte](mustDecode(t, typ, got)), cast[byte](peer.decode(typ, got))) {
						t.Errorf("%s, %s, %s: decoded values differ", typ, mode, shape)
					}
				}
			}
		}
	})
}

func TestSearchBeatsGGMLOnRealWeights(t *testing.T) {
	tensors, err := safetensors.Open(fixture.Folder(t, peers.Model(t, "SmolLM2-135M-Instruct")))
	fixture.Must(t, err)
	peer, matrices := openOldGGML(t), regexp.MustCompile(`embed|\.(0|29)\..*proj`)
	for _, weights := range tensors {
		if !matrices.MatchString(weights.Name) {
			continue
		}
		values := make([]float32, 48*sampleCols)
		fixture.Must(t, ReadRows(weights, 0, int64(len(values))/weights.Cols(), values))
		for _, typ := range blockTypes {
			for _, importance := range [][]float32{nil, sampleImportance()} {
				theirs := weightedError(values, peer.decode(typ, peer.encode(typ, values, importance)), importance)
				if ours := errorOf(t, typ, values, Options{Importance: importance}); ours > theirs {
					t.Errorf("%s as %s, weighted %t: error %.4g, llama.cpp's %.4g", weights.Name, typ, importance != nil, ours, theirs)
				}
			}
		}
	}
}

func BenchmarkGGML(b *testing.B) {
	peer, values := openGGML(b, peers.CurrentLlama(b, "libggml-base.so")), sample("bf16", benchmarkRows)
	for _, typ := range blockTypes {
		for _, mode := range []string{"default", "weighted"} {
			b.Run(typ.String()+"/"+mode, func(b *testing.B) {
				measureRate(b, func() { peer.encode(typ, values, modes[mode].Importance) })
			})
		}
	}
}

func TestPinsComeFromGGML(t *testing.T) {
	values := everyShape()
	inBothVersions(t, func(t *testing.T, peer ggml) {
		want := pinsOf(func(typ tensor.Type, importance []float32) []byte {
			return peer.encode(typ, values, importance)
		}, peer.decode)
		if diff := cmp.Diff(want, llamaPins); diff != "" {
			t.Error(diff)
		}
	})
}
