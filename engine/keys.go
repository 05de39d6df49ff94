package engine

import (
	"fmt"
	"math"

	"github.com/ingot-build/ingot/tensor"
)

// maxSize is above every count and width of a real model, and low enough that
// products of sizes cannot overflow.
const maxSize = 1 << 24

// keys reads an architecture's metadata and remembers the first value that is
// missing or absurd.
type keys struct {
	model *tensor.Model
	err   error
}

func (k *keys) has(key string) bool {
	_, ok := tensor.Lookup[any](k.model.Metadata, k.model.Key(key))
	return ok
}

func (k *keys) fail(key, fault string) {
	if k.err == nil {
		k.err = fmt.Errorf("metadata %s is %s: convert the model again", k.model.Key(key), fault)
	}
}

func (k *keys) optional(key string, otherwise int) int {
	value, ok := k.model.Metadata.Int(k.model.Key(key))
	switch {
	case !k.has(key):
	case !ok:
		k.fail(key, "not one integer")
	case value < 0 || value > maxSize:
		k.fail(key, fmt.Sprintf("%d, outside 0 to %d", value, maxSize))
	default:
		return value
	}
	return otherwise
}

func (k *keys) required(key string) int {
	value := k.optional(key, 0)
	if value == 0 {
		k.fail(key, "missing or zero")
	}
	return max(value, 1)
}

// positive reads a float, which is required if otherwise is 0.
func (k *keys) positive(key string, otherwise float32) float32 {
	value := otherwise
	if k.has(key) {
		value, _ = tensor.Lookup[float32](k.model.Metadata, k.model.Key(key))
	}
	if !(value > 0 && value <= math.MaxFloat32) {
		k.fail(key, "not a float32 above 0")
	}
	return value
}
