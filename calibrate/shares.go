package calibrate

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize"
)

// shareOut finds how far each of a layer's matrices alone moves the layer's output from
// the stream's, and how far rounding its inputs does. Both are shares of the matrices' sum.
func (w *prober) shareOut(ctx context.Context, id engine.LayerID, input backend.Matrix, names []string) (map[string]quantize.Sensitivity, error) {
	want, hidden := slices.Clone(w.host.of(w.Device, w.stream.Hidden)), w.Device.NewMatrix(input.Rows, input.Cols)
	defer hidden.Free()
	var errs []error
	moved := func(rounded []string, observe func(engine.Activation)) float64 {
		w.Device.Copy(hidden, nil, input, nil)
		errs = append(errs, w.through(ctx, hidden, w.modelWith(rounded...), id, observe))
		return relativeSquares(w.host.of(w.Device, hidden), want, input.Cols)
	}
	shares, sum := map[string]quantize.Sensitivity{}, math.SmallestNonzeroFloat32
	for _, name := range names {
		share := quantize.Sensitivity{Probe: moved([]string{name}, nil)}
		if t, _ := w.Model.Tensor(name); t.Cols()%quantize.WideBlock == 0 && quantize.Experts(t) == 1 {
			share.Inputs = moved(nil, func(a engine.Activation) { errs = append(errs, w.roundInputs(a, name)) })
		}
		shares[name], sum = share, sum+share.Probe
	}
	for name, share := range shares {
		shares[name] = quantize.Sensitivity{Probe: share.Probe / sum, Inputs: share.Inputs / sum}
	}
	return shares, errors.Join(errs...)
}

// relativeSquares sums each row's squared error over its squared size, since a norm comes
// next. It overwrites got.
func relativeSquares(got, want []float32, cols int) (sum float64) {
	kernels := matrix.Best()
	kernels.AddScaled(got, want, -1)
	for at := 0; at < len(want); at += cols {
		if size := kernels.Dot(want[at:][:cols], want[at:][:cols]); size > 0 {
			sum += float64(kernels.Dot(got[at:][:cols], got[at:][:cols]) / size)
		}
	}
	return sum
}

// roundInputs adds to the named matrix's product what rounding its inputs would.
func (w *prober) roundInputs(a engine.Activation, name string) error {
	at := slices.Index(a.Weights, name)
	if at < 0 {
		return nil
	}
	weights, err := w.weights(name)
	if err != nil {
		return err
	}
	product := a.Residual
	if product.Empty() {
		first := 0
		for _, earlier := range a.Weights[:at] {
			t, _ := w.Model.Tensor(earlier)
			first += int(t.RowCount())
		}
		product = a.Results.ColRange(first, len(weights)/a.Values.Cols)
	}
	errs, m := w.upload(quantize.WideInputErrors(w.host.of(w.Device, a.Values)), a.Values.Cols), w.upload(weights, a.Values.Cols)
	defer errs.Free()
	defer m.Free()
	w.Device.Gemm(backend.Product{C: product, A: errs, B: m, TransposeB: true, Alpha: 1, Beta: 1, Coarse: true})
	return nil
}

// probeOutputInputs starts a probe whose last hidden states, once normed, are rounded as
// inputs of the output matrix.
func (w *prober) probeOutputInputs(output string) error {
	if w.stream.Hidden.Cols%quantize.WideBlock != 0 {
		return nil
	}
	var normed []float32
	err := w.stream.ObserveOutput(w.Model, func(a engine.Activation) { normed = append(normed, w.host.of(w.Device, a.Values)...) })
	if err != nil {
		return err
	}
	hidden := w.host.of(w.Device, w.stream.Hidden)
	for i, e := range quantize.WideInputErrors(normed) {
		if normed[i] != 0 {
			hidden[i] *= 1 + e/normed[i]
		}
	}
	w.probes = append(w.probes, &probe{w.upload(hidden, w.stream.Hidden.Cols), map[string]quantize.Sensitivity{output: {Inputs: 1}}})
	return nil
}
