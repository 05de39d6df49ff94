// Package solver rounds a matrix so that its outputs on sample inputs change as
// little as they can: each rounding error is fed forward into the columns that
// remain, as in GPTQ, and where rows are coupled, into the rows that remain. It knows
// nothing of tensor names or of how blocks are packed. The heavy algebra runs on a back
// end, so results repeat on the same kind of device only.
package solver

import "github.com/ingot-build/ingot/engine/backend"

// A Device is the part of a back end that the solver needs.
type Device interface {
	backend.Memory
	Gemm(backend.Product)
	Err() error
}

// A Covariance sums the products of the inputs that a matrix sees.
type Covariance struct {
	device Device
	// sums holds the upper triangle of XᵀX.
	sums    backend.Matrix
	samples int
}

// NewCovariance starts empty sums for inputs of cols values.
func NewCovariance(device Device, cols int) *Covariance {
	return &Covariance{device: device, sums: device.NewMatrix(cols, cols)}
}

// Free frees the sums, if there are any.
func (c *Covariance) Free() {
	if c != nil {
		c.sums.Free()
	}
}

// Cols is the number of values in an input.
func (c *Covariance) Cols() int { return c.sums.Cols }

func (c *Covariance) download() ([]float32, error) {
	square := make([]float32, c.sums.Rows*c.sums.Cols)
	c.device.Download(square, c.sums)
	return square, c.device.Err()
}

// Add adds each row of x as an input.
func (c *Covariance) Add(x backend.Matrix) {
	c.samples += x.Rows
	c.addUpper(c.sums, x)
}

// addUpper halves the work by leaving out most of what lies below the diagonal.
func (c *Covariance) addUpper(square, x backend.Matrix) {
	const leaf = 512
	product := backend.Product{C: square, A: x, B: x, TransposeA: true, Alpha: 1, Beta: 1, Coarse: true}
	if x.Cols > leaf {
		half := x.Cols / 128 * 64
		rest := x.Cols - half
		product.C, product.A, product.B = square.RowRange(0, half).ColRange(half, rest), x.ColRange(0, half), x.ColRange(half, rest)
		c.addUpper(square.RowRange(0, half).ColRange(0, half), product.A)
		c.addUpper(square.RowRange(half, rest).ColRange(half, rest), product.B)
	}
	c.device.Gemm(product)
}

// Borrow adds what samples typical inputs of other would, for a matrix that has seen
// too few of its own.
func (c *Covariance) Borrow(other *Covariance, samples int) {
	c.addScaled(other, float32(samples))
	c.samples += samples
}

// Emphasize adds other's inputs so that together they weigh weight times as much as c's
// own. They do not count as evidence.
func (c *Covariance) Emphasize(other *Covariance, weight float32) {
	c.addScaled(other, weight*float32(c.samples))
}

func (c *Covariance) addScaled(other *Covariance, samples float32) {
	// A product with the identity is the back end's way to add matrices.
	const width = 32
	identity, values := c.device.NewMatrix(width, width), make([]float32, width*width)
	defer identity.Free()
	for i := range width {
		values[i*width+i] = 1
	}
	c.device.Upload(identity, values)
	rows, share := c.sums.Rows*c.sums.Cols/width, samples/float32(max(other.samples, 1))
	c.device.Gemm(backend.Product{C: c.sums.Reshape(rows, width), A: other.sums.Reshape(rows, width), B: identity, Alpha: share, Beta: 1})
}
