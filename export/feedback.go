package export

import (
	"context"
	"encoding/binary"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/quantize/solver"
	"github.com/ingot-build/ingot/tensor"
)

// Feedback rounds a plan's matrices with the solver; it is a calibrate.Target. The
// engine runs the converted model, so covariances come under GGUF's names and in
// its order of rows and columns. Weights are read from the checkpoint, and stay in its order.
type Feedback struct {
	modules map[string]*module
	store   quantize.Store
	end     int64
}

// Feedback starts to round the plan's matrices into store.
func (p *Plan) Feedback(store quantize.Store) *Feedback {
	f := &Feedback{modules: map[string]*module{}, store: store}
	for _, m := range p.modules {
		f.modules[m.GGUF] = m
	}
	return f
}

// GroupValues implements calibrate.Target.
func (f *Feedback) GroupValues(name string) int {
	if m := f.modules[name]; m != nil {
		return m.scheme.group
	}
	return 0
}

// Round implements calibrate.Target.
func (f *Feedback) Round(ctx context.Context, name string, expert int, factor *solver.Factor) error {
	owner := f.modules[name]
	m := owner.matrices[expert]
	grid, err := m.grid()
	if err != nil {
		return err
	}
	original, err := codec.ReadAll(quantize.Finite(m.source))
	if err != nil {
		return err
	}
	size, groupsInRow := m.scheme.group, int(m.source.Cols())/m.scheme.group
	// home is the checkpoint's group for each of the solver's.
	home := func(group int) int {
		row, column := int64(group/groupsInRow), int64(group%groupsInRow*size)
		return int(owner.SourceRow(row))*groupsInRow + int(owner.SourceColumn(column))/size
	}
	weights := make([]float32, len(original))
	for group := range len(weights) / size {
		copy(weights[group*size:][:size], original[home(group)*size:])
	}
	rounded, err := factor.Round(ctx, weights, grid)
	if err != nil {
		return err
	}
	whole := m.newSlab(m.source.RowCount())
	for group, step := range rounded.Steps {
		at, codes := home(group), rounded.Codes[group*size:][:size]
		m.integers().Pack(codes, whole.halves[codesHalf][at*size*m.scheme.bits/8:])
		if m.scheme.nvfp4 {
			whole.halves[scalesHalf][at] = byte(step.Scale.Code)
		} else {
			binary.LittleEndian.PutUint16(whole.halves[scalesHalf][2*at:], uint16(step.Scale.Code))
		}
		whole.Add(groupError(original[at*size:][:size], codes, grid.Levels, step.Scale.Value))
	}
	return f.keep(m, whole)
}

func groupError(weights []float32, codes []uint8, levels *encode.Grid, scale float32) codec.Stats {
	var missed, size float32
	for i, weight := range weights {
		difference := levels.Level(codes[i])*scale - weight
		missed, size = missed+difference*difference, size+weight*weight
	}
	return codec.Stats{SquaredError: float64(missed), SquaredNorm: float64(size)}
}

// keep stores a whole rounded matrix, and makes it the source of m's slabs.
func (f *Feedback) keep(m *matrix, whole *slab) error {
	var starts [2]int64
	for half, data := range whole.halves {
		starts[half], f.end = f.end, f.end+int64(len(data))
		if _, err := f.store.WriteAt(data, starts[half]); err != nil {
			return err
		}
	}
	stats := whole.Stats
	m.step, m.encode = quantize.FeedbackStep, func(first, n int64) (*slab, error) {
		s := m.newSlab(n)
		if first == 0 {
			s.Stats = stats
		}
		for half, data := range s.halves {
			if _, err := f.store.ReadAt(data, starts[half]+first*m.rowBytes(half)); err != nil {
				return nil, err
			}
		}
		return s, nil
	}
	return nil
}

// grid is the matrix's scheme as the solver sees it. A scale's code is its stored bits.
func (m *matrix) grid() (*solver.Grid, error) {
	if m.scheme.nvfp4 {
		format, err := codec.FormatOf(tensor.NVFP4)
		if err != nil {
			return nil, err
		}
		scale, err := m.tensorScale()
		return solver.GridOf(format, scale), err
	}
	levels, scales, err := m.integers().Kernel()
	return &solver.Grid{Levels: levels, Scales: scales, Unit: 1}, err
}
