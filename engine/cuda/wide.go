package cuda

import "github.com/ingot-build/ingot/internal/round"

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

// launchCycles is about what one more kernel costs.
const launchCycles = 3000

// cycles estimates a choice's time on the busiest processor, from timings on an H100.
func (b *Backend) cycles(p product, rows int, c wideChoice) int {
	const mediumStep, wideStep, valuesPerCycle = 700, 1200, 300
	bands := int(p.bands)
	items, step := round.Blocks(round.Blocks(rows, c.width)*bands*c.apart, b.device.Processors), wideStep
	if c.width == mediumWidth {
		step = mediumStep
	}
	// An item's start and end take about as long as two steps.
	cycles := items * (round.Blocks(int(p.steps), c.apart) + 2) * step
	if c.apart > 1 {
		cycles += launchCycles + c.apart*rows*bands*bandRows/valuesPerCycle
	}
	return cycles
}

// choose returns the fastest choice for that many rows. If there are too few bands
// to fill the GPU, blocks take single slices.
func (b *Backend) choose(p product, rows int) (best wideChoice, least int) {
	slices := round.Blocks(int(p.steps), int(p.sliceSteps))
	for _, c := range []wideChoice{{b.widest(), 1}, {mediumWidth, 1}, {b.widest(), slices}, {mediumWidth, slices}} {
		if cycles := b.cycles(p, rows, c); best.width == 0 || cycles < least {
			best, least = c, cycles
		}
	}
	return best, least
}

// multiplyWide gives the last rows a launch of their own where they would leave most
// of the GPU idle for a round.
func (b *Backend) multiplyWide(p product, f *form) {
	rows, width, head := int(p.dst.rows), b.widest(), 0
	choice, least := b.choose(p, rows)
	for n := (rows - 1) / width * width; n > max(rows-4*width, 0); n -= width {
		c, cycles := b.choose(p, rows-n)
		if cycles += launchCycles + b.cycles(p, n, wideChoice{width, 1}); cycles < least {
			head, choice, least = n, c, cycles
		}
	}
	first := p
	first.dst.rows = int32(head)
	b.launchWide(first, f, width, head/width)
	p.dst.data, p.dst.rows = p.dst.data.Add(4*head*int(p.dst.stride)), int32(rows-head)
	p.inputs, p.inputScales = p.inputs.Add(head*stepCols), p.inputScales.Add(4*head)
	b.launchChoice(p, f, choice)
}

func (b *Backend) launchChoice(p product, f *form, c wideChoice) {
	rows := int(p.dst.rows)
	if p.apart = int32(c.apart); c.apart == 1 {
		b.launchWide(p, f, c.width, round.Blocks(rows, c.width))
		return
	}
	cols := c.apart * int(p.bands) * bandRows
	sums, plain := b.scratchMatrix(&b.operand, rows, cols, cols), p
	plain.dst, plain.infos, plain.inputScales, plain.add = viewOf(sums), 0, 0, 0
	b.launchWide(plain, f, c.width, round.Blocks(rows, c.width))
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
