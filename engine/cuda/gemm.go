package cuda

import (
	"strconv"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// The sizes of gemm.cu.
const (
	blockSide    = 64
	blockBytes   = 2 * blockSide * blockSide
	gemmTileRows = 128
)

const (
	// packedLimit bounds the working memory of each packed operand.
	packedLimit = 256 << 20
	// preciseDepth bounds the error of the tensor cores' sums, which round toward zero.
	preciseDepth = 2048
)

// An operand is a matrix whose columns, or else whose rows, a product sums over.
type operand struct {
	backend.Matrix
	transposed bool
	// planes is 1 for BF16, and 2 for BF16 and what it lost.
	planes int
}

func (o operand) depth() int {
	if o.transposed {
		return o.Rows
	}
	return o.Cols
}

// cut splits the summed side in two at n, or else the other side.
func (o operand) cut(n int, summed bool) (first, second operand) {
	first, second = o, o
	if summed == o.transposed {
		first.Matrix, second.Matrix = o.RowRange(0, n), o.RowRange(n, o.Rows-n)
	} else {
		first.Matrix, second.Matrix = o.ColRange(0, n), o.ColRange(n, o.Cols-n)
	}
	return first, second
}

func (o operand) blocks() (rows, cols int) {
	return round.Blocks(o.Rows, blockSide), round.Blocks(o.Cols, blockSide)
}

func (o operand) packedBytes() int {
	rows, cols := o.blocks()
	return o.planes * rows * cols * blockBytes
}

// packing, packedOperand and gemm are gemm.cu's Packing, Operand and Gemm.
type (
	packing struct {
		source     view
		packed     gpu.Pointer
		rows, cols int32
	}
	packedOperand struct {
		packed                                               gpu.Pointer
		blocks, stride, depthStride, planeStride, transposed int32
	}
	gemm struct {
		dst                       view
		a, b                      packedOperand
		steps, terms, add, stages int32
		alpha                     float32
	}
)

// at describes o's packed form, and the work of making it unless it is ready.
func (o operand) at(address gpu.Pointer, ready bool) (packedOperand, packing) {
	r, c := o.blocks()
	rows, cols := int32(r), int32(c)
	packed := packedOperand{address, rows, cols, 1, rows * cols, 0}
	if o.transposed {
		packed = packedOperand{address, cols, 1, cols, rows * cols, 1}
	}
	if ready {
		return packed, packing{}
	}
	return packed, packing{viewOf(o.Matrix), address, rows, cols}
}

// Gemm multiplies on BF16 tensor cores. Unless p is coarse, each value is split in
// two, which keeps 16 bits of it for three times the work.
func (b *Backend) Gemm(p backend.Product) {
	planes := 2
	if p.Coarse {
		planes = 1
	}
	left, right := operand{p.A, p.TransposeA, planes}, operand{p.B, !p.TransposeB, planes}
	if p.Beta != 1 && (p.Beta != 0 || left.depth() == 0) {
		b.launch("gemm.scale", gpu.Grid{X: p.C.Rows, Threads: 256}, p.C, p.Beta)
	}
	if left.depth() > 0 && p.C.Rows > 0 && p.C.Cols > 0 {
		b.gemmInParts(p, left, right)
	}
}

// gemmInParts halves a product until it is within the limits.
func (b *Backend) gemmInParts(p backend.Product, left, right operand) {
	half := func(n int) int { return round.Up(n/2, 256) }
	depth, rest := left.depth(), p
	leftLarge, rightLarge := left.packedBytes() > packedLimit, p.Version == 0 && right.packedBytes() > packedLimit
	restLeft, restRight := left, right
	switch {
	case !p.Coarse && depth > preciseDepth, leftLarge && depth >= p.C.Rows, rightLarge && depth >= p.C.Cols:
		left, restLeft = left.cut(half(depth), true)
		right, restRight = right.cut(half(depth), true)
		rest.Beta = 1
	case leftLarge:
		n := half(p.C.Rows)
		left, restLeft = left.cut(n, false)
		p.C, rest.C = p.C.RowRange(0, n), p.C.RowRange(n, p.C.Rows-n)
	case rightLarge:
		n := half(p.C.Cols)
		right, restRight = right.cut(n, false)
		p.C, rest.C = p.C.ColRange(0, n), p.C.ColRange(n, p.C.Cols-n)
	default:
		b.gemmWhole(p, left, right)
		return
	}
	b.gemmInParts(p, left, right)
	b.gemmInParts(rest, restLeft, restRight)
}

func (b *Backend) gemmWhole(p backend.Product, left, right operand) {
	g := gemm{dst: viewOf(p.C), add: flag(p.Beta != 0), alpha: p.Alpha}
	g.steps, g.terms = int32(round.Blocks(left.depth(), blockSide)), int32(2*left.planes-1)
	var packLeft, packRight packing
	leftKey, rightKey := packKey{left.Matrix, left.planes}, packKey{right.Matrix, right.planes}
	g.a, packLeft = left.at(b.reserve(&b.inputs, left.packedBytes()), b.justPacked == leftKey)
	if p.Version == 0 {
		g.b, packRight = right.at(b.reserve(&b.operand, right.packedBytes()), false)
	} else {
		g.b, packRight = right.at(b.keep(rightKey, right.packedBytes(), p.Version))
	}
	blocks := int(packLeft.rows*packLeft.cols + packRight.rows*packRight.cols)
	b.launch("gemm.pack", gpu.Grid{X: blocks, Threads: 256}, packLeft, packRight, left.planes)

	width, tiles := b.gemmWidth(p.C)
	grid, stages := b.ringGrid(tiles, 1, (gemmTileRows+width)/blockSide*blockBytes, width > 128)
	g.stages = stages
	b.launch("gemm.multiply"+strconv.Itoa(width), grid, g)
	if !overlap(p.C, left.Matrix) {
		b.justPacked = leftKey
	}
}

func overlap(a, b backend.Matrix) bool {
	end := func(m backend.Matrix) int { return m.Offset + (m.Rows-1)*m.Stride + m.Cols }
	return a.Memory == b.Memory && a.Offset < end(b) && b.Offset < end(a)
}

// gemmWidth picks the tile whose busiest processor finishes first.
func (b *Backend) gemmWidth(c backend.Matrix) (best, bestTiles int) {
	// Loading a tile's rows costs as much as this many more columns.
	const overhead = 56
	least := 0
	for width := 2 * b.widest(); width >= blockSide; width /= 2 {
		tiles := round.Blocks(c.Rows, gemmTileRows) * round.Blocks(c.Cols, width)
		if cost := round.Blocks(tiles, b.device.Processors) * (width + overhead); best == 0 || cost < least {
			best, bestTiles, least = width, tiles, cost
		}
	}
	return best, bestTiles
}

// A packKey stands for a packed matrix, which serves as its transpose too.
type packKey struct {
	backend.Matrix
	planes int
}

// kept holds the packed operands of one version, in slabs that later versions use again.
type kept struct {
	version    int
	addresses  map[packKey]gpu.Pointer
	slabs      []*buffer
	slab, used int
}

// keep returns the place of a packed operand, and whether it is there already.
func (b *Backend) keep(key packKey, size, version int) (address gpu.Pointer, ready bool) {
	const slabBytes = 128 << 20
	k := &b.kept
	if k.version != version {
		*k = kept{version: version, addresses: map[packKey]gpu.Pointer{}, slabs: k.slabs}
	}
	if address, ready = k.addresses[key]; ready {
		return address, true
	}
	for k.slab < len(k.slabs) && k.used+size > k.slabs[k.slab].size {
		k.slab, k.used = k.slab+1, 0
	}
	if k.slab == len(k.slabs) {
		k.slabs = append(k.slabs, b.allocate(max(size+size/8, slabBytes)))
	}
	k.addresses[key] = k.slabs[k.slab].address.Add(k.used)
	k.used += size
	return k.addresses[key], false
}
