package cuda

import (
	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

const maxGridY = 65535

// thinRows is the most rows that the thin kernel takes.
var thinRows = 16

// prefetchBytes is how much of its weights a warp of the thin kernel asks for ahead.
var prefetchBytes = 8 << 10

var forceWidth = 0

// input is prepare.cu's Input.
type input struct {
	x, norm, up view
	epsilon     float32
}

// product is matmul.cuh's Product.
type product struct {
	weights, infos, inputs, inputScales gpu.Pointer
	experts                             view
	groupCount, groupExperts, slotRows  gpu.Pointer
	dst                                 view
	bands, steps, sliceSteps            int32
	slots, shareInputs, add, stages     int32
	alpha                               float32
}

// rowThreads gives a thread to every 16 values. It fixes the order of a norm's sum,
// so it depends on nothing else.
func rowThreads(cols int) int { return min(max(roundUp(ceilDiv(cols, 16), 32), 32), 1024) }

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
		b.launchThin(p, w, ceilDiv(rows, 8))
		return
	}
	p.slots = int32(roundUp(rows, b.widest()))
	b.prepare(&p, in, 0, 1)
	for _, s := range w.segments {
		width := b.bestWidth(rows, s.bands())
		b.launchWide(p.by(w, s), s.form, width, ceilDiv(rows, width))
	}
}

// prepare converts each row of in, repeats times, for the thin kernel or into p's slots.
func (b *Backend) prepare(p *product, in backend.Input, slotOf gpu.Pointer, repeats int) {
	slots := max(int(p.slots), in.X.Rows)
	p.inputs = b.reserve(&b.inputs, 2*slots*roundUp(in.X.Cols, stepCols))
	p.inputScales = b.reserve(&b.scales, 4*slots)
	source := input{viewOf(b.aligned(in.X, 0)), viewOf(b.aligned(in.Norm, 1)), viewOf(b.aligned(in.Up, 2)), in.Epsilon}
	b.launch("prepare.prepare", gpu.Grid{X: in.X.Rows * repeats, Threads: rowThreads(in.X.Cols)},
		source, p.inputs, p.inputScales, slotOf, repeats, p.slots)
}

// by returns p with a segment's weights. The slices fix the order of every sum, so
// they depend on the length of a row alone.
func (p product) by(w *weights, s *segment) product {
	p.weights, p.infos, p.bands = s.data, s.infos, int32(s.bands())
	p.steps, p.sliceSteps = int32(w.steps), int32(max(ceilDiv(w.steps, 8), 2))
	return p
}

// launchThin multiplies groups of up to 8 rows, or single choices of experts.
func (b *Backend) launchThin(p product, w *weights, groups int) {
	for _, s := range w.segments {
		p := p.by(w, s)
		p.stages = int32(min(max(prefetchBytes*bandTiles/s.stepBytes(), 2), 32))
		blocks := ceilDiv(s.tiles, 8/ceilDiv(w.steps, int(p.sliceSteps)))
		b.launch(s.file+".thin", gpu.Grid{X: groups, Y: min(blocks, maxGridY), Z: ceilDiv(blocks, maxGridY), Threads: 256}, p)
	}
}

// mediumWidth and widest are the numbers of rows that a block of the two wide kernels takes.
const mediumWidth = 32

func (b *Backend) widest() int {
	if b.device.Hopper {
		return 128
	}
	return 64
}

// bestWidth picks the kernel whose busiest processor finishes first.
func (b *Backend) bestWidth(rows, bands int) int {
	if forceWidth != 0 {
		return min(forceWidth, b.widest())
	}
	// Decoding a band's weights costs as much as multiplying them by this many rows.
	const decoding = 24
	cost := func(width int) int {
		return ceilDiv(ceilDiv(rows, width)*bands, b.device.Processors) * (width + decoding)
	}
	if cost(mediumWidth) < cost(b.widest()) {
		return mediumWidth
	}
	return b.widest()
}

// launchWide multiplies at most that many groups of width rows.
func (b *Backend) launchWide(p product, f *form, width, groups int) {
	// maxStages and barrierBytes are the kernel's; the driver keeps a kilobyte of each block.
	const maxStages, barrierBytes, driverBytes = 8, 128, 1024
	kernel, threads, resident := ".wide", 288, 1
	stageBytes := 2*width*stepCols + f.stepBytes()
	stages := func(blocks int) int {
		return min(((b.device.SharedBytes+driverBytes)/blocks-driverBytes-barrierBytes)/stageBytes, maxStages)
	}
	if width == mediumWidth {
		if kernel = ".medium"; stages(2) >= 3 && groups*int(p.bands) > b.device.Processors {
			resident = 2
		}
	} else if b.device.Hopper {
		threads = 384
	}
	p.stages = int32(stages(resident))
	blocks := min(groups*int(p.bands), resident*b.device.Processors)
	b.launch(f.file+kernel, gpu.Grid{X: blocks, Threads: threads, SharedBytes: int(p.stages)*stageBytes + barrierBytes}, p)
}
