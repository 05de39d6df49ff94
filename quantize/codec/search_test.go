package codec

import (
	"fmt"
	"math"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// weightedError is the RMS error over the RMS value. Importance may be nil.
func weightedError(values, decoded, importance []float32) float64 {
	var misses, norm float64
	for i, v := range values {
		w, miss := 1.0, float64(decoded[i])-float64(v)
		if importance != nil {
			w = float64(importance[i%len(importance)])
		}
		misses, norm = misses+w*miss*miss, norm+w*float64(v)*float64(v)
	}
	return math.Sqrt(misses / max(norm, math.SmallestNonzeroFloat64))
}

func errorOf(tb testing.TB, typ tensor.Type, values []float32, opts Options) float64 {
	tb.Helper()
	stored, _ := mustEncode(tb, typ, values, opts)
	return weightedError(values, mustDecode(tb, typ, stored), opts.Importance)
}

func TestSearchHasNoMoreErrorThanReference(t *testing.T) {
	samples := map[string][]float32{}
	for shape := range shapes {
		samples[shape] = sample(shape, 24)
	}
	for _, mean := range []float32{0.5, 1, 1.5, -2, 3} {
		values := sample("normal", 24)
		for i := range values {
			values[i] += mean * 0.02
		}
		samples[fmt.Sprint("mean of ", mean, " sigma")] = values
	}
	for _, typ := range blockTypes {
		stored, _ := mustEncode(t, typ, sample("normal", 24), Options{Reference: true})
		samples["decoded "+typ.String()] = mustDecode(t, typ, stored)
	}
	for shape, values := range samples {
		for _, typ := range blockTypes {
			for _, importance := range [][]float32{nil, sampleImportance()} {
				ours := errorOf(t, typ, values, Options{Importance: importance})
				reference := errorOf(t, typ, values, Options{Importance: importance, Reference: true})
				// Where both find the weights' own grid, only F16's rounding of
				// its scales is left, and that is luck.
				slack := 1e-6
				if reference < 1e-3 {
					slack = 0.01
				}
				if ours > reference*(1+slack) {
					t.Errorf("%s, %s, weighted %t: error %.4g, reference %.4g", typ, shape, importance != nil, ours, reference)
				}
			}
		}
	}
}

func TestNVFP4ReachesTheBestScales(t *testing.T) {
	s := newSource()
	student := func() float64 {
		var squares float64
		for range 5 {
			squares += math.Pow(s.NormFloat64(), 2)
		}
		return s.NormFloat64() / math.Sqrt(squares/3)
	}
	// The errors that trying every scale leaves, in percent.
	for _, c := range []struct {
		draw                 func() float64
		sigma, plain, scaled float64
	}{{s.NormFloat64, 0.02, 8.90, 8.12}, {s.NormFloat64, 0.003, 11.99, 8.12}, {student, 0.01, 10.14, 8.21}} {
		values := make([]float32, 512*sampleCols)
		for i := range values {
			values[i] = float32(c.draw() * c.sigma)
		}
		largest, err := AbsMax(tensor.F32, cast[byte](values))
		fixture.Must(t, err)
		for scale, want := range map[float32]float64{0: c.plain, TensorScale(largest): c.scaled} {
			_, stats := mustEncode(t, tensor.NVFP4, values, Options{TensorScale: scale})
			if got := 100 * stats.RelativeError(); math.Abs(got/want-1) > 0.005 {
				t.Errorf("sigma %g, tensor scale %g: error %.3f%%, want %.2f%%", c.sigma, scale, got, want)
			}
		}
	}
}

func TestAwkwardWeightsKeepEveryGroup(t *testing.T) {
	outlier := sample("small", 4)
	outlier[1000] = 20
	for name, values := range map[string][]float32{"small": sample("small", 4), "outlier": outlier} {
		largest, err := AbsMax(tensor.F32, cast[byte](values))
		fixture.Must(t, err)
		for _, scale := range []float32{0, TensorScale(largest)} {
			stored, stats := mustEncode(t, tensor.NVFP4, values, Options{TensorScale: scale})
			if stats.RelativeError() > 0.16 {
				t.Errorf("%s, tensor scale %g: error %g", name, scale, stats.RelativeError())
			}
			decoded := mustDecode(t, tensor.NVFP4, stored)
			for g := range len(values) / 16 {
				if code := stored[g/4*36+g%4]; code >= 0x7F || [16]float32(decoded[16*g:]) == [16]float32{} {
					t.Fatalf("%s, tensor scale %g: group %d has scale %#x and values %v", name, scale, g, code, decoded[16*g:][:16])
				}
			}
		}
	}
}

func TestUnreachedColumnsAreKept(t *testing.T) {
	values, unreached := sample("normal", 8), make([]float32, sampleCols)
	for i := range 32 {
		unreached[sampleCols-1-i] = 1
	}
	for _, typ := range blockTypes {
		plain := errorOf(t, typ, values, Options{})
		for _, importance := range [][]float32{sampleImportance(), make([]float32, sampleCols)} {
			stored, _ := mustEncode(t, typ, values, Options{Importance: importance})
			if got := weightedError(values, mustDecode(t, typ, stored), unreached); got > 1.25*plain {
				t.Errorf("%s: error %g in the columns of no importance, %g without importance", typ, got, plain)
			}
		}
	}
}

// The bytes and sums of the search are part of the format.
func TestSearchIsPinnedToVersion(t *testing.T) {
	values, want := everyShape(), map[int]string{1: "dbe26c55d88f"}[Version]
	inEverySet(t, func(t *testing.T) {
		var results [][]byte
		for _, importance := range [][]float32{nil, sampleImportance()} {
			for _, typ := range allTypes {
				stored, stats := mustEncode(t, typ, values, Options{Importance: importance, TensorScale: 0.3})
				results = append(results, stored, fmt.Append(nil, stats))
			}
			for _, n := range integerKinds {
				packed, scales, stats := mustEncodeIntegers(t, n, values, importance)
				results = append(results, packed, scales, fmt.Append(nil, stats))
			}
		}
		if got := digest(results...); got != want {
			t.Errorf("digest %s, want %s: raise Version if the change is meant", got, want)
		}
	})
}
