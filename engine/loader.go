package engine

import (
	"fmt"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

const (
	embeddingName = "token_embd.weight"
	divisorsName  = "rope_freqs.weight"
	joinName      = "nextn.eh_proj"
	// mapName is the tensor that gives the token of each row of a masked output.
	mapName = "d2t"
)

// A loader moves the tensors of one block, or of none if block is -1, onto a
// device. It checks every shape, since kernels trust them, and keeps the first
// error so that a layer's constructor reads as a plain list.
type loader struct {
	device backend.Backend
	model  *tensor.Model
	block  int
	// surveyed, if set, takes the names of the tensors in place of their being read.
	surveyed map[string]bool

	owned resources
	// bytes is the device memory that the matrices take.
	bytes int64
	err   error
}

// resources are freed together.
type resources []backend.Resource

// Free frees them all.
func (r resources) Free() {
	for _, resource := range r {
		resource.Free()
	}
}

// A projection is matrices that take the same input, loaded as one.
type projection struct {
	names   []string
	weights backend.Weights
	outputs int
}

// A matrixSpec is a weight's name without ".weight", and its number of rows.
type matrixSpec struct {
	name string
	rows int
}

func (l *loader) fullName(name string) string {
	if l.block < 0 {
		return name
	}
	return tensor.BlockName(l.block, name)
}

func (l *loader) has(name string) bool {
	_, ok := l.model.Tensor(l.fullName(name))
	return ok
}

func (l *loader) loading() bool { return l.err == nil && l.surveyed == nil }

// find returns the named tensor with the given shape; axes of 1 do not count.
func (l *loader) find(name string, shape ...int) (t tensor.Tensor, ok bool) {
	if l.err != nil {
		return t, false
	}
	want := make([]int64, len(shape))
	for i, size := range shape {
		want[i] = int64(size)
	}
	t, ok = l.model.Tensor(l.fullName(name))
	switch {
	case !ok:
		l.err = fmt.Errorf("tensor %s is missing: give a whole model, not a draft or a part of one", l.fullName(name))
	case !tensor.SameShape(t.Shape, want):
		l.err = fmt.Errorf("tensor %s has shape %v, but the metadata calls for %v: convert the model again", t.Name, t.Shape, want)
	case !codec.CanDecode(t.Type):
		l.err = fmt.Errorf("%w: tensor %s has type %s, which ingot does not decode", ErrUnsupported, t.Name, t.Type)
	case l.surveyed != nil:
		l.surveyed[t.Name] = true
	}
	t.Shape = want
	return t, l.err == nil
}

func (l *loader) vector(name string, shape ...int) []float32 {
	t, ok := l.find(name, shape...)
	if !ok || !l.loading() {
		return nil
	}
	var values []float32
	values, l.err = codec.ReadAll(t)
	return values
}

func (l *loader) optionalVector(name string, size int) []float32 {
	if !l.has(name) {
		return nil
	}
	return l.vector(name, size)
}

// norm loads the weights of an RMS norm.
func (l *loader) norm(name string, width int) backend.Matrix {
	values := l.vector(name+".weight", width)
	if !l.loading() {
		return backend.Matrix{}
	}
	weights := l.device.NewMatrix(1, width)
	l.device.Upload(weights, values)
	l.owned = append(l.owned, weights)
	return weights
}

// part finds a matrix, or a stack of them if experts is above 0, with its side tensors.
func (l *loader) part(spec matrixSpec, experts, inputs int) backend.Part {
	shape := []int{spec.rows, inputs}
	if experts > 0 {
		shape = append([]int{experts}, shape...)
	}
	t, _ := l.find(spec.name+".weight", shape...)
	return backend.Part{
		Tensor: t,
		Scale:  l.optionalVector(spec.name+".scale", max(experts, 1)),
		Bias:   l.optionalVector(spec.name+".bias", spec.rows),
	}
}

func (l *loader) load(parts ...backend.Part) (p projection) {
	if !l.loading() {
		return p
	}
	for _, part := range parts {
		p.names = append(p.names, part.Name)
		l.bytes += weightBytes(l.device, part.Tensor)
		p.outputs += int(part.Shape[len(part.Shape)-2])
	}
	p.weights = l.device.NewWeights(parts...)
	if err := l.device.Err(); err != nil {
		l.err = fmt.Errorf("loading %s: %w", strings.Join(p.names, ", "), err)
		return projection{}
	}
	l.owned = append(l.owned, p.weights)
	return p
}

func (l *loader) stack(experts, inputs int, specs ...matrixSpec) projection {
	parts := make([]backend.Part, len(specs))
	for i, spec := range specs {
		parts[i] = l.part(spec, experts, inputs)
	}
	return l.load(parts...)
}

func (l *loader) projection(inputs int, specs ...matrixSpec) projection {
	return l.stack(0, inputs, specs...)
}

// finish frees what was loaded if anything failed.
func (l *loader) finish() error {
	if l.err != nil {
		l.owned.Free()
	}
	return l.err
}
