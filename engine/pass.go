package engine

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
)

// An Activation is the input of a product. Its matrices are valid only during the call.
type Activation struct {
	// Weights names the tensors that multiply Values.
	Weights []string
	Values  backend.Matrix
	// Experts, for stacks of experts, holds each token's k choices. Values then
	// has one row for each token, or k.
	Experts backend.Matrix
	// Residual is the hidden state that the product is about to be added to. A plain
	// product that is added to none has run, and has its Results side by side.
	Residual, Results backend.Matrix
}

// A pass is the working memory with which layers run on a device.
type pass struct {
	backend.Backend
	*Geometry
	states  map[*Layer]backend.Resource
	observe func(Activation)

	projected, mixed            backend.Matrix
	choices, shares             backend.Matrix
	expertHidden, expertOutputs backend.Matrix
	observed                    backend.Matrix
}

// rowAlignment keeps every row of a scratch matrix on a cache line.
const rowAlignment = 32

func aligned(cols int) int { return round.Up(cols, rowAlignment) }

// scratch pairs each scratch matrix with the values that it holds for one token.
func (p *pass) scratch() map[*backend.Matrix]int {
	return map[*backend.Matrix]int{
		&p.projected:     aligned(p.projectedCols()),
		&p.mixed:         p.mixedCols(),
		&p.choices:       p.ExpertsUsed,
		&p.shares:        p.ExpertsUsed,
		&p.expertHidden:  p.ExpertsUsed * 2 * p.FeedForward,
		&p.expertOutputs: p.ExpertsUsed * p.Width,
	}
}

// scratchBytes is the working memory of one row of a batch.
func scratchBytes(g *Geometry) (bytes int64) {
	for _, cols := range (&pass{Geometry: g}).scratch() {
		bytes += 4 * int64(cols)
	}
	return bytes
}

func newPass(device backend.Backend, g *Geometry, rows int) *pass {
	p := &pass{Backend: device, Geometry: g, states: map[*Layer]backend.Resource{}}
	for matrix, cols := range p.scratch() {
		if cols > 0 {
			*matrix = device.NewMatrix(rows, cols)
		}
	}
	return p
}

func (p *pass) free() {
	for matrix := range p.scratch() {
		matrix.Free()
	}
	p.observed.Free()
	p.freeStates()
}

func (p *pass) freeStates() {
	for _, state := range p.states {
		state.Free()
	}
	clear(p.states)
}

// addState gives a layer that has a history the memory to keep it in.
func (p *pass) addState(layer *Layer, pages, slots int) {
	switch ops := layer.ops.(type) {
	case *attention:
		p.states[layer] = p.NewAttention(ops.config, pages)
	case *deltaNet:
		p.states[layer] = p.NewDeltaNet(ops.config, slots)
	}
}

// run takes the rows of x through layers, in place.
func (p *pass) run(x backend.Matrix, layers ...*Layer) {
	for _, layer := range layers {
		layer.ops.forward(p, x, p.states[layer])
	}
}

func (p *pass) normed(x, weights backend.Matrix) backend.Input {
	return backend.Input{X: x, Norm: weights, Epsilon: p.Epsilon}
}

// gated treats the two halves of x as gate and up.
func gated(x backend.Matrix) backend.Input {
	half := x.Cols / 2
	return backend.Input{X: x.ColRange(0, half), Up: x.ColRange(half, half)}
}

// multiply puts in·wᵀ into buffer and returns that view of it.
func (p *pass) multiply(buffer backend.Matrix, in backend.Input, w projection) backend.Matrix {
	dst := buffer.Reshape(in.X.Rows, aligned(w.outputs)).ColRange(0, w.outputs)
	p.MatMul(dst, in, w.weights)
	p.show(in, Activation{Weights: w.names, Results: dst})
	return dst
}

// add adds in·wᵀ to x.
func (p *pass) add(x backend.Matrix, in backend.Input, w projection) {
	p.show(in, Activation{Weights: w.names, Residual: x})
	p.MatMulAdd(x, in, w.weights)
}

// multiplyExperts is multiply with a row of the result for each choice.
func (p *pass) multiplyExperts(buffer backend.Matrix, in backend.Input, w projection, choices backend.Matrix) backend.Matrix {
	p.show(in, Activation{Weights: w.names, Experts: choices})
	dst := buffer.Reshape(choices.Rows*choices.Cols, w.outputs)
	p.MatMulExperts(dst, in, w.weights, choices)
	return dst
}

func (p *pass) show(in backend.Input, a Activation) {
	if p.observe == nil {
		return
	}
	if rows, cols := in.X.Rows, in.X.Cols; p.observed.Rows*p.observed.Cols < rows*cols {
		p.observed.Free()
		p.observed = p.NewMatrix(rows, cols)
	}
	a.Values = p.observed.Reshape(in.X.Rows, in.X.Cols)
	p.Evaluate(a.Values, in)
	p.observe(a)
}
