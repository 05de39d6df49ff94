package calibrate

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize/solver"
)

// inputs gathers what the products of one layer are given.
type inputs struct {
	Run
	target          Target
	tokens, experts int
	products        []*product
	choices         hostCopy
}

// A product is the matrices that share an input. Plain matrices keep its covariance.
// Stacks keep the inputs themselves, which are smaller than a covariance for each expert.
type product struct {
	names      []string
	covariance *solver.Covariance

	values backend.Matrix
	filled int
	// rows lists the rows of values that each expert was given.
	rows [][]int32
	// shared means that every expert draws on the same inputs.
	shared bool
}

func newInputs(r Run, stream *engine.Stream, target Target) *inputs {
	return &inputs{Run: r, target: target, tokens: stream.Hidden.Rows, experts: stream.Geometry().Experts}
}

func (in *inputs) free() {
	for _, p := range in.products {
		if p.values.Free(); p.covariance != nil {
			p.covariance.Free()
		}
	}
	in.products = nil
}

// find returns the activation's product, or nil if none of its matrices is to be rounded.
func (in *inputs) find(a engine.Activation) *product {
	names := slices.DeleteFunc(slices.Clone(a.Weights), func(name string) bool { return in.target.GroupValues(name) == 0 })
	if len(names) == 0 {
		return nil
	}
	if i := slices.IndexFunc(in.products, func(p *product) bool { return p.names[0] == names[0] }); i >= 0 {
		return in.products[i]
	}
	p := &product{names: names}
	if a.Experts.Empty() {
		p.covariance = solver.NewCovariance(in.Device, a.Values.Cols, 0)
	} else {
		p.values = in.Device.NewMatrix(in.tokens*(a.Values.Rows/a.Experts.Rows), a.Values.Cols)
		p.rows, p.shared = make([][]int32, in.experts), !strings.Contains(names[0], "ffn_down")
	}
	in.products = append(in.products, p)
	return p
}

func (in *inputs) observe(a engine.Activation) {
	switch p := in.find(a); {
	case p == nil:
	case p.covariance != nil:
		p.covariance.Add(a.Values)
	default:
		in.Device.Copy(p.values.RowRange(p.filled, a.Values.Rows), nil, a.Values, nil)
		choices := in.choices.of(in.Device, a.Experts)
		for i := 0; i < len(choices) && in.Device.Err() == nil; i++ {
			p.rows[int(choices[i])] = append(p.rows[int(choices[i])], int32(p.filled+inputRow(a, i)))
		}
		p.filled += a.Values.Rows
	}
}

// emphasizeShared stresses the inputs of a mixer whose errors reach every later token:
// a sequence's first, which attention uses as a sink, and its mean, whose error
// averaging over tokens does not shrink.
func (in *inputs) emphasizeShared(a engine.Activation, chunk engine.Chunk) {
	p := in.find(a)
	if p == nil {
		return
	}
	firstWeight, meanWeight := solver.Knob("SINK", 0.25), solver.Knob("MEAN", 4)
	var picks []float32
	start := -chunk.First
	for _, sequence := range in.Sequences {
		first, end := max(start, 0), min(start+len(sequence), chunk.Rows)
		if first < end {
			sink, mean := make([]float32, chunk.Rows), make([]float32, chunk.Rows)
			if first == start {
				sink[first] = sqrt(firstWeight * float64(len(sequence)))
			}
			for i := first; i < end; i++ {
				mean[i] = sqrt(meanWeight / float64(end-first))
			}
			picks = append(append(picks, sink...), mean...)
		}
		start += len(sequence)
	}
	rows := len(picks) / chunk.Rows
	picker, picked := in.Device.NewMatrix(rows, chunk.Rows), in.Device.NewMatrix(rows, a.Values.Cols)
	defer picker.Free()
	defer picked.Free()
	in.Device.Upload(picker, picks)
	in.Device.Gemm(backend.Product{C: picked, A: picker, B: a.Values, Alpha: 1})
	p.covariance.Emphasize(picked)
}

func sqrt(x float64) float32 { return float32(math.Sqrt(x)) }

// round rounds the matrices of every product that was observed, and forgets them.
func (in *inputs) round(ctx context.Context) error {
	defer in.free()
	for _, p := range in.products {
		var err error
		if p.covariance != nil {
			err = roundAll(ctx, in.target, p.names, 0, p.covariance)
		} else {
			err = in.roundExperts(ctx, p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// roundExperts gives each expert the covariance of its own inputs. Where all draw on
// the same inputs, one that saw few or none leans on those of the whole layer.
func (in *inputs) roundExperts(ctx context.Context, p *product) error {
	const batchRows = 2048
	cols := p.values.Cols
	batch, pooled := in.Device.NewMatrix(batchRows, cols), solver.NewCovariance(in.Device, cols, 0)
	defer batch.Free()
	defer pooled.Free()
	if p.shared {
		pooled.Add(p.values)
	}
	for expert, rows := range p.rows {
		own := solver.NewCovariance(in.Device, cols, 0)
		for some := range slices.Chunk(rows, batchRows) {
			in.Device.Copy(batch.RowRange(0, len(some)), nil, p.values, some)
			own.Add(batch.RowRange(0, len(some)))
		}
		if p.shared {
			own.Borrow(pooled, cols)
		}
		err := roundAll(ctx, in.target, p.names, expert, own)
		if own.Free(); err != nil {
			return err
		}
	}
	return nil
}

// roundAll rounds matrices that share a covariance, which it factors once for each size of group.
func roundAll(ctx context.Context, target Target, names []string, expert int, covariance *solver.Covariance) (err error) {
	factors := map[int]*solver.Factor{}
	for _, name := range names {
		size := target.GroupValues(name)
		if factors[size] == nil {
			if factors[size], err = covariance.Factor(ctx, size); err != nil {
				return fmt.Errorf("tensor %q: %w", name, err)
			}
			defer factors[size].Free()
		}
		if err := target.Round(ctx, name, expert, factors[size]); err != nil {
			return err
		}
	}
	return nil
}
