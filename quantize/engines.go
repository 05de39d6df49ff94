package quantize

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A target is the engine that a file is for.
type target struct{ memra bool }

func parseTarget(engine string) (target, error) {
	switch strings.ToLower(engine) {
	case "", "llama.cpp":
		return target{}, nil
	case "memra":
		return target{memra: true}, nil
	case "vllm":
		return target{}, fmt.Errorf("quantize writes GGUF, for llama.cpp and memra: use export for vllm")
	}
	return target{}, fmt.Errorf("unknown engine %q: choose llama.cpp or memra", engine)
}

var memraTypes = []tensor.Type{
	tensor.Q3K, tensor.IQ4XS, tensor.NVFP4, tensor.Q4_0, tensor.Q4K, tensor.Q5K, tensor.Q6K, tensor.Q8_0,
	tensor.F16, tensor.BF16, tensor.F32,
}

// runs reports whether the engine keeps such a tensor in its type.
func (e target) runs(k kind, typ tensor.Type) bool {
	if !e.memra {
		return true
	}
	return slices.Contains(memraTypes, typ) && (k != embeddings || typ != tensor.F16 && typ != tensor.Q4_0)
}

// fallbacks leads from each type to the next to try. Where a row is not a whole
// number of blocks, the steps are llama.cpp's.
var fallbacks = map[tensor.Type]tensor.Type{
	tensor.Q2K: tensor.Q4_0, tensor.Q3K: tensor.Q4_0, tensor.IQ4XS: tensor.IQ4NL,
	tensor.Q4K: tensor.Q5_0, tensor.Q5K: tensor.Q5_1, tensor.F16: tensor.BF16, tensor.Q8_0: tensor.F16,
}

// fit returns the first type from wanted on that suits t's rows and the engine.
func (e target) fit(t tensor.Tensor, wanted tensor.Type) tensor.Type {
	typ := wanted
	for t.Cols()%typ.BlockValues() != 0 || !e.runs(kindOf(t.Name), typ) {
		next, listed := fallbacks[typ]
		if !listed {
			next = when(t.Cols()%256 == 0 && bitsOf(typ) < bitsOf(tensor.Q5K), tensor.Q5K, tensor.Q8_0)
		}
		typ = next
	}
	return typ
}

func bitsOf(typ tensor.Type) float64 {
	return 8 * float64(typ.BlockBytes()) / float64(typ.BlockValues())
}
