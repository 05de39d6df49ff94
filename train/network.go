package train

import (
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
)

// none stands for an absent matrix.
var none backend.Matrix

// A network is the head's block on a device. Each forward function returns the
// function that takes its output's gradient back to its input and its weights.
type network struct {
	device backend.Trainer
	engine.Geometry
	arena
	weights map[string]parameter
	// coarse lets products round their inputs to BF16.
	coarse bool
	// rollouts counts them. Weights do not change within one.
	rollouts int
}

// Whether a product replaces its destination or adds to it.
const (
	replace float32 = 0
	add     float32 = 1
)

func (n *network) gemm(p backend.Product) {
	p.Coarse = n.coarse
	if p.Alpha == 0 {
		p.Alpha = 1
	}
	n.device.Gemm(p)
}

// multiply puts x·wᵀ into dst.
func (n *network) multiply(dst, x backend.Matrix, w parameter, mode float32) backend.Matrix {
	n.gemm(backend.Product{C: dst, A: x, B: w.value, TransposeB: true, Beta: mode, Version: n.rollouts})
	return dst
}

func (n *network) linear(x backend.Matrix, w parameter) backend.Matrix {
	return n.multiply(n.take(x.Rows, w.value.Rows), x, w, replace)
}

// linearBackward adds to w's gradient and puts x's into dx, which may be x.
func (n *network) linearBackward(dx, dy, x backend.Matrix, w parameter, mode float32) {
	n.gemm(backend.Product{C: w.gradient, A: dy, TransposeA: true, B: x, Beta: add})
	n.gemm(backend.Product{C: dx, A: dy, B: w.value, Beta: mode, Version: n.rollouts})
}

func (n *network) normInput(x backend.Matrix, name string) backend.Input {
	return backend.Input{X: x, Norm: n.weights[name].value, Epsilon: n.Epsilon}
}

func (n *network) norm(x backend.Matrix, name string) backend.Matrix {
	y := n.take(x.Rows, x.Cols)
	n.device.Evaluate(y, n.normInput(x, name))
	return y
}

// normBackward replaces dy by x's gradient plus residual.
func (n *network) normBackward(dy, x backend.Matrix, name string, residual backend.Matrix) {
	n.device.NormBackward(dy, n.weights[name].gradient, n.normInput(x, name), residual)
}

// join makes a row from a token's embedding and a hidden state. Its backward
// function returns the hidden state's gradient plus residual.
func (n *network) join(embeddings, hidden backend.Matrix) (backend.Matrix, func(dy, residual backend.Matrix) backend.Matrix) {
	both := n.take(hidden.Rows, 2*n.Width)
	left, right := both.ColRange(0, n.Width), both.ColRange(n.Width, n.Width)
	n.device.Evaluate(left, n.normInput(embeddings, "nextn.enorm"))
	n.device.Evaluate(right, n.normInput(hidden, "nextn.hnorm"))
	w := n.weights["nextn.eh_proj"]
	return n.linear(both, w), func(dy, residual backend.Matrix) backend.Matrix {
		n.linearBackward(both, dy, both, w, replace)
		n.normBackward(left, embeddings, "nextn.enorm", none)
		n.normBackward(right, hidden, "nextn.hnorm", residual)
		return right
	}
}
