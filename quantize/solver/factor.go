package solver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/kernels/encode"
)

// ErrNotFinite means that the inputs held a NaN or an infinity.
var ErrNotFinite = errors.New("the sample inputs are not finite")

// panelCols is the number of columns that one large product brings up to date.
const panelCols = 256

// A Factor is a damped covariance as R·Rᵀ, with R upper triangular and its columns
// in the order of rounding. The output error of weight errors e is then |e·R|².
type Factor struct {
	device      Device
	groupValues int
	// order lists the matrix's columns, group after group.
	order  []int
	r      backend.Matrix
	groups []group
	// inverses stacks the inverse of each group's diagonal block of R.
	inverses backend.Matrix
	// rows, if set, is the same for the matrix's rows. Its groups are batches of them.
	rows *Factor
}

// A group is the columns that share a scale, in the order of rounding.
type group struct {
	// costs weigh each column's squared error.
	costs   []float32
	columns []encode.Column
	// skewed means that a few columns cost far more than the rest.
	skewed bool
}

// Factor prepares to round matrices whose columns share a scale in runs of
// groupValues, which must divide both 256 and the row length.
func (c *Covariance) Factor(ctx context.Context, groupValues int) (*Factor, error) {
	cols := c.sums.Cols
	if groupValues < 4 || panelCols%groupValues != 0 || cols%groupValues != 0 {
		return nil, fmt.Errorf("groups of %d columns must be at least 4, and divide both %d and the row length %d", groupValues, panelCols, cols)
	}
	square, err := c.download()
	if err != nil {
		return nil, err
	}
	diagonal, err := diagonalOf(square, cols)
	if err != nil {
		return nil, err
	}
	f := &Factor{device: c.device, groupValues: groupValues, order: roundingOrder(diagonal, groupValues)}
	return f, f.solve(ctx, square, diagonal, commonDamping(diagonal, c.samples))
}

func diagonalOf(square []float32, n int) ([]float32, error) {
	diagonal := make([]float32, n)
	for i := range diagonal {
		if diagonal[i] = square[i*n+i]; diagonal[i]-diagonal[i] != 0 {
			return nil, ErrNotFinite
		}
	}
	return diagonal, nil
}

// solve factors the matrix whose upper triangle square holds, and overwrites it. After
// an error there is nothing to free.
func (f *Factor) solve(ctx context.Context, square, diagonal []float32, damping float32) error {
	n := len(diagonal)
	if err := f.aside(func() error { return mirror(ctx, square, n) }); err != nil {
		return err
	}
	f.r, f.inverses = f.device.NewMatrix(n, n), f.device.NewMatrix(n, f.groupValues)
	// Rounding can leave nearly dependent columns a negative pivot; more damping cures it.
	err := errPivot
	for own := float32(ownDamping); own < 100 && errors.Is(err, errPivot); own *= 10 {
		for i, sum := range diagonal {
			square[i*n+i] = sum + own*sum
		}
		if err = f.load(ctx, square, damping); err == nil {
			err = f.decompose(ctx)
		}
	}
	if err != nil {
		f.Free()
	}
	if errors.Is(err, errPivot) {
		return ErrNotFinite
	}
	return err
}

// Free frees the factor.
func (f *Factor) Free() {
	f.r.Free()
	f.inverses.Free()
}

// ownDamping is added to each column, as a share of its own sum.
const ownDamping = 1e-3

// commonDamping stands for the inputs that the samples missed: other text, and with
// few samples more of the same. It follows the median column, because a few huge
// activations can make up nearly all of the mean. With no samples at all, rounding
// becomes a plain search.
func commonDamping(diagonal []float32, samples int) float32 {
	return positiveMedian(diagonal) * (0.25 + 3*float32(len(diagonal))/float32(max(samples, 1)))
}

// positiveMedian is 1 if no value is positive.
func positiveMedian(values []float32) float32 {
	sorted := slices.Sorted(slices.Values(values))
	first := slices.IndexFunc(sorted, func(x float32) bool { return x > 0 })
	if first < 0 {
		return 1
	}
	return sorted[(first+len(sorted))/2]
}

// roundingOrder puts the columns with the largest inputs first, where the most
// columns remain to make up for their errors. Groups stay together.
func roundingOrder(diagonal []float32, groupValues int) []int {
	order, weights := count(len(diagonal)), make([]float64, len(diagonal)/groupValues)
	for i, sum := range diagonal {
		weights[i/groupValues] += float64(sum)
	}
	slices.SortStableFunc(order, func(a, b int) int {
		groupA, groupB := a/groupValues, b/groupValues
		return cmp.Or(cmp.Compare(weights[groupB], weights[groupA]), groupA-groupB, cmp.Compare(diagonal[b], diagonal[a]))
	})
	return order
}

// mirror copies the upper triangle into the lower, in tiles that stay in cache.
func mirror(ctx context.Context, square []float32, n int) error {
	const tile = 16
	return parallel.For(ctx, (n+tile-1)/tile, func(t int) error {
		for left := 0; left <= t*tile; left += tile {
			for i := t * tile; i < min((t+1)*tile, n); i++ {
				for j := left; j < min(left+tile, i); j++ {
					square[i*n+j] = square[j*n+i]
				}
			}
		}
		return nil
	})
}

// load uploads the sums in the order of rounding, with damping on the diagonal.
func (f *Factor) load(ctx context.Context, sums []float32, damping float32) error {
	cols := f.r.Cols
	strip := make([]float32, panelCols*cols)
	for first := 0; first < f.r.Rows; first += panelCols {
		rows := min(panelCols, f.r.Rows-first)
		err := f.aside(func() error {
			return parallel.For(ctx, rows, func(i int) error {
				dst, at := strip[i*cols:][:cols], first+i
				src := sums[f.order[at]*cols:][:cols]
				for j := at; j < cols; j++ {
					dst[j] = src[f.order[j]]
				}
				dst[at] += damping
				return nil
			})
		})
		if err != nil {
			return err
		}
		f.device.Upload(f.r.RowRange(first, rows), strip[:rows*cols])
	}
	return nil
}

// decompose is a blocked Cholesky factorization from the last panel to the first.
// Only the small diagonal blocks come to the host.
func (f *Factor) decompose(ctx context.Context) error {
	cols := f.r.Cols
	f.groups = make([]group, (cols+f.groupValues-1)/f.groupValues)
	inverse, solved := f.device.NewMatrix(panelCols, panelCols), f.device.NewMatrix(f.r.Rows, panelCols)
	defer inverse.Free()
	defer solved.Free()
	block := make([]float32, panelCols*panelCols)
	for first := (cols - 1) / panelCols * panelCols; first >= 0; first -= panelCols {
		n := min(panelCols, cols-first)
		panel := f.r.RowRange(0, first+n).ColRange(first, n)
		if done := f.r.RowRange(0, first+n).ColRange(first+n, cols-first-n); done.Cols > 0 {
			f.device.Gemm(backend.Product{C: panel, A: done, B: done.RowRange(first, n), TransposeB: true, Alpha: -1, Beta: 1})
		}
		f.device.Download(block[:n*n], panel.RowRange(first, n))
		if err := errors.Join(ctx.Err(), f.device.Err()); err != nil {
			return err
		}
		var rValues, inverseValues, groupInverses []float32
		err := f.aside(func() error {
			r, err := choleskyUpper(block, n)
			if err == nil {
				rInverse := r.inverse()
				rValues, inverseValues, groupInverses = r.floats(), rInverse.floats(), f.describeGroups(first, r, rInverse)
			}
			return err
		})
		if err != nil {
			return err
		}
		f.device.Upload(f.inverses.RowRange(first, n), groupInverses)
		f.device.Upload(panel.RowRange(first, n), rValues)
		if first > 0 {
			result := solved.Reshape(first, n)
			f.device.Upload(inverse.Reshape(n, n), inverseValues)
			f.device.Gemm(backend.Product{C: result, A: panel.RowRange(0, first), B: inverse.Reshape(n, n), TransposeB: true, Alpha: 1})
			f.device.Copy(panel.RowRange(0, first), nil, result, nil)
		}
	}
	return f.device.Err()
}

// describeGroups keeps what rounding needs of the panel from column first on, and
// returns its rows of f.inverses.
func (f *Factor) describeGroups(first int, r, inverse triangle) []float32 {
	const skew = 16
	inverses := make([]float32, r.n*f.groupValues)
	for at := 0; at < r.n; at += f.groupValues {
		size := min(f.groupValues, r.n-at)
		g := group{costs: make([]float32, size), columns: make([]encode.Column, size)}
		shares := make([]encode.Share, 0, size*(size-1)/2)
		for k := range size {
			pivot := r.at(at+k, at+k)
			for j := range k {
				shares = append(shares, encode.Share{Of: float32(r.at(at+j, at+k) / pivot)})
			}
			g.costs[k], g.columns[k].Shares = float32(pivot*pivot), shares[len(shares)-k:]
			for j := k; j < size; j++ {
				inverses[(at+k)*f.groupValues+j] = float32(inverse.at(at+k, at+j))
			}
		}
		sorted := slices.Sorted(slices.Values(g.costs))
		g.skewed = sorted[size-1] > skew*sorted[size/2]
		for k := range g.costs {
			g.costs[k] /= sorted[size-1]
		}
		f.groups[(first+at)/f.groupValues] = g
	}
	return inverses
}
