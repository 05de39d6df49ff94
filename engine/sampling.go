package engine

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// Sampling says how tokens are picked. The zero value is greedy.
type Sampling struct {
	Temperature float32 `json:"temperature"`
	// TopK and TopP keep every token when 0.
	TopK int     `json:"top_k,omitempty"`
	TopP float32 `json:"top_p,omitempty"`
}

// ModelSampling returns the settings that model's publisher recommends. A model
// that names none is served at temperature 1.
func ModelSampling(model *tensor.Model) Sampling {
	temperature, ok := tensor.Lookup[float32](model.Metadata, "general.sampling.temp")
	if !ok {
		temperature = 1
	}
	topK, _ := model.Metadata.Int("general.sampling.top_k")
	topP, _ := tensor.Lookup[float32](model.Metadata, "general.sampling.top_p")
	return Sampling{Temperature: temperature, TopK: max(topK, 0), TopP: topP}
}

// Check refuses settings that are out of range.
func (s Sampling) Check() error {
	switch {
	case !(s.Temperature >= 0 && s.Temperature <= math.MaxFloat32):
		return fmt.Errorf("temperature is %v: use 0 for greedy decoding, or a number above it", s.Temperature)
	case s.TopK < 0:
		return fmt.Errorf("top-k is %d: use 0 for every token, or a count", s.TopK)
	case !(s.TopP >= 0 && s.TopP <= 1):
		return fmt.Errorf("top-p is %v: use a number from 0 to 1", s.TopP)
	}
	return nil
}

// draw picks the token at position. Its randomness comes from the seed and the
// position alone, so neither batching nor speculation can move it.
func (s Sampling) draw(seed uint64, position int) backend.Draw {
	if s.Temperature == 0 {
		return backend.Draw{}
	}
	// PCG's first output follows small seeds too closely; the odd multipliers spread them.
	random := rand.NewPCG(seed*0x9e3779b97f4a7c15, uint64(position)*0xd1342543de82ef95)
	return backend.Draw{
		Temperature: s.Temperature,
		TopK:        int32(min(s.TopK, maxSize)),
		TopP:        s.TopP,
		Uniform:     float32(random.Uint64()>>40) / (1 << 24),
	}
}
