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
	targets  []Target
	products []*product
	choices  hostCopy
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

func (in *inputs) free() {
	for _, p := range in.products {
		if p.values.Free(); p.covariance != nil {
			p.covariance.Free()
		}
	}
	in.products = nil
}

// find returns the activation's product, or nil if none of its matrices is to be rounded.
func (in *inputs) find(a sight) *product {
	names := slices.DeleteFunc(slices.Clone(a.Weights), func(name string) bool {
		return !slices.ContainsFunc(in.targets, func(t Target) bool { return t.GroupValues(name) > 0 })
	})
	if len(names) == 0 {
		return nil
	}
	if i := slices.IndexFunc(in.products, func(p *product) bool { return p.names[0] == names[0] }); i >= 0 {
		return in.products[i]
	}
	p := &product{names: names}
	if a.Experts.Empty() {
		p.covariance = solver.NewCovariance(in.Device, a.Values.Cols)
	} else {
		p.values = in.Device.NewMatrix(a.stream.Hidden.Rows*(a.Values.Rows/a.Experts.Rows), a.Values.Cols)
		p.rows, p.shared = make([][]int32, a.stream.Geometry().Experts), !strings.Contains(names[0], "ffn_down")
	}
	in.products = append(in.products, p)
	return p
}

func (in *inputs) observe(a sight) {
	switch p := in.find(a); {
	case p == nil:
	case p.covariance != nil:
		p.covariance.Add(a.Values)
		if a.mixed != nil {
			in.emphasizeShared(p.covariance, a.Values, a.mixed)
		}
	default:
		in.Device.Copy(p.values.RowRange(p.filled, a.Values.Rows), nil, a.Values, nil)
		choices := in.choices.of(in.Device, a.Experts)
		for i := 0; i < len(choices) && in.Device.Err() == nil; i++ {
			p.rows[int(choices[i])] = append(p.rows[int(choices[i])], int32(p.filled+inputRow(a.Activation, i)))
		}
		p.filled += a.Values.Rows
	}
}

// emphasizeShared stresses the inputs of a mixer whose errors reach every later token:
// a sequence's first, which attention uses as a sink, and its mean, whose error
// averaging over tokens does not shrink.
func (in *inputs) emphasizeShared(covariance *solver.Covariance, values backend.Matrix, chunk *engine.Chunk) {
	// Both weights are in units of the whole sequence.
	const firstWeight, meanWeight = 0.25, 4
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
	picker, picked := in.Device.NewMatrix(rows, chunk.Rows), in.Device.NewMatrix(rows, values.Cols)
	defer picker.Free()
	defer picked.Free()
	in.Device.Upload(picker, picks)
	in.Device.Gemm(backend.Product{C: picked, A: picker, B: values, Alpha: 1})
	covariance.Emphasize(picked)
}

func sqrt(x float64) float32 { return float32(math.Sqrt(x)) }

// round rounds the matrices of every product that was observed, and forgets them.
func (in *inputs) round(ctx context.Context) error {
	defer in.free()
	for _, p := range in.products {
		var err error
		if p.covariance != nil {
			err = in.roundAll(ctx, p.names, 0, p.covariance)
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
	batch, pooled := in.Device.NewMatrix(batchRows, cols), solver.NewCovariance(in.Device, cols)
	defer batch.Free()
	defer pooled.Free()
	if p.shared {
		pooled.Add(p.values)
	}
	for expert, rows := range p.rows {
		own := solver.NewCovariance(in.Device, cols)
		for some := range slices.Chunk(rows, batchRows) {
			in.Device.Copy(batch.RowRange(0, len(some)), nil, p.values, some)
			own.Add(batch.RowRange(0, len(some)))
		}
		if p.shared {
			own.Borrow(pooled, cols)
		}
		err := in.roundAll(ctx, p.names, expert, own)
		if own.Free(); err != nil {
			return err
		}
	}
	return nil
}

// roundAll rounds matrices that share a covariance, which it factors once for each size of group.
func (in *inputs) roundAll(ctx context.Context, names []string, expert int, covariance *solver.Covariance) (err error) {
	factors := map[int]*solver.Factor{}
	for _, target := range in.targets {
		for _, name := range names {
			size := target.GroupValues(name)
			if size == 0 {
				continue
			}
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
	}
	return nil
}
