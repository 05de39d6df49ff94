package codec

import (
	"bytes"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// Random bytes reach every bit of every field.
func TestUnpackAgreesWithDecodeAndPack(t *testing.T) {
	s := newSource()
	for _, typ := range blockTypes {
		f, err := FormatOf(typ)
		fixture.Must(t, err)
		for range 50 {
			stored := make([]byte, typ.BlockBytes())
			for i := range stored {
				stored[i] = byte(s.Uint32())
			}
			var b Block
			f.Unpack(stored, &b)
			if !finite(b.Scale + b.Min) {
				continue
			}
			var values []float32
			for i, code := range b.Codes[:typ.BlockValues()] {
				scale, minimum := f.Grid(&b, i/f.GroupValues)
				values = append(values, float32(scale*float32(f.Levels[code]))-minimum)
			}
			if want := mustDecode(t, typ, stored); !slices.Equal(values, want) {
				t.Fatalf("%s: block %x unpacks to %v, and decodes to %v", typ, stored, values, want)
			}
			packed := bytes.Repeat([]byte{0xFF}, len(stored))
			if f.Pack(&b, packed); !bytes.Equal(packed, stored) {
				t.Fatalf("%s: block %x is packed as %x", typ, stored, packed)
			}
		}
	}
}

func TestStoredScalesSurvivePacking(t *testing.T) {
	for typ, f := range formats {
		_, storage := f.Kernel()
		for code := int(storage.Least); storage.Encoding == encode.Multiple && code <= int(storage.Most); code++ {
			b, stored := Block{GroupScales: [16]int16{5: int16(code)}}, make([]byte, typ.BlockBytes())
			f.Pack(&b, stored)
			if f.Unpack(stored, &b); int(b.GroupScales[5]) != code {
				t.Errorf("%s: multiple %d comes back as %d", typ, code, b.GroupScales[5])
			}
		}
	}
}

func TestStorageFindsEveryScaleByte(t *testing.T) {
	for typ, last := range map[tensor.Type]int16{tensor.NVFP4: 0x7E, tensor.MXFP4: 0xF0} {
		grid, storage := formats[typ].Kernel()
		for code := int16(1); code <= last; code++ {
			scale, _ := formats[typ].Grid(&Block{GroupScales: [16]int16{code}}, 0)
			for _, near := range []float32{0.98, 1, 1.02} {
				step, codes := []float32{scale, 0}, make([]int32, 2)
				encode.ChooseStep(grid, &storage, []encode.Trial{{Stretch: near}}, nil, nil, []float32{1, 0}, step, codes)
				if codes[0] != int32(code) || step[0] != scale {
					t.Errorf("%s: scale %g has byte %#x, want %#x", typ, near*scale, codes[0], code)
				}
			}
		}
	}
}
