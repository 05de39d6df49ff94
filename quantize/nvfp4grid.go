package quantize

import (
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/quantize/solver"
)

// NVFP4Grid shows NVFP4 under a tensor scale to the solver, for formats that pack it
// otherwise than GGUF does. A scale's code is its byte.
func NVFP4Grid(format *codec.Format, tensorScale float32) *solver.Grid {
	return &newBlockGrid(format, 0, tensorScale).Grid
}
