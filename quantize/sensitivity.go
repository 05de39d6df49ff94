package quantize

import (
	"math"
	"slices"
)

// WideBlock is the block of the K-quants and IQ4_XS. On a CPU, llama.cpp rounds their
// inputs to 8 bits in blocks as wide, where one large input coarsens all the others.
// It rounds the inputs of other types in blocks of 32, which costs a sixth as much.
const WideBlock = 256

// A Sensitivity is the divergence that one matrix causes.
type Sensitivity struct {
	// Probe is that of its weights in their probe type, and Inputs that of WideInputErrors.
	Probe, Inputs float64
}

// WideInputErrors returns what rounding them in wide blocks adds to each of the inputs.
func WideInputErrors(inputs []float32) []float32 {
	errs := make([]float32, 0, len(inputs))
	for block := range slices.Chunk(inputs, WideBlock) {
		step := float64(max(slices.Max(block), -slices.Min(block), math.SmallestNonzeroFloat32)) / 127
		for _, x := range block {
			errs = append(errs, float32(math.RoundToEven(float64(x)/step)*step)-x)
		}
	}
	return errs
}
