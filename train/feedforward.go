package train

import (
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
)

// A backward function takes dy and puts the input's gradient into dx.
type backward func(dx, dy backend.Matrix, mode float32)

// feedForward returns x plus the network's output. Its backward function returns
// x's gradient.
func (n *network) feedForward(x backend.Matrix) (backend.Matrix, func(dy backend.Matrix) backend.Matrix) {
	const norm = "post_attention_norm"
	u, y := n.norm(x, norm), n.gather(x, nil)
	var back backward
	if n.Experts > 0 {
		back = n.mixture(y, u)
	} else {
		back = n.swiGLU(y, u, n.swiGLUWeights(""), add)
	}
	return y, func(dy backend.Matrix) backend.Matrix {
		dx := n.take(x.Rows, x.Cols)
		back(dx, dy, replace)
		n.normBackward(dx, x, norm, dy)
		return dx
	}
}

type swiGLUWeights struct{ gate, up, down parameter }

func (n *network) swiGLUWeights(suffix string) swiGLUWeights {
	return swiGLUWeights{n.weights["ffn_gate"+suffix], n.weights["ffn_up"+suffix], n.weights["ffn_down"+suffix]}
}

func (n *network) swiGLU(dst, x backend.Matrix, w swiGLUWeights, mode float32) backward {
	gate, up := n.linear(x, w.gate), n.linear(x, w.up)
	hidden := n.take(gate.Rows, gate.Cols)
	n.device.Evaluate(hidden, backend.Input{X: gate, Up: up})
	n.multiply(dst, hidden, w.down, mode)
	return func(dx, dy backend.Matrix, mode float32) {
		n.linearBackward(hidden, dy, hidden, w.down, replace)
		n.device.GateBackward(gate, up, hidden, true)
		n.linearBackward(dx, gate, x, w.gate, mode)
		n.linearBackward(dx, up, x, w.up, add)
	}
}

// mixture adds the experts' output to dst.
func (n *network) mixture(dst, x backend.Matrix) backward {
	router, sharedGate := n.weights["ffn_gate_inp"], n.weights["ffn_gate_inp_shexp"]
	m := backend.Mixture{Logits: n.linear(x, router), Experts: n.take(x.Rows, n.ExpertsUsed), Shares: n.take(x.Rows, n.ExpertsUsed)}
	n.device.Route(m.Experts, m.Shares, m.Logits)
	var expertsBackward func(dx backend.Matrix)
	m.Outputs, expertsBackward = n.experts(x, m.Experts)
	m.Shared, m.SharedGate = n.take(x.Rows, x.Cols), n.linear(x, sharedGate)
	sharedBackward := n.swiGLU(m.Shared, x, n.swiGLUWeights("_shexp"), replace)
	n.device.Mix(dst, m.Outputs, m.Shares, m.Shared, m.SharedGate)
	return func(dx, dy backend.Matrix, mode float32) {
		n.device.MixBackward(m, dy)
		n.linearBackward(dx, m.Logits, x, router, mode)
		n.linearBackward(dx, m.SharedGate, x, sharedGate, add)
		sharedBackward(dx, m.Shared, add)
		expertsBackward(dx)
	}
}

// experts returns each choice's output. Its backward function finds their
// gradients in the same matrix, and adds x's to dx.
func (n *network) experts(x, chosen backend.Matrix) (backend.Matrix, func(dx backend.Matrix)) {
	byExpert := n.choicesByExpert(chosen)
	choices := slices.Concat(byExpert...)
	tokens := make([]int32, len(choices))
	for i, choice := range choices {
		tokens[i] = choice / int32(chosen.Cols)
	}
	inputs, sorted, outputs := n.gather(x, tokens), n.take(len(choices), x.Cols), n.take(len(choices), x.Cols)

	var backwards []func(dInputs backend.Matrix)
	stacks, first := n.swiGLUWeights("_exps"), 0
	for expert, own := range byExpert {
		if len(own) == 0 {
			continue
		}
		f, at := n.FeedForward, first
		w := swiGLUWeights{stacks.gate.rows(expert*f, f), stacks.up.rows(expert*f, f), stacks.down.rows(expert*n.Width, n.Width)}
		back := n.swiGLU(sorted.RowRange(at, len(own)), inputs.RowRange(at, len(own)), w, replace)
		backwards = append(backwards, func(dInputs backend.Matrix) {
			back(dInputs.RowRange(at, len(own)), sorted.RowRange(at, len(own)), replace)
		})
		first += len(own)
	}
	n.device.Copy(outputs, choices, sorted, nil)

	return outputs, func(dx backend.Matrix) {
		defer n.release(n.arenaMark)
		dInputs := n.take(len(choices), x.Cols)
		n.device.Copy(sorted, nil, outputs, choices)
		for _, back := range backwards {
			back(dInputs)
		}
		n.device.Copy(outputs, choices, dInputs, nil)
		ones := n.upload(chosen.Rows, chosen.Cols, slices.Repeat([]float32{1}, len(choices)))
		n.device.Mix(dx, outputs, ones, none, none)
	}
}

func (n *network) choicesByExpert(chosen backend.Matrix) [][]int32 {
	experts := make([]float32, chosen.Rows*chosen.Cols)
	n.device.Download(experts, chosen)
	byExpert := make([][]int32, n.Experts)
	for choice, expert := range experts {
		byExpert[int(expert)] = append(byExpert[int(expert)], int32(choice))
	}
	return byExpert
}
