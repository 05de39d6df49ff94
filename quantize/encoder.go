package quantize

import (
	"context"
	"encoding/binary"
	"math"
	"sync"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// An encoder makes the rows of one quantized tensor.
type encoder struct {
	source    Source
	typ       tensor.Type
	reference bool
	// importance holds a row's worth for each expert, or is nil.
	importance [][]float32
	// scales finds each expert's tensor scale once, or is nil.
	scales []func() (float32, error)
	// stored is set once Feedback has begun on the tensor.
	stored *stored
}

// tensors returns the quantized tensor, and its tensor scale if it has one.
func (e *encoder) tensors(scaled bool) []tensor.Tensor {
	step := e.typ.String()
	switch {
	case e.reference && e.typ.IsQuantized():
		step += " (reference)"
	case e.importance != nil:
		step += " (weighted)"
	}
	weight := e.source.Derive(step, e)
	weight.Type = e.typ
	if !scaled {
		return []tensor.Tensor{weight}
	}
	for expert := range Experts(weight) {
		e.scales = append(e.scales, sync.OnceValues(func() (float32, error) { return e.findScale(expert) }))
	}
	scale := e.source.Derive("tensor scale", scaleRows{e})
	scale.Name, scale.Type, scale.Shape = tensor.ScaleName(weight.Name), tensor.F32, []int64{Experts(weight)}
	return []tensor.Tensor{weight, scale}
}

// eachSlab runs job on all cores.
func (e *encoder) eachSlab(ctx context.Context, rows int64, job func(first, n int64) error) error {
	return parallel.Ranges(ctx, rows, SlabRows(e.source.Tensor), job)
}

func (e *encoder) findScale(expert int64) (float32, error) {
	rows := e.source.ExpertRows()
	largest, err := AbsMax(e.source.Tensor, expert*rows, rows)
	if err != nil {
		return 0, err
	}
	factor, err := e.source.scale(expert)
	return codec.TensorScale(largest * max(factor, -factor)), err
}

// scaleRows is the one row of an encoder's tensor scales.
type scaleRows struct{ encoder *encoder }

// Assume replaces the scans for the scales, so that a spot check of a few rows need
// not read the whole matrix. It must come before any read.
func (r scaleRows) Assume(scales []float32) {
	for i, scale := range scales[:min(len(scales), len(r.encoder.scales))] {
		r.encoder.scales[i] = func() (float32, error) { return scale, nil }
	}
}

func (r scaleRows) ReadRows(_, _ int64, dst []byte) error {
	for i, find := range r.encoder.scales {
		scale, err := find()
		if err != nil {
			return err
		}
		binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(scale))
	}
	return nil
}

// ReadRows encodes rows on the calling goroutine.
func (e *encoder) ReadRows(first, n int64, dst []byte) error {
	_, _, err := e.MeasureRows(first, n, dst)
	return err
}

// MeasureRows is ReadRows, and sums the squares of the rows' errors and values.
func (e *encoder) MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error) {
	var sums codec.Stats
	rowBytes := e.typ.Bytes(e.source.Cols())
	err = e.eachRun(first, n, func(row, count int64) error {
		stats, err := e.encode(row, count, dst[(row-first)*rowBytes:][:count*rowBytes])
		sums.Add(stats)
		return Locate(e.source.Tensor, row, err)
	})
	return sums.SquaredError, sums.SquaredNorm, err
}

// eachRun cuts rows into runs that are no longer than a slab and lie within one expert.
func (e *encoder) eachRun(first, n int64, job func(first, n int64) error) error {
	rows := e.source.ExpertRows()
	for row := first; row < first+n; {
		count := min(SlabRows(e.source.Tensor), first+n-row, rows-row%rows)
		if err := job(row, count); err != nil {
			return err
		}
		row += count
	}
	return nil
}

func (e *encoder) options(expert int64) (opts codec.Options, err error) {
	opts.Reference = e.reference
	if e.importance != nil {
		opts.Importance = e.importance[expert]
	}
	if e.scales != nil {
		opts.TensorScale, err = e.scales[expert]()
	}
	return opts, err
}

// encode takes rows of one expert.
func (e *encoder) encode(first, n int64, dst []byte) (stats codec.Stats, err error) {
	opts, err := e.options(first / e.source.ExpertRows())
	if err != nil {
		return stats, err
	}
	if e.source.scaled() {
		values := make([]float32, n*e.source.Cols())
		if err := e.source.Read(first, values); err != nil {
			return stats, err
		}
		return codec.Encode(e.typ, values, e.source.Cols(), dst, opts)
	}
	err = e.source.WithRows(first, n, func(stored []byte) error {
		stats, err = codec.Transcode(e.typ, e.source.Type, stored, e.source.Cols(), dst, opts)
		return err
	})
	return stats, err
}
