package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

var (
	floatTypes = []tensor.Type{tensor.F32, tensor.F16, tensor.BF16}
	allTypes   = slices.Concat(floatTypes, blockTypes)
	nan, inf   = float32(math.NaN()), float32(math.Inf(1))
)

func fp8(code int) float32 {
	magnitude := math.Ldexp(float64(8+code&7), code>>3&15-10)
	switch {
	case code&0x7F == 0x7F:
		return nan
	case code&0x78 == 0:
		magnitude = math.Ldexp(float64(code&7), -9)
	}
	return float32(math.Copysign(magnitude, float64(127-code)))
}

func TestDecodeEveryFloat(t *testing.T) {
	inEverySet(t, func(t *testing.T) {
		for typ, value := range map[tensor.Type]func(int) float32{
			tensor.F16:    func(code int) float32 { return float16.Frombits(uint16(code)).Float32() },
			tensor.BF16:   func(code int) float32 { return math.Float32frombits(uint32(code) << 16) },
			tensor.F8E4M3: fp8,
		} {
			var stored []byte
			for code := range 1 << (8 * typ.BlockBytes()) {
				stored = append(stored, binary.LittleEndian.AppendUint16(nil, uint16(code))[:typ.BlockBytes()]...)
			}
			for code, got := range mustDecode(t, typ, stored) {
				want := value(code)
				if bothNaN := math.IsNaN(float64(got)) && math.IsNaN(float64(want)); !bothNaN && math.Float32bits(got) != math.Float32bits(want) {
					t.Fatalf("%s: %#x is %g, want %g", typ, code, got, want)
				}
			}
		}
	})
}

func TestFloatsRoundTiesToEven(t *testing.T) {
	inEverySet(t, func(t *testing.T) {
		for _, c := range []struct {
			typ          tensor.Type
			values, want []float32
		}{
			{tensor.BF16, []float32{1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x11p-12, 0x1p-130, 0x1p100}, []float32{1, 1 + 0x1p-6, -1 - 0x1p-7, 0x1p-130, 0x1p100}},
			{tensor.F16, []float32{1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25, -0x3p-25, 65519}, []float32{1, 1 + 0x1p-9, 0, -0x1p-23, 65504}},
			{tensor.F32, []float32{0.1, -math.MaxFloat32, 0x1p-149}, []float32{0.1, -math.MaxFloat32, 0x1p-149}},
		} {
			stored := make([]byte, c.typ.Bytes(int64(len(c.values))))
			_, err := Encode(c.typ, c.values, 1, stored, Options{})
			fixture.Must(t, err)
			if got := mustDecode(t, c.typ, stored); !slices.Equal(got, c.want) {
				t.Errorf("%s: got %v, want %v", c.typ, got, c.want)
			}
		}
	})
}

func TestStatsDescribeTheStoredBytes(t *testing.T) {
	values := sample("student", 7)
	for _, typ := range allTypes {
		stored, stats := mustEncode(t, typ, values, Options{TensorScale: 0.01, Importance: sampleImportance()})
		decoded := mustDecode(t, typ, stored)
		for i := range decoded {
			if typ == tensor.NVFP4 {
				decoded[i] *= 0.01
			}
		}
		if got, want := stats.RelativeError(), weightedError(values, decoded, nil); math.Abs(got-want) > 1e-5*want {
			t.Errorf("%s: reported error %g, true error %g", typ, got, want)
		}
	}
}

// Rows go backwards here, so that a write past the end of a row would show.
func TestRowsDoNotDependOnTheirNeighbours(t *testing.T) {
	const rows = 13
	src, _ := mustEncode(t, tensor.BF16, sample("student", rows), Options{})
	for _, typ := range allTypes {
		for mode, opts := range modes {
			want, _ := mustEncode(t, typ, mustDecode(t, tensor.BF16, src), opts)
			got, size := make([]byte, len(want)), len(want)/rows
			for row := rows - 1; row >= 0; row-- {
				_, err := Transcode(typ, tensor.BF16, src[2*row*sampleCols:][:2*sampleCols], sampleCols, got[row*size:], opts)
				fixture.Must(t, err)
			}
			if !bytes.Equal(got, want) {
				t.Errorf("%s, %s: single rows give other bytes", typ, mode)
			}
		}
	}
}

func TestBlockTypesAreSources(t *testing.T) {
	stored, _ := mustEncode(t, tensor.Q8_0, sample("normal", 5), Options{})
	values := mustDecode(t, tensor.Q8_0, stored)
	want, _ := mustEncode(t, tensor.Q4K, values, Options{})
	got := make([]byte, len(want))
	_, err := Transcode(tensor.Q4K, tensor.Q8_0, stored, sampleCols, got, Options{})
	fixture.Must(t, err)
	rows := make([]float32, 2*sampleCols)
	fixture.Must(t, ReadRows(tensor.InMemory("w", tensor.Q8_0, []int64{5, sampleCols}, stored), 2, 2, rows))
	if !bytes.Equal(got, want) || !slices.Equal(rows, values[2*sampleCols:4*sampleCols]) {
		t.Error("reading blocks differs from decoding them first")
	}
}

func checkBlames(t *testing.T, what any, err error, index int) {
	t.Helper()
	if bad, ok := errors.AsType[*ValueError](err); !ok || bad.Index != int64(index) {
		t.Errorf("%v: got %v, want an error at value %d", what, err, index)
	}
}

func TestBadValuesAreLocated(t *testing.T) {
	const at = 5000
	stored := make([]byte, 4*8*sampleCols)
	inEverySet(t, func(t *testing.T) {
		for _, bad := range []float32{nan, inf, -inf, 1e12} {
			values := sample("normal", 8)
			values[at], values[at+600] = bad, bad
			for _, typ := range allTypes {
				if finite(bad) && slices.Contains([]tensor.Type{tensor.F32, tensor.BF16, tensor.MXFP4, tensor.NVFP4}, typ) {
					continue
				}
				for mode, opts := range modes {
					_, err := Encode(typ, values, sampleCols, stored, opts)
					checkBlames(t, []any{typ, mode, bad}, err, at)
				}
			}
		}
	})
}

func TestAbsMax(t *testing.T) {
	inEverySet(t, func(t *testing.T) {
		for _, typ := range floatTypes {
			for _, at := range []int{0, 333, 700} {
				values := sample("normal", 1)
				values[at] = -3
				stored, _ := mustEncode(t, typ, values, Options{})
				stored = stored[:typ.Bytes(701)]
				if got, err := AbsMax(typ, stored); got != 3 || err != nil {
					t.Errorf("%s, value %d: got %g, %v", typ, at, got, err)
				}
				copy(stored[typ.Bytes(int64(at+1))-2:], "\xFF\xFF")
				_, err := AbsMax(typ, stored)
				checkBlames(t, typ, err, at)
			}
		}
	})
}

func TestBadCallsAreRefused(t *testing.T) {
	values, room := sample("normal", 2), make([]byte, 2*sampleCols)
	encode := func(typ tensor.Type, cols int64, dst []byte, opts Options) error {
		_, err := Encode(typ, values, cols, dst, opts)
		return err
	}
	for want, err := range map[string]error{
		"IQ2_S: ingot has no codec": encode(tensor.IQ2S, sampleCols, room, Options{}),
		"I32: ingot has no codec":   Decode(tensor.I32, room, values),
		"rows of 96 in blocks":      encode(tensor.Q4K, 96, room, Options{}),
		"rows of 1024":              encode(tensor.Q4K, 1024, room, Options{}),
		"rows of 0":                 encode(tensor.F16, 0, room, Options{}),
		"do not fit in 10 bytes":    encode(tensor.Q4K, sampleCols, room[:10], Options{}),
		"do not hold 1536 values":   Decode(tensor.Q8_0, room, values),
		"do not hold 33 values":     Decode(tensor.Q8_0, room, values[:33]),
		"importance has 3 columns":  encode(tensor.Q4K, sampleCols, room, Options{Importance: []float32{1, 2, 3}}),
		"a negative number":         encode(tensor.Q4K, sampleCols, room, Options{Importance: values[:sampleCols]}),
		"tensor scale is NaN":       encode(tensor.NVFP4, sampleCols, room, Options{TensorScale: nan}),
	} {
		fixture.WantError(t, err, want)
	}
}
