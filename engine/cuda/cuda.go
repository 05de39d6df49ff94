// Package cuda is the engine's back end for NVIDIA GPUs.
package cuda

import (
	"fmt"

	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// A Backend runs on one GPU.
type Backend struct{ backend.Backend }

// Count returns the number of GPUs, or an error that says why there is none.
func Count() (int, error) { return gpu.Count() }

// New opens the GPU with the given number, counted from 0.
func New(ordinal int) (*Backend, error) {
	if _, err := Count(); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("GPU %d: this build has no kernels", ordinal)
}
