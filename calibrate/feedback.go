package calibrate

import (
	"context"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/solver"
	"github.com/ingot-build/ingot/tensor"
)

// A Target is an output format's side of error feedback, such as *quantize.Feedback.
// Tensors go by their names in the run's model.
type Target interface {
	// GroupValues is the number of a tensor's columns that share a scale, or 0 if the
	// tensor is not to be rounded.
	GroupValues(name string) int
	// Round rounds one expert, or a plain matrix as expert 0. Experts come in order.
	Round(ctx context.Context, name string, expert int, factor *solver.Factor) error
	// Current is the run's model with the tensors that have been rounded so far.
	Current() *tensor.Model
}

// Round rounds the target's matrices layer by layer, each against the covariance of
// its inputs. A matrix that adds to the hidden state also aims at the original
// model's state, and so makes up for the errors before it.
func (r Run) Round(ctx context.Context, target Target) error {
	return r.round(ctx, target, solver.Knob("DRIFT", 1) > 0)
}

// A rounder walks the original model and, if drift is to be undone, the rounded one.
type rounder struct {
	Run
	original, rounded *engine.Stream
	inputs            *inputs
	target            Target
}

func (r Run) round(ctx context.Context, target Target, undoDrift bool) (err error) {
	w := &rounder{Run: r, target: target}
	if w.original, err = r.newStream(ctx, r.Model); err != nil {
		return err
	}
	defer w.original.Free()
	if undoDrift {
		if w.rounded, err = r.newStream(ctx, r.Model); err != nil {
			return err
		}
		defer w.rounded.Free()
	}
	w.inputs = newInputs(r, w.original, target)
	defer w.inputs.free()

	trunk, head := layersOf(w.original.Geometry())
	done := r.counter(len(trunk) + 1 + len(head))
	if err := w.layers(ctx, trunk, done); err != nil {
		return err
	}
	if err := w.original.ObserveOutput(r.Model, w.inputs.observe); err != nil {
		return err
	}
	if err := w.inputs.round(ctx); err != nil {
		return err
	}
	if done(); head == nil {
		return nil
	}
	if err := w.enterHead(ctx); err != nil {
		return err
	}
	return w.layers(ctx, head, done)
}

func (w *rounder) enterHead(ctx context.Context) error {
	if err := w.original.EnterHead(ctx, w.Model, engine.AfterNorm, w.inputs.observe); err != nil {
		return err
	}
	if err := w.inputs.round(ctx); err != nil || w.rounded == nil {
		return err
	}
	return w.rounded.EnterHead(ctx, w.target.Current(), engine.AfterNorm, nil)
}

func (w *rounder) layers(ctx context.Context, ids []engine.LayerID, done func()) error {
	for _, id := range ids {
		if err := w.layer(ctx, id); err != nil {
			return err
		}
		done()
	}
	return nil
}

func (w *rounder) layer(ctx context.Context, id engine.LayerID) error {
	var last string
	err := w.eachChunk(ctx, w.original, w.Model, id, func(layer *engine.Layer, chunk int) {
		w.original.Advance(layer, chunk, func(a engine.Activation) {
			if w.rounded != nil && !a.Residual.Empty() {
				last = a.Weights[0]
				return
			}
			w.inputs.observe(a)
			if !id.FeedForward && a.Residual.Empty() {
				w.inputs.emphasizeShared(a, w.original.Chunks[chunk])
			}
		})
	})
	if err != nil {
		return err
	}
	if err := w.inputs.round(ctx); err != nil || w.rounded == nil {
		return err
	}
	if w.target.GroupValues(last) > 0 {
		if err := w.roundAgainstDrift(ctx, id, last); err != nil {
			return err
		}
	}
	return w.rounded.Through(ctx, w.target.Current(), []engine.LayerID{id}, nil, nil)
}

// roundAgainstDrift rounds a layer's last matrix, once the others have been rounded
// and the original stream has passed the layer.
func (w *rounder) roundAgainstDrift(ctx context.Context, id engine.LayerID, name string) error {
	weight, _ := w.Model.Tensor(name)
	cols, width := int(weight.Cols()), w.original.Hidden.Cols
	covariance := solver.NewCovariance(w.Device, cols, width)
	defer covariance.Free()
	rows := slices.MaxFunc(w.rounded.Chunks, func(a, b engine.Chunk) int { return a.Rows - b.Rows }).Rows
	held, drift := w.Device.NewMatrix(rows, cols), w.Device.NewMatrix(rows, width)
	defer held.Free()
	defer drift.Free()

	var wanted, got hostCopy
	err := w.eachChunk(ctx, w.rounded, w.target.Current(), id, func(layer *engine.Layer, chunk int) {
		c := w.rounded.Chunks[chunk]
		x := held.RowRange(0, c.Rows)
		result := w.rounded.Try(layer, chunk, func(a engine.Activation) {
			if !a.Residual.Empty() {
				w.Device.Copy(x, nil, a.Values, nil)
			}
		})
		difference := wanted.of(w.Device, w.original.Hidden.RowRange(c.First, c.Rows))
		matrix.Best().AddScaled(difference, got.of(w.Device, result), -1)
		limitRows(difference, width)
		w.Device.Upload(drift.RowRange(0, c.Rows), difference)
		covariance.Add(x)
		covariance.AddDrift(x, drift.RowRange(0, c.Rows))
	})
	if err != nil {
		return err
	}
	return roundAll(ctx, w.target, []string{name}, 0, covariance)
}

// limitRows shortens the rows that are far longer than the median. Attention sinks
// have hidden states hundreds of times the usual size, and errors to match, which the
// next norm makes harmless; chasing them would spoil the matrix for other tokens.
func limitRows(values []float32, cols int) {
	kernels := matrix.Best()
	var squares []float32
	for row := range slices.Chunk(values, cols) {
		squares = append(squares, kernels.Dot(row, row))
	}
	limit := float32(solver.Knob("LIMIT", 16)) * slices.Sorted(slices.Values(squares))[len(squares)/2]
	for i, square := range squares {
		if row := values[i*cols:][:cols]; square > limit {
			kernels.Scale(row, row, float32(math.Sqrt(float64(limit/square))))
		}
	}
}
