package cuda

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// thinChoices is where sorting choices by expert starts to pay.
const thinChoices = 128

// Route keeps each row's largest logits.
func (b *Backend) Route(experts, shares, logits backend.Matrix) {
	b.launch("experts.route", gpu.Grid{X: round.Blocks(logits.Rows, 4), Threads: 128}, experts, shares, logits)
}

// MatMulExperts multiplies each choice by its expert's matrices.
func (b *Backend) MatMulExperts(dst backend.Matrix, in backend.Input, stack backend.Weights, experts backend.Matrix) {
	w, choices := stack.(*weights), experts.Rows*experts.Cols
	if b.err != nil || choices == 0 {
		return
	}
	p, repeats := product{dst: viewOf(dst)}, choices/in.X.Rows
	if choices <= thinChoices {
		p.experts, p.shareInputs = viewOf(experts), int32(repeats)
		b.prepare(&p, in, 0, 1)
		b.launchThin(p, w, choices)
		return
	}

	width := mediumWidth
	if choices > 2*mediumWidth*w.matrices {
		width = b.widest()
	}
	// Each expert's last group may be partly empty.
	groups := choices/width + min(w.matrices, choices)
	p.slots = int32(groups * width)
	p.groupCount = b.reserve(&b.lists, 4*(1+groups+groups*width+choices))
	p.groupExperts = p.groupCount.Add(4)
	p.slotRows = p.groupExperts.Add(4 * groups)
	slotOf := p.slotRows.Add(4 * groups * width)
	b.launch("experts.group", gpu.Grid{X: 1, Threads: 1024, SharedBytes: 8 * w.matrices},
		experts, w.matrices, width, p.groupCount, p.groupExperts, p.slotRows, slotOf)
	b.prepare(&p, in, slotOf, repeats)
	for _, s := range w.segments {
		b.launchWide(p.by(w, s), s.form, width, groups)
	}
}

// Mix adds the choices' outputs, and the shared expert's, to dst.
func (b *Backend) Mix(dst, outputs, shares, shared, sharedGate backend.Matrix) {
	b.launch("experts.mix", gpu.Grid{X: dst.Rows, Y: round.Blocks(dst.Cols, 256), Threads: 256}, dst, outputs, shares, shared, sharedGate)
}
