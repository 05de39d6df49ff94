package matrix

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

const portableBlockPanel = 8

// A blockKernel decodes a run of a panel into registers once, and then passes
// every row of activations over it. So any number of rows takes the same steps.
type blockKernel func(c []float32, cStride int, x []Run, rows int, panel []byte, levels *[256]uint8)

// MulPanel adds to BlockPanel columns of c the product of rows of activations
// with a panel, short of Factor. x holds all rows' first runs, then their second
// runs, and so on.
func (l *Layout) MulPanel(c Rows, x []Run, rows int, panel []byte) {
	panel = panel[:l.PanelBytes(len(x)/rows*RunValues)]
	l.kernel(c.Values[:(rows-1)*c.Stride+l.lanes], c.Stride, x, rows, panel, &l.levels)
}

func (l *Layout) multiply(c []float32, cStride int, x []Run, rows int, panel []byte, _ *[256]uint8) {
	size := RunValues / l.groups
	for run := range len(x) / rows {
		for lane := range l.lanes {
			levels := l.levelsAt(panel, run, lane)
			for g := range l.groups {
				scale, minimum := l.field(panel, run, lane, 0, g), float32(0)
				if l.hasMin {
					minimum = l.field(panel, run, lane, 1, g)
				}
				for row := range rows {
					in := &x[run*rows+row]
					sum := dotBytes(levels[g*size:][:size], in.codes[g*size:][:size])
					if l.hasMin {
						c[row*cStride+lane] += minimum * math.Float32frombits(in.sums[g])
					} else {
						sum += int32(in.sums[g])
					}
					c[row*cStride+lane] += float32(sum) * scale * in.scale
				}
			}
		}
	}
}

func dotBytes(levels []int32, codes []int8) (sum int32) {
	for i := 0; i < len(levels); i += 4 {
		w, x := (*[4]int32)(levels[i:]), (*[4]int8)(codes[i:])
		sum += w[0]*int32(x[0]) + w[1]*int32(x[1]) + w[2]*int32(x[2]) + w[3]*int32(x[3])
	}
	return sum
}

func (l *Layout) levelsAt(panel []byte, run, lane int) (levels [RunValues]int32) {
	codes := panel[l.runStart(run)+l.fields()*l.scaleBytes()*l.lanes+4*lane:]
	var quads [RunValues / 4]uint32
	low := 0
	for _, width := range l.planes() {
		mask := uint32(1<<width-1) * (everyByte >> 32)
		for q := range quads {
			line := q & (width - 1)
			quads[q] |= binary.LittleEndian.Uint32(codes[(low+line)*4*l.lanes:]) >> (q - line) & mask << low
		}
		low += width
	}
	signed := l.wide && !l.Rounding.set.unsignedBytes
	for i := range levels {
		level := l.levels[uint8(quads[i/4]>>(i%4*8))]
		if levels[i] = int32(level); signed {
			levels[i] = int32(int8(level))
		}
	}
	return levels
}

// field returns a group's scale (field 0) or minimum (field 1).
func (l *Layout) field(panel []byte, run, lane, field, group int) float32 {
	half := func(start int) float32 {
		return float16.Frombits(binary.LittleEndian.Uint16(panel[start+2*(field*l.lanes+lane):])).Float32()
	}
	start := l.runStart(run)
	code := panel[start+(field*l.groups+group)*l.lanes+lane]
	switch l.scales {
	case NestedScales:
		return half(l.factorStart(run)) * float32(int8(code))
	case E4M3Scales:
		return float16.Frombits(uint16(code) << 7).Float32()
	case E8M0Scales:
		return math.Float32frombits(uint32(code) << 23)
	default:
		return half(start)
	}
}
