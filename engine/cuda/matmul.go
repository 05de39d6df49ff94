package cuda

import (
	"math/bits"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// thinRows is the most rows that the thin kernel takes.
const thinRows = 8

// followingBytes is how much of the next weights a thin kernel prefetches.
const followingBytes = 4 << 20

// input is prepare.cu's Input.
type input struct {
	x, norm, up view
	epsilon     float32
}

// product is product.cuh's Product.
type product struct {
	weights, infos, inputs, inputScales gpu.Pointer
	experts                             view
	groupCount, groupExperts, slotRows  gpu.Pointer
	dst                                 view
	bands, steps, sliceSteps            int32
	slots, shareInputs, add, stages     int32
	apart                               int32
	sliceBits, followingBytes           int32
	following                           gpu.Pointer
}

// rowThreads gives a thread to every 16 values. It fixes the order of a norm's sum,
// so it depends on nothing else.
func rowThreads(cols int) int { return min(max(round.Up(round.Blocks(cols, 16), 32), 32), 1024) }

// Evaluate writes an input's values.
func (b *Backend) Evaluate(dst backend.Matrix, in backend.Input) {
	b.launch("prepare.evaluate", gpu.Grid{X: in.X.Rows, Threads: rowThreads(in.X.Cols)},
		dst, input{viewOf(in.X), viewOf(in.Norm), viewOf(in.Up), in.Epsilon})
}

// MatMul sets dst to in·wᵀ.
func (b *Backend) MatMul(dst backend.Matrix, in backend.Input, w backend.Weights) {
	b.multiply(product{dst: viewOf(dst)}, in, w.(*weights))
}

// MatMulAdd adds in·wᵀ to dst.
func (b *Backend) MatMulAdd(dst backend.Matrix, in backend.Input, w backend.Weights) {
	b.multiply(product{dst: viewOf(dst), add: 1}, in, w.(*weights))
}

func (b *Backend) multiply(p product, in backend.Input, w *weights) {
	rows := in.X.Rows
	if b.err != nil || rows == 0 {
		return
	}
	p.dst.rows = int32(rows)
	if rows <= thinRows {
		b.prepare(&p, in, 0, 1)
		b.launchThin(p, w, 1)
		return
	}
	p.slots = int32(round.Up(rows, b.widest()))
	b.prepare(&p, in, 0, 1)
	for _, s := range w.segments {
		b.multiplyWide(p.by(w, s), s.form)
	}
}

// prepare converts each row of in, repeats times, for the thin kernel or into p's slots.
func (b *Backend) prepare(p *product, in backend.Input, slotOf gpu.Pointer, repeats int) {
	slots := max(int(p.slots), in.X.Rows)
	p.inputs = b.reserve(&b.inputs, 2*slots*round.Up(in.X.Cols, stepCols))
	p.inputScales = b.reserve(&b.scales, 4*slots)
	source := input{viewOf(b.aligned(in.X, 0)), viewOf(b.aligned(in.Norm, 1)), viewOf(b.aligned(in.Up, 2)), in.Epsilon}
	b.launch("prepare.prepare", gpu.Grid{X: in.X.Rows * repeats, Threads: rowThreads(in.X.Cols)},
		source, p.inputs, p.inputScales, slotOf, repeats, p.slots)
}

// by returns p with a segment's weights. The slices fix the order of every sum, so
// they depend on the length of a row alone.
func (p product) by(w *weights, s *segment) product {
	p.weights, p.infos, p.bands = s.data, s.infos, int32(s.bands())
	p.steps, p.sliceSteps = int32(w.steps), int32(max(round.Blocks(w.steps, 8), 2))
	return p
}

// launchThin multiplies one group of rows, or one for each choice of an expert.
func (b *Backend) launchThin(p product, w *weights, groups int) {
	if b.lastWeights != nil {
		b.lastWeights.following = w
	}
	b.lastWeights = w
	for i, s := range w.segments {
		p := p.by(w, s)
		p.sliceBits = int32(bits.Len(uint(round.Blocks(w.steps, int(p.sliceSteps)) - 1)))
		// Two blocks to a processor keep memory busy. Their rounds start whole bands apart.
		bandBlocks := 1 << p.sliceBits
		rounds := round.Blocks(s.bands(), max(2*b.device.Processors/groups/bandBlocks, 1))
		blocks := round.Blocks(s.bands(), rounds) * bandBlocks
		if next := w.following; i == len(w.segments)-1 && next != nil && next.matrices == 1 && next.live() {
			p.following, p.followingBytes = next.address, int32(min(min(next.size, followingBytes)/(groups*blocks), 64<<10)&^127)
		}
		b.launch(s.file+".thin", gpu.Grid{X: groups, Y: blocks, Threads: 256, SharedBytes: s.thinDepth() * s.stepBytes()}, p)
	}
}

// thinDepth is thin.cuh's depth.
func (f *form) thinDepth() int {
	switch {
	case f.words <= 12:
		return 4
	case f.words <= 17:
		return 3
	}
	return 2
}
