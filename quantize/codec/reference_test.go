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
	tensor.Q4_0:  {"f925986d7ba2", "17dbcf33f828", "9d61e4db4b14"},
	tensor.Q4_1:  {"f94eccf74073", "76e7e4308f21", "60ddb9391f67"},
	tensor.Q5_0:  {"bb46afb7e305", "53bf4a76916b", "1cbb31ef2fd1"},
	tensor.Q5_1:  {"d751875c17e2", "59b2261d81f6", "b909c8000d3a"},
	tensor.Q8_0:  {"d3300d4954aa", "d3300d4954aa", "653b10feea84"},
	tensor.Q2K:   {"40c337038c5d", "1f6a4f9e94fd", "20553d33e551"},
	tensor.Q3K:   {"e429d7f5b8f6", "1ae719d8d1db", "49f9eade899c"},
	tensor.Q4K:   {"03b1c197a027", "c015cd98eff6", "3e054d62b699"},
	tensor.Q5K:   {"55040517bd69", "1fb0a123b200", "d831b34342d2"},
	tensor.Q6K:   {"4019530967a3", "6ef8e4ef09b9", "bb1ba4c19067"},
	tensor.IQ4NL: {"b52448cccd23", "008661d16bbf", "e9adfecb1600"},
	tensor.IQ4XS: {"7cc8aafe94b7", "3a59574d3291", "9e603eb40b18"},
	tensor.MXFP4: {"135a97ee79d3", "135a97ee79d3", "2f85e11a5901"},
	tensor.NVFP4: {"8c09101d7fbb", "8c09101d7fbb", "814288863b9d"},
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
