package backend

// A Matrix is a row-major view of float32 values in a back end's memory. Views
// are comparable, and the zero Matrix stands for "none".
type Matrix struct {
	Memory Resource
	// Offset and Stride count values.
	Offset, Rows, Cols, Stride int
}

// Empty reports whether m stands for "none".
func (m Matrix) Empty() bool { return m.Memory == nil }

// Free frees the allocation that m is a view of.
func (m Matrix) Free() {
	if !m.Empty() {
		m.Memory.Free()
	}
}

// RowRange views n rows from row first on.
func (m Matrix) RowRange(first, n int) Matrix {
	m.Offset, m.Rows = m.Offset+first*m.Stride, n
	return m
}

// ColRange views n columns from column first on.
func (m Matrix) ColRange(first, n int) Matrix {
	m.Offset, m.Cols = m.Offset+first, n
	return m
}

// Reshape views the memory from m's first value on as rows×cols without gaps.
func (m Matrix) Reshape(rows, cols int) Matrix {
	m.Rows, m.Cols, m.Stride = rows, cols, cols
	return m
}

// An Input is a matrix with at most one cheap step still to apply. A back end
// converts a product's input to its own format anyway, and does the step then.
type Input struct {
	X Matrix
	// With Norm, which has one row, a row is Norm ⊙ x / √(mean(x²) + Epsilon).
	Norm    Matrix
	Epsilon float32
	// With Up, a row is SiLU(x) ⊙ up.
	Up Matrix
}

// A Product is C = Alpha·op(A)·op(B) + Beta·C, where op transposes if asked.
// With Beta 0, C is not read.
type Product struct {
	C, A, B                Matrix
	TransposeA, TransposeB bool
	Alpha, Beta            float32
	// Coarse allows rounding A and B to BF16; sums stay float32.
	Coarse bool
	// Version, unless 0, promises that B holds what it held in earlier products of this
	// version. A back end may then keep B in its own format until the version changes.
	Version int
}
