package cpu

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
)

// Route implements backend.Routing.
func (b *Backend) Route(experts, shares, logits backend.Matrix) {
	k := min(experts.Cols, logits.Cols)
	if !b.hasShape("the choice of experts", experts, logits.Rows, k) || !b.hasShape("their shares", shares, logits.Rows, k) {
		return
	}
	chosen, weights, scores := viewOf(experts), viewOf(shares), viewOf(logits)
	b.pool.runRows(logits.Rows, logits.Cols, func(_ *worker, row int) {
		ids, best := chosen.row(row)[:0], weights.row(row)[:0]
		for id, score := range scores.row(row) {
			at := len(best)
			for at > 0 && score > best[at-1] {
				at--
			}
			if at < k {
				kept := min(len(best), k-1)
				ids, best = slices.Insert(ids[:kept], at, float32(id)), slices.Insert(best[:kept], at, score)
			}
		}
		b.kernels.Scale(best, best, float32(1/b.kernels.Exp(best, best, best[0], 1)))
	})
}

// MatMulExperts implements backend.Routing.
func (b *Backend) MatMulExperts(dst backend.Matrix, in backend.Input, w backend.Weights, experts backend.Matrix) {
	p, choices := &b.product, experts.Rows*experts.Cols
	p.weights, p.add, p.groups = w.(*weights), false, p.groups[:0]
	inputRows := choices
	if in.X.Rows == experts.Rows {
		inputRows = experts.Rows
	}
	if !b.hasShape("the experts' input", in.X, inputRows, p.weights.inputs) || !b.hasShape("their product", dst, choices, dst.Cols) {
		return
	}
	chosen := viewOf(experts)
	expertOf := func(choice int) int { return int(chosen.row(choice / experts.Cols)[choice%experts.Cols]) }
	next := make([]int, p.weights.experts)
	for choice := range choices {
		expert := expertOf(choice)
		if expert < 0 || expert >= len(next) {
			b.fail(fmt.Errorf("expert %d is not among the %d loaded", expert, len(next)))
			return
		}
		next[expert]++
	}
	first := 0
	for expert, rows := range next {
		p.addGroups(expert, first, rows)
		next[expert], first = first, first+rows
	}
	p.order = make([]int32, choices)
	for choice := range choices {
		p.order[next[expertOf(choice)]] = int32(choice)
		next[expertOf(choice)]++
	}
	b.multiply(p, dst, in)
}

// Mix implements backend.Routing.
func (b *Backend) Mix(dst, outputs, shares, shared, sharedGate backend.Matrix) {
	k := shares.Cols
	if !b.hasShape("the experts' outputs", outputs, dst.Rows*k, dst.Cols) {
		return
	}
	out, choices, weights, common, gate := viewOf(dst), viewOf(outputs), viewOf(shares), viewOf(shared), viewOf(sharedGate)
	b.pool.runRows(dst.Rows, k*dst.Cols, func(_ *worker, row int) {
		for j, share := range weights.row(row) {
			b.kernels.AddScaled(out.row(row), choices.row(row*k+j), share)
		}
		if !shared.Empty() {
			b.kernels.AddScaled(out.row(row), common.row(row), matrix.Sigmoid(gate.row(row)[0]))
		}
	})
}
