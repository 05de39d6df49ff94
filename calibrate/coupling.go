package calibrate

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/solver"
)

// couplingTokens is about how many tokens show how rows are coupled.
const couplingTokens = 4096

// A coupling is what is known of a matrix whose rows' outputs are multiplied by other
// activations and then summed, so that one row's error can cancel another's. A head's
// queries are multiplied by its keys, and its keys by its queries. An up projection is
// multiplied by its gate, and summed by the down projection.
type coupling struct {
	multipliers *solver.Covariance
	// readers returns the weights of those sums, one sum to a row.
	readers func() ([]float32, error)
	// squares sums each multiplier's squares, for heads.
	squares []float32
}

func (in *inputs) observeCouplings(a sight) {
	// An odd step does not keep in time with sequences of 512.
	var rows []int32
	for row := 0; row < a.Values.Rows; row += a.stream.Hidden.Rows/couplingTokens | 1 {
		rows = append(rows, int32(row))
	}
	switch {
	case a.attention != nil:
		in.observeHeads(a, rows)
	case len(a.Weights) == 2 && strings.HasSuffix(a.Weights[1], ".ffn_up.weight") && in.isRounded(a.Weights[1]):
		in.observeGate(a, rows)
	}
}

func (in *inputs) observeGate(a sight, rows []int32) {
	name, cols := a.Weights[1], a.Results.Cols/2
	if in.couplings[name] == nil {
		in.couplings[name] = &coupling{multipliers: solver.NewCovariance(in.Device, cols), readers: func() ([]float32, error) {
			return in.weights(strings.Replace(name, "ffn_up", "ffn_down", 1))
		}}
	}
	gates, ones := in.pick(a.Results.ColRange(0, cols), rows), in.upload(slices.Repeat([]float32{1}, len(rows)*cols), cols)
	defer gates.Free()
	defer ones.Free()
	in.Device.Evaluate(gates, backend.Input{X: gates, Up: ones})
	in.couplings[name].multipliers.Add(gates)
}

// A headSide is the queries or the keys.
type headSide struct {
	name string
	// first is the side's first column of the results, and stride the distance between heads.
	first, heads, stride int
	norm                 []float32
}

func (in *inputs) observeHeads(a sight, rows []int32) {
	c := a.attention
	queries := headSide{a.Weights[0], 0, c.Heads, c.QueryCols() / c.Heads, c.QueryNorm}
	keys := headSide{a.Weights[1], c.QueryCols(), c.KVHeads, c.HeadSize, c.KeyNorm}
	picked := in.pick(a.Results, rows)
	defer picked.Free()
	results := in.host.of(in.Device, picked)
	// A key lies before its query, so the two see each other turned in opposite ways.
	in.observeSide(c, queries, keys, -1, results, picked.Cols)
	in.observeSide(c, keys, queries, 1, results, picked.Cols)
}

// observeSide adds what multiplies own's rows: other's results, turned by a distance
// between tokens. Attention favours near tokens, so the distance's logarithm is uniform.
func (in *inputs) observeSide(c *backend.AttentionConfig, own, other headSide, direction float64, results []float32, resultCols int) {
	if !in.isRounded(own.name) {
		return
	}
	cols, kernels := own.heads*own.stride, matrix.Best()
	if in.couplings[own.name] == nil {
		squares := make([]float32, cols)
		in.couplings[own.name] = &coupling{
			multipliers: solver.NewCovariance(in.Device, cols), squares: squares,
			readers: func() ([]float32, error) { return headSums(squares, own, c.HeadSize), nil },
		}
	}
	coupled, multipliers := in.couplings[own.name], make([]float32, len(results)/resultCols*cols)
	for row := range len(results) / resultCols {
		_, spread := math.Modf(float64(row) * math.Phi)
		turn := newTurn(c, direction*math.Floor(2*math.Pow(DefaultContext/2, spread)-2))
		for head := range own.heads {
			// Query heads that share a key head take turns.
			partner := head*other.heads/own.heads + row%max(other.heads/own.heads, 1)
			m := multipliers[row*cols+head*own.stride:][:c.HeadSize]
			copy(m, results[row*resultCols+other.first+partner*other.stride:])
			if other.norm != nil {
				kernels.Scale(m, m, float32(1/math.Sqrt(float64(kernels.Dot(m, m)/float32(len(m))+c.Epsilon))))
			}
			weigh(m, other.norm)
			turn(m)
			weigh(m, own.norm)
			for i, x := range m {
				coupled.squares[head*own.stride+i] += x * x
			}
		}
	}
	m := in.upload(multipliers, cols)
	defer m.Free()
	coupled.multipliers.Add(m)
}

func weigh(values, weights []float32) {
	for i, w := range weights {
		values[i] *= w
	}
}

// newTurn returns the rotation of a head by a number of positions.
func newTurn(c *backend.AttentionConfig, positions float64) func(head []float32) {
	sines, cosines := make([]float64, len(c.Frequencies)), make([]float64, len(c.Frequencies))
	for i, frequency := range c.Frequencies {
		sines[i], cosines[i] = math.Sincos(positions * float64(frequency))
	}
	return func(head []float32) {
		for i := range sines {
			a, b := i, i+len(sines)
			if c.AdjacentPairs {
				a, b = 2*i, 2*i+1
			}
			x, y := float64(head[a]), float64(head[b])
			head[a], head[b] = float32(x*cosines[i]-y*sines[i]), float32(x*sines[i]+y*cosines[i])
		}
	}
}

// headSums has a row that adds up each head. Heads do not affect each other, so they are
// brought to one size: every batch of rows then draws evenly on them.
func headSums(squares []float32, side headSide, headSize int) []float32 {
	sums := make([]float32, side.heads*len(squares))
	for head := range side.heads {
		first := head * side.stride
		typical := median(squares[first:][:headSize])
		for i := 0; i < headSize && typical > 0; i++ {
			sums[head*len(squares)+first+i] = float32(1 / math.Sqrt(float64(typical)))
		}
	}
	return sums
}

// couplingOf returns nil for a matrix whose rows are not coupled.
func (in *inputs) couplingOf(ctx context.Context, name string) (*solver.Coupling, error) {
	c := in.couplings[name]
	if c == nil {
		return nil, nil
	}
	weights, err := c.readers()
	if err != nil {
		return nil, err
	}
	cols := c.multipliers.Cols()
	readers, m := solver.NewCovariance(in.Device, cols), in.upload(weights, cols)
	defer readers.Free()
	readers.Add(m)
	m.Free()
	return solver.NewCoupling(ctx, c.multipliers, readers)
}
