// Package calibrate runs a model on sample text, one layer at a time, to learn how to
// quantize it and what quantizing has cost. Results repeat exactly on the same kind
// of device.
package calibrate

import (
	"context"
	"errors"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// Version numbers the algorithms of calibration, the solver's included, and EvalVersion
// that of Compare and its text. A change that moves a result raises its number.
const (
	Version     = 2
	EvalVersion = 1
)

// The numbers of tokens that each job runs unless asked otherwise. Sums of squares
// settle long before a whole covariance does.
const (
	ImatrixTokens  = 8192
	FeedbackTokens = 32768
	EvalTokens     = 8192
)

// A Run is a model, and the sequences and device that it runs on.
type Run struct {
	Device    backend.Backend
	Model     *tensor.Model
	Sequences [][]int32
	// Progress, if set, hears after each layer how many of all are done.
	Progress func(done, total int)
}

func (r Run) newStream(ctx context.Context, model *tensor.Model) (*engine.Stream, error) {
	return engine.NewStream(ctx, r.Device, model, r.Sequences)
}

// counter returns the function to call after each of total steps.
func (r Run) counter(total int) func() {
	done := 0
	return func() {
		if done++; r.Progress != nil {
			r.Progress(done, total)
		}
	}
}

// eachChunk loads one of model's layers for as long as it takes to visit every chunk.
func (r Run) eachChunk(ctx context.Context, stream *engine.Stream, model *tensor.Model, id engine.LayerID, visit func(layer *engine.Layer, chunk int)) error {
	layer, err := stream.Load(model, id)
	if err != nil {
		return err
	}
	defer layer.Free()
	for chunk := 0; chunk < len(stream.Chunks) && ctx.Err() == nil; chunk++ {
		visit(layer, chunk)
	}
	return errors.Join(ctx.Err(), r.Device.Err())
}

// weights reads one of the model's plain matrices, with its scale applied.
func (r Run) weights(name string) ([]float32, error) {
	source, _ := quantize.SourceOf(r.Model, name)
	weights := make([]float32, source.Values())
	return weights, source.Read(0, weights)
}

// pick returns a copy of some of m's rows, which the caller frees.
func (r Run) pick(m backend.Matrix, rows []int32) backend.Matrix {
	picked := r.Device.NewMatrix(len(rows), m.Cols)
	r.Device.Copy(picked, nil, m, rows)
	return picked
}

// upload returns values as a matrix, which the caller frees.
func (r Run) upload(values []float32, cols int) backend.Matrix {
	m := r.Device.NewMatrix(len(values)/cols, cols)
	r.Device.Upload(m, values)
	return m
}

// A hostCopy is a buffer that downloads reuse.
type hostCopy []float32

// of returns m's rows back to back. They are valid until the next call.
func (h *hostCopy) of(device backend.Backend, m backend.Matrix) []float32 {
	if n := m.Rows * m.Cols; cap(*h) < n {
		*h = make([]float32, n)
	}
	values := (*h)[:m.Rows*m.Cols]
	device.Download(values, m)
	return values
}

// inputRow is the row of an activation's values that goes to its i-th choice of expert.
func inputRow(a engine.Activation, choice int) int {
	return choice / (a.Experts.Rows * a.Experts.Cols / a.Values.Rows)
}
