package train

import (
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
)

// A rollout is the head's passes over one batch: the recurrence that speculation
// runs, with the true tokens in place of drafts.
type rollout struct {
	*batch
	// trunk is the trunk's states after its final norm.
	trunk backend.Matrix
	// outputs are each pass's states after the head's final norm.
	outputs []backend.Matrix
	// backwards take the gradients of a pass's state after and before that norm.
	// They return that of the state it was given, plus residual.
	backwards []func(dOutput, dState, residual backend.Matrix) backend.Matrix
}

func (t *trainer) roll(b *batch) *rollout {
	t.rollouts++
	inputs := t.upload(len(b.inputs)/t.Width, t.Width, b.inputs)
	states, embeddings := inputs.RowRange(0, inputs.Rows-len(b.own)), inputs.RowRange(inputs.Rows-len(b.own), len(b.own))
	r := &rollout{batch: b, trunk: t.take(states.Rows, states.Cols)}
	t.device.Evaluate(r.trunk, backend.Input{X: states, Norm: t.frozen.norm, Epsilon: t.Epsilon})
	m := t.newMemory(b)
	hidden := t.gather(t.carried(states, r.trunk), b.hiddenRows)
	for pass, rows := range b.passes {
		const finalNorm = "nextn.shared_head_norm"
		joined, joinBackward := t.join(t.gather(embeddings, b.ownIndexes(rows.tokens)), hidden)
		attended, attentionBackward := t.attention(joined, t.gather(t.frozen.turns, rows.positions), m, pass)
		state, feedForwardBackward := t.feedForward(attended)
		output := t.norm(state, finalNorm)
		r.outputs = append(r.outputs, output)
		r.backwards = append(r.backwards, func(dOutput, dState, residual backend.Matrix) backend.Matrix {
			defer t.release(t.arenaMark)
			t.normBackward(dOutput, state, finalNorm, dState)
			return joinBackward(attentionBackward(feedForwardBackward(dOutput)), residual)
		})
		hidden = t.carried(state, output)
	}
	return r
}

// carried picks the state that the convention hands to the head.
func (t *trainer) carried(beforeNorm, afterNorm backend.Matrix) backend.Matrix {
	if t.Hidden == engine.BeforeNorm {
		return beforeNorm
	}
	return afterNorm
}

// unroll adds to the weights' gradients, given those of the outputs.
func (t *trainer) unroll(r *rollout, dOutputs []backend.Matrix) {
	dState := none
	for pass, back := range slices.Backward(r.backwards) {
		switch {
		case t.Hidden == engine.BeforeNorm || pass == 0:
			dState = back(dOutputs[pass], dState, none)
		default:
			dOutputs[pass-1] = back(dOutputs[pass], none, dOutputs[pass-1])
		}
	}
}
