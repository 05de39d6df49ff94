package solver

import (
	"context"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/kernels/encode"
)

var kernels = encode.Sets()[0]

// Rounded is a matrix on a grid. All lists are in the matrix's own row-major order.
type Rounded struct {
	// Codes holds the code of each weight's level.
	Codes []uint8
	// Steps holds one entry for each group, and Units for each of the grid's blocks.
	Steps []Step
	Units []Units
}

// Round rounds whole rows of weights, and may change them. Unless the factor is
// Coupled, rows are independent, and a large matrix may come in pieces.
func (f *Factor) Round(ctx context.Context, weights []float32, grid *Grid) (Rounded, error) {
	cols := f.r.Cols
	rows := len(weights) / cols
	if rows == 0 || rows*cols != len(weights) || f.Coupled() && rows != f.rows.r.Rows {
		return Rounded{}, fmt.Errorf("%d weights are not the rows of %d that the solver expects", len(weights), cols)
	}
	job := &rounding{
		Factor: f, grid: grid, weights: weights,
		trials:  map[bool][]encode.Trial{false: grid.trials(false), true: grid.trials(true)},
		Rounded: Rounded{Codes: make([]uint8, len(weights)), Steps: make([]Step, len(weights)/f.groupValues)},
	}
	if grid.BlockValues > 0 {
		job.Units = make([]Units, len(weights)/grid.BlockValues)
	}
	errs := f.device.NewMatrix(rows, cols)
	defer errs.Free()
	if f.Coupled() {
		return job.Rounded, job.roundCoupled(ctx, errs)
	}
	return job.Rounded, job.roundRows(ctx, count(rows), errs)
}

// A rounding is one call of Round.
type rounding struct {
	*Factor
	Rounded
	grid *Grid
	// trials has a list for skewed groups, and one for the rest.
	trials  map[bool][]encode.Trial
	weights []float32
}

// roundRows rounds the listed rows, and leaves their errors in work, which starts as
// zeros. Its columns are in the order of rounding. Past the current one, it holds what
// the errors so far add to e·R.
func (r *rounding) roundRows(ctx context.Context, rows []int, work backend.Matrix) error {
	cols, size := r.r.Cols, r.groupValues
	if err := r.aside(func() error { return r.fitUnits(ctx, rows) }); err != nil {
		return err
	}
	shifts, exchange := r.device.NewMatrix(len(rows), size), make([]float32, len(rows)*size)
	defer shifts.Free()
	for at := 0; at < cols; at += size {
		if panel := at / panelCols * panelCols; at == panel {
			r.feed(work, 0, at, min(panelCols, cols-at))
		} else {
			r.feed(work, panel, at, size)
		}
		r.device.Gemm(backend.Product{C: shifts, A: work.ColRange(at, size), B: r.inverses.RowRange(at, size), Alpha: 1})
		r.device.Download(exchange, shifts)
		if err := r.aside(func() error { return r.roundGroup(ctx, at, rows, exchange) }); err != nil {
			return err
		}
		r.device.Upload(work.ColRange(at, size), exchange)
	}
	return r.device.Err()
}

// feed passes the errors of the columns from first up to at on to the next n.
func (f *Factor) feed(work backend.Matrix, first, at, n int) {
	if at > first {
		r := f.r.RowRange(first, at-first).ColRange(at, n)
		f.device.Gemm(backend.Product{C: work.ColRange(at, n), A: work.ColRange(first, at-first), B: r, Alpha: 1, Beta: 1, Coarse: true})
	}
}

func (r *rounding) fitUnits(ctx context.Context, rows []int) error {
	cols, size := r.r.Cols, r.grid.BlockValues
	if size == 0 {
		return nil
	}
	return parallel.For(ctx, len(rows), func(i int) error {
		for at := rows[i] * cols; at < (rows[i]+1)*cols; at += size {
			r.Units[at/size] = r.grid.unitsOf(r.weights[at:][:size])
		}
		return nil
	})
}

func (r *rounding) unitsAt(weight int) Units {
	switch {
	case r.grid.BlockValues > 0:
		return r.Units[weight/r.grid.BlockValues]
	case r.grid.Way == encode.Shifted:
		return Units{r.grid.Unit, r.grid.Unit}
	}
	return Units{Scale: r.grid.Unit}
}

// roundGroup rounds the columns from at on. exchange brings each row's shifts for them,
// and takes back its errors. Each of the kernels' lanes takes a row.
func (r *rounding) roundGroup(ctx context.Context, at int, rows []int, exchange []float32) error {
	const rowsPerJob = 128
	cols, size, lanes := r.r.Cols, r.groupValues, kernels.Lanes
	g, order := &r.groups[at/size], r.order[at:][:size]
	trials, firstColumn := r.trials[g.skewed], slices.Min(order)
	costs := make([]float32, size*lanes)
	for i := range costs {
		costs[i] = g.costs[i/lanes]
	}
	return parallel.Ranges(ctx, len(rows), rowsPerJob, func(start, n int) error {
		// Rows lie far apart in memory. Copying them in and out whole lets their misses overlap.
		rows, exchange := rows[start:][:n], exchange[start*size:]
		weights, packed := make([]float32, n*size), make([]uint8, n*size)
		for i, row := range rows {
			copy(weights[i*size:][:size], r.weights[row*cols+firstColumn:])
		}
		floats, integers := make([]float32, (size+4)*lanes), make([]int32, (size+2)*lanes)
		step, units, values := floats[:2*lanes], floats[2*lanes:4*lanes], floats[4*lanes:]
		stepCodes, codes := integers[:2*lanes], integers[2*lanes:]
		for first := 0; first < n; first += lanes {
			tile := rows[first:min(first+lanes, n)]
			for lane, row := range tile {
				own, shifts, u := weights[(first+lane)*size:][:size], exchange[(first+lane)*size:][:size], r.unitsAt(row*cols+firstColumn)
				for k, column := range order {
					values[k*lanes+lane] = own[column-firstColumn] + shifts[k]
				}
				units[lane], units[lanes+lane] = u.Scale, u.Min
			}
			kernels.Cover(r.grid.Levels, r.grid.Way, values, step)
			kernels.ChooseStep(r.grid.Levels, &r.grid.Scales, trials, values, costs, units, step, stepCodes)
			kernels.FeedForward(r.grid.Levels, g.columns, step, values, codes)
			for lane, row := range tile {
				own, shifts := packed[(first+lane)*size:][:size], exchange[(first+lane)*size:][:size]
				for k, column := range order {
					own[column-firstColumn], shifts[k] = uint8(codes[k*lanes+lane]), values[k*lanes+lane]-shifts[k]
				}
				r.Steps[(row*cols+firstColumn)/size] = Step{
					Stored{step[lane], int16(stepCodes[lane])}, Stored{step[lanes+lane], int16(stepCodes[lanes+lane])},
				}
			}
		}
		for i, row := range rows {
			copy(r.Codes[row*cols+firstColumn:], packed[i*size:][:size])
		}
		return nil
	})
}

// count lists the numbers below n.
func count(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
