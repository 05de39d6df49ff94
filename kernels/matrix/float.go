package matrix

import (
	"math"

	"github.com/x448/float16"
)

// An Element is the number format of a Panel.
type Element int

const (
	// Float32 is IEEE single precision.
	Float32 Element = iota
	// Half is IEEE half precision.
	Half
	// BrainPairs is BF16, with two steps of depth side by side in 32 bits.
	BrainPairs
	// Coarse has pairs of BF16 on both sides of the product, and counts depth in
	// pairs. Only sets with HasCoarse multiply it.
	Coarse
	elementCount
)

const (
	// tileRows is the most rows that a float kernel keeps in registers.
	tileRows      = 6
	portablePanel = 16
)

// Rows is a row-major matrix.
type Rows struct {
	Values []float32
	Stride int
}

// From returns the part of r from a row and column on.
func (r Rows) From(row, col int) Rows { return Rows{r.Values[row*r.Stride+col:], r.Stride} }

// A Panel is the right side of a product: Depth lines of FloatPanel outputs each.
type Panel struct {
	Element Element
	Data    []byte
	// Stride is the distance between lines in bytes. A line of BrainPairs covers
	// two steps of Depth, which is then even.
	Stride, Depth int
	// Ahead is the distance in bytes from each line to one that is worth
	// prefetching. It may lead anywhere.
	Ahead int
}

// Lines is the number of lines that depth steps take.
func (e Element) Lines(depth int) int {
	if e == BrainPairs {
		return depth / 2
	}
	return depth
}

// LineBytes is the size of a line of that many outputs.
func (e Element) LineBytes(outputs int) int {
	if e == Half {
		return 2 * outputs
	}
	return 4 * outputs
}

// A floatKernel multiplies a fixed number of rows by at least one line.
type floatKernel func(c []float32, cStride int, a []float32, aStride int, b []byte, bStride, lines, ahead int, resume bool)

// MulPanel sets FloatPanel columns of c to the product of a's first rows with b.
// Each output is one chain of multiply-adds in order of depth; resume continues
// the chains that c holds.
func (s *Set) MulPanel(c, a Rows, rows int, b Panel, resume bool) {
	lines := b.Element.Lines(b.Depth)
	data := b.Data[:(lines-1)*b.Stride+b.Element.LineBytes(s.FloatPanel)]
	outputs, inputs := c.Values[:(rows-1)*c.Stride+s.FloatPanel], a.Values[:(rows-1)*a.Stride+b.Depth]
	for row := 0; row < rows; {
		n := min(tileRows, rows-row)
		if left := rows - row; left > tileRows && left < 2*tileRows {
			n = left / 2 // Two middling tiles beat a full one and a thin one.
		}
		s.floats[b.Element][n-1](outputs[row*c.Stride:], c.Stride, inputs[row*a.Stride:], a.Stride,
			data, b.Stride, lines, b.Ahead, resume)
		row += n
	}
}

// PairAlong rounds x[2i] and x[2i+1] into Coarse pair i of dst, which is a multiple
// of 16 long and may be x.
func (s *Set) PairAlong(dst, x []float32) { s.pairAlong(dst[:whole(dst)], x[:2*len(dst)]) }

// PairAcross does so with x[i] and y[i].
func (s *Set) PairAcross(dst, x, y []float32) {
	s.pairAcross(dst[:whole(dst)], x[:len(dst)], y[:len(dst)])
}

func portableFloats(element Element, rows int) floatKernel {
	return func(c []float32, cStride int, a []float32, aStride int, b []byte, bStride, lines, _ int, resume bool) {
		var sums [tileRows][portablePanel]float32
		for row := 0; resume && row < rows; row++ {
			copy(sums[row][:], c[row*cStride:])
		}
		steps := 2 / element.Lines(2)
		var weights [portablePanel]float32
		for k := range lines * steps {
			widen(&weights, element, b[k/steps*bStride:], k%steps)
			for row := range rows {
				x, sum := a[row*aStride+k], &sums[row]
				for j := 0; j < portablePanel; j += 4 {
					sum[j] += x * weights[j]
					sum[j+1] += x * weights[j+1]
					sum[j+2] += x * weights[j+2]
					sum[j+3] += x * weights[j+3]
				}
			}
		}
		for row := range rows {
			copy(c[row*cStride:], sums[row][:])
		}
	}
}

func widen(dst *[portablePanel]float32, element Element, line []byte, step int) {
	switch element {
	case Half:
		for j, bits := range View[uint16](line)[:portablePanel] {
			dst[j] = float16.Frombits(bits).Float32()
		}
	case BrainPairs:
		for j, pair := range View[uint32](line)[:portablePanel] {
			dst[j] = math.Float32frombits(pair >> (16 * step) << 16)
		}
	default:
		copy(dst[:], View[float32](line))
	}
}

// Transpose sets dst[j·dstStride+i] to src[i·srcStride+j], for rows×cols words.
func (s *Set) Transpose(dst []uint32, dstStride int, src []uint32, srcStride, rows, cols int) {
	// Narrow bands keep the lines of dst in cache until they are full.
	const band = 64
	wholeRows, wholeCols := rows&^7, cols&^7
	for j := 0; j < wholeCols; j += band {
		n := min(band, wholeCols-j)
		for i := 0; i < wholeRows; i += 8 {
			s.transpose(dst[j*dstStride+i:][:(n-1)*dstStride+8], dstStride, src[i*srcStride+j:][:7*srcStride+n], srcStride, n)
		}
	}
	for i := range rows {
		first := wholeCols
		if i >= wholeRows {
			first = 0
		}
		for j := first; j < cols; j++ {
			dst[j*dstStride+i] = src[i*srcStride+j]
		}
	}
}

// transposeEight transposes eight rows of a multiple of eight columns.
func transposeEight(dst []uint32, dstStride int, src []uint32, srcStride, cols int) {
	for j := range cols {
		line := dst[j*dstStride:][:8]
		for i := range line {
			line[i] = src[i*srcStride+j]
		}
	}
}
