package codec

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/tensor"
)

// A pin holds digests of everyShape encoded without and with importance, and of
// the first of those decoded.
type pin [3]string

func digest(parts ...[]byte) string {
	h := sha256.New()
	for _, part := range parts {
		h.Write(part)
	}
	return fmt.Sprintf("%x", h.Sum(nil)[:6])
}

// llamaPins come from llama.cpp, as TestPinsComeFromGGML shows.
var llamaPins = map[tensor.Type]pin{
	tensor.Q4_0:  {"f9211b7e9f89", "96b92f96b7d5", "36078d08339c"},
	tensor.Q4_1:  {"84292932ce4b", "af5fe7863a44", "110dffe01864"},
	tensor.Q5_0:  {"7fbd5dcf0b6e", "044df32c2042", "fb1a168be0f4"},
	tensor.Q5_1:  {"621e6be12c8c", "ebac56d5f8f5", "3256ab542375"},
	tensor.Q8_0:  {"7eb593769ad0", "7eb593769ad0", "2b0ac1b76682"},
	tensor.Q2K:   {"4ee972c6da84", "b166c52f945a", "671f130aa0e4"},
	tensor.Q3K:   {"25a0c7134a27", "e5947325420f", "b5fb30a09125"},
	tensor.Q4K:   {"aaeb6148bd39", "0e743afd5008", "3b7cf8bccf65"},
	tensor.Q5K:   {"54b3de9c7c30", "5a933c58c23d", "f92bbfc738ec"},
	tensor.Q6K:   {"7c21c5b46b1c", "b11a1c3f910c", "bd821ae98e84"},
	tensor.IQ4NL: {"c245e9e1d597", "9891c6a992c4", "46ff87718f07"},
	tensor.IQ4XS: {"86c639bebfc9", "721d62d34d51", "d61b5275a9dd"},
	tensor.MXFP4: {"8e9ccbb12e58", "8e9ccbb12e58", "3a8fb1323eb9"},
	tensor.NVFP4: {"c142a1ae828c", "c142a1ae828c", "70ff1acdd0c5"},
}

func pinsOf(encode func(typ tensor.Type, importance []float32) []byte, decode func(tensor.Type, []byte) []float32) map[tensor.Type]pin {
	pins := map[tensor.Type]pin{}
	for _, typ := range blockTypes {
		plain := encode(typ, nil)
		pins[typ] = pin{digest(plain), digest(encode(typ, sampleImportance())), digest(cast[byte](decode(typ, plain)))}
	}
	return pins
}

func TestReferenceGivesLlamasBytes(t *testing.T) {
	values := everyShape()
	inEverySet(t, func(t *testing.T) {
		got := pinsOf(func(typ tensor.Type, importance []float32) []byte {
			stored, _ := mustEncode(t, typ, values, Options{Reference: true, Importance: importance})
			return stored
		}, func(typ tensor.Type, stored []byte) []float32 { return mustDecode(t, typ, stored) })
		if diff := cmp.Diff(llamaPins, got); diff != "" {
			t.Error(diff)
		}
	})
}
