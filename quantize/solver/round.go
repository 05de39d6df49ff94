package solver

import (
	"context"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
)

// Rounded is a matrix on a grid. Both lists are in the matrix's own row-major order.
type Rounded struct {
	// Codes holds an index into the grid's Levels for each weight.
	Codes []uint8
	// Steps holds one entry for each group.
	Steps []Step
}

// Round rounds whole rows of weights. Rows are independent, so a large matrix may
// come in pieces; the grid counts groups from the piece's start.
func (f *Factor) Round(ctx context.Context, weights []float32, grid *Grid) (Rounded, error) {
	cols, size := f.r.Cols, f.groupValues
	rows := len(weights) / cols
	if rows == 0 || rows*cols != len(weights) {
		return Rounded{}, fmt.Errorf("%d weights are not whole rows of %d", len(weights), cols)
	}
	job := &rounding{
		Factor: f, searcher: newSearcher(grid), weights: weights, exchange: make([]float32, rows*size),
		Rounded: Rounded{make([]uint8, len(weights)), make([]Step, len(weights)/size)},
	}
	// Up to the current column, work holds weight errors; from there on, what earlier
	// errors add to e·R.
	work, shifts := f.device.NewMatrix(rows, cols), f.device.NewMatrix(rows, size)
	defer work.Free()
	defer shifts.Free()
	for at := 0; at < cols; at += size {
		panel := at / panelCols * panelCols
		if at == panel {
			f.feed(work, 0, at, min(panelCols, cols-at))
		} else {
			f.feed(work, panel, at, size)
		}
		f.device.Gemm(backend.Product{C: shifts, A: work.ColRange(at, size), B: f.inverses.RowRange(at, size), Alpha: 1})
		f.device.Download(job.exchange, shifts)
		if err := errors.Join(f.device.Err(), job.roundGroup(ctx, at, rows)); err != nil {
			return Rounded{}, err
		}
		f.device.Upload(work.ColRange(at, size), job.exchange)
	}
	return job.Rounded, f.device.Err()
}

// feed passes the errors of the columns from first up to at on to the next n.
func (f *Factor) feed(work backend.Matrix, first, at, n int) {
	if at > first {
		r := f.r.RowRange(first, at-first).ColRange(at, n)
		f.device.Gemm(backend.Product{C: work.ColRange(at, n), A: work.ColRange(first, at-first), B: r, Alpha: 1, Beta: 1, Coarse: true})
	}
}

// A rounding is the host's side of one call of Round.
type rounding struct {
	*Factor
	*searcher
	Rounded
	weights []float32
	// exchange brings each row's shifts for one group, and takes back its errors.
	exchange []float32
}

func (r *rounding) roundGroup(ctx context.Context, at, rows int) error {
	const rowsPerJob = 64
	cols, size := r.r.Cols, r.groupValues
	g, order := &r.groups[at/size], r.order[at:][:size]
	return parallel.For(ctx, (rows+rowsPerJob-1)/rowsPerJob, func(job int) error {
		var buffer [panelCols]float32
		targets := buffer[:size]
		for row := job * rowsPerJob; row < min((job+1)*rowsPerJob, rows); row++ {
			weights, codes, exchange := r.weights[row*cols:][:cols], r.Codes[row*cols:][:cols], r.exchange[row*size:][:size]
			for k, column := range order {
				targets[k] = weights[column] + exchange[k]
			}
			index := (row*cols + order[0]) / size
			step := r.search(index, targets, g)
			r.Steps[index] = step
			line := newLine(step)
			for k, column := range order {
				slot := line.slot(targets[k])
				value := line.value(r.levels[slot])
				missed, later := weights[column]+exchange[k]-value, targets[k+1:]
				codes[column], exchange[k] = r.codes[slot], weights[column]-value
				for j, share := range g.feedback[k*size+k+1:][:len(later)] {
					later[j] += missed * share
				}
			}
		}
		return nil
	})
}
