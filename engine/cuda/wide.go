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
// bands to fill the GPU, blocks take single slices.
func (b *Backend) multiplyWide(p product, f *form) {
	rows, slices := int(p.dst.rows), ceilDiv(int(p.steps), int(p.sliceSteps))
	best := wideChoice{b.widest(), 1}
	for _, c := range []wideChoice{{mediumWidth, 1}, {b.widest(), slices}, {mediumWidth, slices}} {
		if b.cycles(p, c) < b.cycles(p, best) {
			best = c
		}
	}
	if p.apart = int32(best.apart); best.apart == 1 {
		b.launchWide(p, f, best.width, ceilDiv(rows, best.width))
		return
	}
	cols := slices * int(p.bands) * bandRows
	sums, plain := b.scratchMatrix(&b.operand, rows, cols, cols), p
	plain.dst, plain.infos, plain.inputScales, plain.add = viewOf(sums), 0, 0, 0
	b.launchWide(plain, f, best.width, ceilDiv(rows, best.width))
	b.launch("slices.add", gpu.Grid{X: rows, Y: int(p.bands), Threads: bandRows}, p, sums)
}

// launchWide multiplies at most that many groups of width rows.
func (b *Backend) launchWide(p product, f *form, width, groups int) {
	p.apart = max(p.apart, 1)
	kernel, resident, items := ".wide", 1, groups*int(p.bands*p.apart)
	stageBytes := 2*width*stepCols + f.stepBytes()
	if width == mediumWidth {
		if kernel = ".medium"; items > b.device.Processors && 2*3*stageBytes < b.device.SharedBytes {
			resident = 2
		}
	}
	grid, stages := b.ringGrid(items, resident, stageBytes, width > 64)
	p.stages = stages
	b.launch(f.file+kernel, grid, p)
}

// ringGrid lays out a kernel that runs on ring.cuh's Ring, with that many blocks to a processor.
func (b *Backend) ringGrid(items, resident, stageBytes int, large bool) (grid gpu.Grid, stages int32) {
	// The driver keeps a kilobyte of each block's shared memory.
	const maxStages, barrierBytes, driverBytes = 8, 128, 1024
	n := min(((b.device.SharedBytes+driverBytes)/resident-driverBytes-barrierBytes)/stageBytes, maxStages)
	grid = gpu.Grid{X: min(items, resident*b.device.Processors), Threads: 288, SharedBytes: n*stageBytes + barrierBytes}
	if large {
		grid.Threads = 384
	}
	return grid, int32(n)
}
