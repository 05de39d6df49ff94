package codec

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

var integerKinds = []Integers{
	{4, 32, tensor.BF16}, {4, 64, tensor.F16}, {4, 96, tensor.BF16}, {4, 128, tensor.BF16}, {4, sampleCols, tensor.F16},
	{8, 8, tensor.F16}, {8, 128, tensor.BF16}, {8, sampleCols, tensor.BF16},
}

func mustEncodeIntegers(tb testing.TB, n Integers, values, importance []float32) (packed, scales []byte, stats Stats) {
	tb.Helper()
	packed, scales = make([]byte, len(values)*n.Bits/8), make([]byte, len(values)/n.GroupValues*2)
	stats, err := n.Encode(values, sampleCols, packed, scales, importance)
	fixture.Must(tb, err)
	return packed, scales, stats
}

// roundToScales returns codes and decoded values.
func roundToScales(n Integers, values, scales []float32) (codes []byte, decoded []float32) {
	bias := math.Ldexp(1, n.Bits-1)
	for i, v := range values {
		scale := scales[i/n.GroupValues]
		var level float64
		if v != 0 {
			level = min(max(math.RoundToEven(float64(v*(1/scale))), -bias), bias-1)
		}
		codes, decoded = append(codes, byte(level+bias)), append(decoded, scale*float32(level))
	}
	return codes, decoded
}

// plainScales follow compressed-tensors: the largest magnitude over 7.5 or 127.5.
func plainScales(tb testing.TB, n Integers, values []float32) (scales []float32) {
	for group := range slices.Chunk(values, n.GroupValues) {
		scales = append(scales, max(slices.Max(group), -slices.Min(group))/(float32(int(1)<<(n.Bits-1))-0.5))
	}
	stored := make([]byte, 2*len(scales))
	_, err := Encode(n.ScaleType, scales, 1, stored, Options{})
	fixture.Must(tb, err)
	return mustDecode(tb, n.ScaleType, stored)
}

func TestIntegers(t *testing.T) {
	for _, n := range integerKinds {
		for _, shape := range []string{"normal", "student", "outliers", "positive", "zero"} {
			values := sample(shape, 19)
			packed, stored, stats := mustEncodeIntegers(t, n, values, nil)
			decoded, scales := make([]float32, len(values)), mustDecode(t, n.ScaleType, stored)
			fixture.Must(t, n.Decode(packed, stored, decoded))

			codes, want := roundToScales(n, values, scales)
			repacked := make([]byte, len(packed))
			n.Pack(codes, repacked)
			if !bytes.Equal(packed, repacked) || !slices.Equal(decoded, want) || slices.Min(scales) <= 0 {
				t.Errorf("%v, %s: not the nearest levels on positive scales", n, shape)
			}
			_, plain := roundToScales(n, values, plainScales(t, n, values))
			ours, theirs := weightedError(values, decoded, nil), weightedError(values, plain, nil)
			if ours > theirs || math.Abs(stats.RelativeError()-ours) > 1e-5*ours {
				t.Errorf("%v, %s: error %g, reported %g, plain rounding %g", n, shape, ours, stats.RelativeError(), theirs)
			}
		}
	}
}

func TestIntegersUseImportance(t *testing.T) {
	n, values := Integers{4, 128, tensor.BF16}, sample("normal", 16)
	errorWith := func(importance []float32) float64 {
		packed, scales, _ := mustEncodeIntegers(t, n, values, importance)
		decoded := make([]float32, len(values))
		fixture.Must(t, n.Decode(packed, scales, decoded))
		return weightedError(values, decoded, sampleImportance())
	}
	if weighted, plain := errorWith(sampleImportance()), errorWith(nil); weighted > 0.9*plain {
		t.Errorf("error %g with importance, %g without", weighted, plain)
	}
}

func TestIntegersRefuseBadShapes(t *testing.T) {
	values, room := sample("normal", 1), make([]byte, sampleCols)
	for _, n := range []Integers{{3, 32, tensor.F16}, {4, 0, tensor.F16}, {4, 12, tensor.F16}, {4, 512, tensor.F16}, {4, 32, tensor.F32}} {
		if _, err := n.Encode(values, sampleCols, room, room, nil); err == nil || n.Decode(room, room, values) == nil {
			t.Errorf("%v was accepted", n)
		}
	}
}
