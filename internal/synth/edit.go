package synth

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// An Edit changes the list of a checkpoint's tensors.
type Edit func([]tensor.Tensor) []tensor.Tensor

// Edit rewrites the folder's weights as one shard, and returns the folder.
func (f *Folder) Edit(tb testing.TB, edit Edit) *Folder {
	tb.Helper()
	tensors, err := safetensors.Open(f)
	fixture.Must(tb, err)
	fixture.Must(tb, f.PutTensors(edit(tensors), 1))
	return f
}

// Without removes the tensors whose names contain part.
func Without(part string) Edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		return slices.DeleteFunc(tensors, func(t tensor.Tensor) bool { return strings.Contains(t.Name, part) })
	}
}

// With adds a tensor, in place of any that has its name.
func With(added tensor.Tensor) Edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		return append(slices.DeleteFunc(tensors, func(t tensor.Tensor) bool { return t.Name == added.Name }), added)
	}
}

// Tensor returns the tensor that starts with the given fixed-size values and goes on with zeros.
func Tensor[T any](name string, typ tensor.Type, values []T, shape ...int64) tensor.Tensor {
	data := make([]byte, tensor.Tensor{Type: typ, Shape: shape}.Bytes())
	if _, err := binary.Encode(data, binary.LittleEndian, values); err != nil {
		panic(err)
	}
	return tensor.InMemory(name, typ, shape, data)
}
