package solver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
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
}

// A group is the columns that share a scale, in the order of rounding.
type group struct {
	// costs weigh each column's squared error.
	costs []float32
	// Row j of feedback holds the shares of column j's error that later columns take.
	feedback []float32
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
	square := make([]float32, cols*cols)
	c.device.Download(square, c.sums)
	if err := c.device.Err(); err != nil {
		return nil, err
	}
	diagonal := make([]float32, cols)
	for i := range diagonal {
		if diagonal[i] = square[i*cols+i]; diagonal[i]-diagonal[i] != 0 {
			return nil, ErrNotFinite
		}
	}
	if err := mirror(ctx, square, cols); err != nil {
		return nil, err
	}
	f := &Factor{
		device: c.device, groupValues: groupValues, order: roundingOrder(diagonal, groupValues),
		r: c.device.NewMatrix(cols, cols), inverses: c.device.NewMatrix(cols, groupValues),
	}
	// Rounding can leave nearly dependent columns a negative pivot; more damping cures it.
	for own := float32(ownDamping); own < 100; own *= 10 {
		for i, sum := range diagonal {
			square[i*cols+i] = sum + own*sum
		}
		err := f.load(ctx, square, commonDamping(diagonal, c.samples))
		if err == nil {
			err = f.decompose(ctx)
		}
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, errPivot) {
			f.Free()
			return nil, err
		}
	}
	f.Free()
	return nil, ErrNotFinite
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
	sorted := slices.Sorted(slices.Values(diagonal))
	sorted = sorted[max(slices.IndexFunc(sorted, func(x float32) bool { return x > 0 }), 0):]
	median := sorted[len(sorted)/2]
	if median == 0 {
		return 1
	}
	return median * (0.2 + 2*float32(len(diagonal))/float32(max(samples, 1)))
}

// roundingOrder puts the columns with the largest inputs first, where the most
// columns remain to make up for their errors. Groups stay together.
func roundingOrder(diagonal []float32, groupValues int) []int {
	order := make([]int, len(diagonal))
	weights := make([]float64, len(diagonal)/groupValues)
	for i, sum := range diagonal {
		order[i] = i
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
		err := parallel.For(ctx, rows, func(i int) error {
			dst, at := strip[i*cols:][:cols], first+i
			src := sums[f.order[at]*cols:][:cols]
			for j := at; j < cols; j++ {
				dst[j] = src[f.order[j]]
			}
			dst[at] += damping
			return nil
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
	f.groups = make([]group, cols/f.groupValues)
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
		r, err := choleskyUpper(block, n)
		if err != nil {
			return err
		}
		rInverse := r.inverse()
		f.describeGroups(first, r, rInverse)
		f.device.Upload(panel.RowRange(first, n), r.block(0, n))
		if first > 0 {
			result := solved.Reshape(first, n)
			f.device.Upload(inverse.Reshape(n, n), rInverse.block(0, n))
			f.device.Gemm(backend.Product{C: result, A: panel.RowRange(0, first), B: inverse.Reshape(n, n), TransposeB: true, Alpha: 1})
			f.device.Copy(panel.RowRange(0, first), nil, result, nil)
		}
	}
	return f.device.Err()
}

// describeGroups keeps what rounding needs of the panel from column first on.
func (f *Factor) describeGroups(first int, r, inverse triangle) {
	const skew = 16
	size := f.groupValues
	var inverses []float32
	for at := 0; at < r.n; at += size {
		g := group{costs: make([]float32, size), feedback: r.block(at, size)}
		for k := range size {
			pivot := r.values[(at+k)*r.n+at+k]
			g.costs[k] = float32(pivot * pivot)
			for j := range k {
				g.feedback[j*size+k] /= float32(pivot)
			}
		}
		sorted := slices.Sorted(slices.Values(g.costs))
		g.skewed = sorted[size-1] > skew*sorted[size/2]
		for k := range g.costs {
			g.costs[k] /= sorted[size-1]
		}
		f.groups[(first+at)/size] = g
		inverses = append(inverses, inverse.block(at, size)...)
	}
	f.device.Upload(f.inverses.RowRange(first, r.n), inverses)
}

var errPivot = errors.New("the covariance is not positive definite")

// A triangle is a small upper triangular matrix on the host.
type triangle struct {
	n      int
	values []float64
}

// choleskyUpper finds R with R·Rᵀ = a, of which it reads the upper triangle.
func choleskyUpper(a []float32, n int) (triangle, error) {
	r := make([]float64, n*n)
	for k := n - 1; k >= 0; k-- {
		tail := r[k*n+k+1 : (k+1)*n]
		pivot := float64(a[k*n+k]) - dot(tail, tail)
		if !(pivot > 0) {
			return triangle{}, errPivot
		}
		r[k*n+k] = math.Sqrt(pivot)
		for i := range k {
			r[i*n+k] = (float64(a[i*n+k]) - dot(r[i*n+k+1:], tail)) / r[k*n+k]
		}
	}
	return triangle{n, r}, nil
}

func (t triangle) inverse() triangle {
	n := t.n
	inverse, column := make([]float64, n*n), make([]float64, n)
	for k := range n {
		column[k] = 1 / t.values[k*n+k]
		inverse[k*n+k] = column[k]
		for i := k - 1; i >= 0; i-- {
			column[i] = -dot(t.values[i*n+i+1:], column[i+1:k+1]) / t.values[i*n+i]
			inverse[i*n+k] = column[i]
		}
	}
	return triangle{n, inverse}
}

// block returns the size×size diagonal block from index at on.
func (t triangle) block(at, size int) []float32 {
	block := make([]float32, size*size)
	for i := range size {
		for j := i; j < size; j++ {
			block[i*size+j] = float32(t.values[(at+i)*t.n+at+j])
		}
	}
	return block
}

// dot takes as many values of a as b has. Two sums hide the latency of one.
func dot(a, b []float64) float64 {
	a = a[:len(b)]
	var even, odd float64
	for i := 1; i < len(b); i += 2 {
		even += a[i-1] * b[i-1]
		odd += a[i] * b[i]
	}
	if len(b)%2 == 1 {
		even += a[len(b)-1] * b[len(b)-1]
	}
	return even + odd
}
