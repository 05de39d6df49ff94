package calibrate

import (
	"context"
	"fmt"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize"
)

// Imatrix sums the squared inputs of every matrix: the trunk's, each expert's, the
// output head's and the MTP block's.
func (r Run) Imatrix(ctx context.Context) (*quantize.Imatrix, error) {
	c := &squares{run: r, ctx: ctx, entries: map[string]quantize.ImatrixEntry{}}
	if err := r.walk(ctx, c.observe, ctx.Err); err != nil {
		return nil, err
	}
	imatrix := &quantize.Imatrix{Entries: c.entries, Chunks: len(r.Sequences), ChunkTokens: len(r.Sequences[0])}
	if err := imatrix.Validate(); err != nil {
		return nil, fmt.Errorf("the model's activations are unusable, so check its weights: %w", err)
	}
	return imatrix, nil
}

// Smoothed returns the run with its model's outliers smoothed. They stand out on a small
// part of the text.
func (r Run) Smoothed(ctx context.Context) (Run, error) {
	const sequences = 8
	some := r
	some.Sequences = spread(r.Sequences, sequences)
	imatrix, err := some.Imatrix(ctx)
	if err == nil {
		r.Model, _, err = quantize.Smooth(r.Model, imatrix)
	}
	return r, err
}

// squares collects an imatrix. Matrices that share an input share an entry's memory.
type squares struct {
	run             Run
	ctx             context.Context
	entries         map[string]quantize.ImatrixEntry
	values, choices hostCopy
}

func (c *squares) observe(a sight) {
	cols := a.Values.Cols
	values := c.values.of(c.run.Device, a.Values)
	experts, inputs, choices := 1, a.Values.Rows, []float32(nil)
	if !a.Experts.Empty() {
		choices = c.choices.of(c.run.Device, a.Experts)
		experts, inputs = a.stream.Geometry().Experts, len(choices)
	}
	if c.run.Device.Err() != nil {
		return
	}
	entry, known := c.entries[a.Weights[0]]
	if !known {
		entry = quantize.ImatrixEntry{Sums: make([]float32, experts*cols), Counts: make([]float32, experts)}
		for _, name := range a.Weights {
			c.entries[name] = entry
		}
	}
	route := func(i int) (expert, row int) {
		if choices == nil {
			return 0, i
		}
		return int(choices[i]), inputRow(a.Activation, i)
	}
	for i := range inputs {
		expert, _ := route(i)
		entry.Counts[expert]++
	}
	// Each job owns some columns, so the order of every sum is fixed.
	const strip = 256
	_ = parallel.For(c.ctx, (cols+strip-1)/strip, func(job int) error { // The walk reports a cancelled context.
		first, n := job*strip, min(strip, cols-job*strip)
		for i := range inputs {
			expert, row := route(i)
			sums := entry.Sums[expert*cols+first:][:n]
			for j, x := range values[row*cols+first:][:n] {
				sums[j] += x * x
			}
		}
		return nil
	})
}
