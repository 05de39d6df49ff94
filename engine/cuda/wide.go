package cuda

import gpu "github.com/ingot-build/ingot/kernels/cuda"

// mediumWidth and widest are the numbers of rows that a block of the two wide kernels takes.
const mediumWidth = 32

func (b *Backend) widest() int {
	if b.device.Hopper {
		return 128
	}
	return 64
}

// A wideChoice is the rows that a block takes, and into how many items it cuts their columns.
type wideChoice struct{ width, apart int }

// cycles estimates a choice's time on the busiest processor, from timings on an H100.
func (b *Backend) cycles(p product, c wideChoice) int {
	const mediumStep, wideStep, launch, valuesPerCycle = 700, 1200, 3000, 300
	rows, bands := int(p.dst.rows), int(p.bands)
	items, step := ceilDiv(ceilDiv(rows, c.width)*bands*c.apart, b.device.Processors), wideStep
	if c.width == mediumWidth {
		step = mediumStep
	}
	// An item's start and end take about as long as two steps.
	cycles := items * (ceilDiv(int(p.steps), c.apart) + 2) * step
	if c.apart > 1 {
		cycles += launch + c.apart*rows*bands*bandRows/valuesPerCycle
	}
	return cycles
}

// multiplyWide picks the fastest way to run the wide kernels. If there are too few
// bands to fill the GPU, and mayPart allows it, blocks take single slices.
func (b *Backend) multiplyWide(p product, f *form, mayPart bool) {
	rows, slices := int(p.dst.rows), ceilDiv(int(p.steps), int(p.sliceSteps))
	best := wideChoice{b.widest(), 1}
	for _, c := range []wideChoice{{mediumWidth, 1}, {b.widest(), slices}, {mediumWidth, slices}} {
		if (mayPart || c.apart == 1) && b.cycles(p, c) < b.cycles(p, best) {
			best = c
		}
	}
	if p.apart = int32(best.apart); best.apart == 1 {
		b.launchWide(p, f, best.width, ceilDiv(rows, best.width))
		return
	}
	cols := slices * int(p.bands) * bandRows
	sums, plain := b.scratchMatrix(&b.operand, rows, cols, cols), p
	plain.dst, plain.infos, plain.inputScales, plain.alpha, plain.add = viewOf(sums), 0, 0, 1, 0
	b.launchWide(plain, f, best.width, ceilDiv(rows, best.width))
	b.launch("slices.add", gpu.Grid{X: rows, Y: int(p.bands), Threads: bandRows}, p, sums)
}

// launchWide multiplies at most that many groups of width rows.
func (b *Backend) launchWide(p product, f *form, width, groups int) {
	// maxStages and barrierBytes are the kernel's; the driver keeps a kilobyte of each block.
	const maxStages, barrierBytes, driverBytes = 8, 128, 1024
	kernel, threads, resident := ".wide", 288, 1
	p.apart = max(p.apart, 1)
	items := groups * int(p.bands*p.apart)
	stageBytes := 2*width*stepCols + f.stepBytes()
	stages := func(blocks int) int {
		return min(((b.device.SharedBytes+driverBytes)/blocks-driverBytes-barrierBytes)/stageBytes, maxStages)
	}
	if width == mediumWidth {
		if kernel = ".medium"; stages(2) >= 3 && items > b.device.Processors {
			resident = 2
		}
	} else if b.device.Hopper {
		threads = 384
	}
	p.stages = int32(stages(resident))
	blocks := min(items, resident*b.device.Processors)
	b.launch(f.file+kernel, gpu.Grid{X: blocks, Threads: threads, SharedBytes: int(p.stages)*stageBytes + barrierBytes}, p)
}
