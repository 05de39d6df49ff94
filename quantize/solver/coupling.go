package solver

import (
	"context"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
)

// A Coupling says how the errors of a matrix's rows add up in what is computed from
// them. With G = S·Sᵀ for the rows and R·Rᵀ for the columns, errors E cost |Sᵀ·E·R|², so
// later rows can make up for earlier ones as later columns do.
type Coupling struct{ factor *Factor }

// NewCoupling takes the covariance of the numbers that multiply each row's output, and
// that of the weights that then read it. G is their product, element by element.
func NewCoupling(ctx context.Context, multipliers, readers *Covariance) (*Coupling, error) {
	square, err := multipliers.download()
	if err != nil {
		return nil, err
	}
	n := multipliers.sums.Cols
	strip := make([]float32, panelCols*n)
	for first := 0; first < n; first += panelCols {
		rows := min(panelCols, n-first)
		readers.device.Download(strip[:rows*n], readers.sums.RowRange(first, rows))
		for i, x := range strip[:rows*n] {
			square[first*n+i] *= x
		}
	}
	diagonal, err := diagonalOf(square, n)
	if err != nil {
		return nil, err
	}
	// Rows that are rounded together cannot make up for each other, so a batch is a small
	// share of them all. It divides the panels of the factorization.
	const batches, leastBatch = 32, 16
	batch := leastBatch
	for 2*batch <= min(n/batches, panelCols) {
		batch *= 2
	}
	f := &Factor{device: multipliers.device, groupValues: batch, order: roundingOrder(diagonal, 1)}
	return &Coupling{f}, f.solve(ctx, square, diagonal, couplingDamping(diagonal))
}

// Free frees the coupling, if there is one.
func (c *Coupling) Free() {
	if c != nil {
		c.factor.Free()
	}
}

// couplingDamping keeps large errors from being passed to rows that matter little on the
// samples, and may matter more on other text.
func couplingDamping(diagonal []float32) float32 {
	var sum float64
	for _, x := range diagonal {
		sum += float64(x)
	}
	if sum == 0 {
		return 1
	}
	return float32(0.3 * math.Sqrt(sum/float64(len(diagonal))*float64(positiveMedian(diagonal))))
}

// With returns f for a matrix whose rows are coupled, or f itself if c is nil. The
// result needs no freeing.
func (f *Factor) With(c *Coupling) *Factor {
	if c == nil {
		return f
	}
	coupled := *f
	coupled.rows = c.factor
	return &coupled
}

// Coupled reports whether the factor has a Coupling.
func (f *Factor) Coupled() bool { return f.rows != nil }

// roundCoupled rounds the rows in batches, each shifted by the errors of those before.
// errs starts as zeros, and keeps those errors with rows and columns in order of rounding.
func (r *rounding) roundCoupled(ctx context.Context, errs backend.Matrix) error {
	s, cols := r.rows, r.r.Cols
	passed, shifts := r.device.NewMatrix(s.groupValues, cols), r.device.NewMatrix(s.groupValues, cols)
	defer passed.Free()
	defer shifts.Free()
	host, first := make([]float32, s.groupValues*cols), 0
	for rows := range slices.Chunk(s.order, s.groupValues) {
		n := len(rows)
		passed, shifts, work := passed.RowRange(0, n), shifts.RowRange(0, n), errs.RowRange(first, n)
		shift := backend.Product{C: shifts, A: s.inverses.RowRange(first, n).ColRange(0, n), B: passed, TransposeA: true, Alpha: 1}
		if first > 0 {
			earlier := s.r.RowRange(0, first).ColRange(first, n)
			r.device.Gemm(backend.Product{C: passed, A: earlier, B: errs.RowRange(0, first), TransposeA: true, Alpha: 1, Coarse: true})
		}
		r.device.Gemm(shift)
		r.device.Download(host[:n*cols], shifts)
		err := parallel.For(ctx, n, func(i int) error {
			weights := r.weights[rows[i]*cols:][:cols]
			for k, x := range host[i*cols:][:cols] {
				weights[r.order[k]] += x
			}
			return nil
		})
		if err == nil {
			err = r.roundRows(ctx, rows, work)
		}
		if err != nil {
			return err
		}
		// Later rows make up for the errors against the weights as they were.
		shift.C, shift.Alpha, shift.Beta = work, -1, 1
		r.device.Gemm(shift)
		first += n
	}
	return r.device.Err()
}
