package cuda

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// The sizes of attention.cuh.
const (
	blockKeys   = 32
	splitKeys   = 256
	tileQueries = 64
	fewQueries  = 16
)

// The sizes of deltanet.cu.
const (
	shortRows  = 16
	quarters   = 4
	tokenBytes = 4 * (3*backend.DeltaHeadSize + 4)
)

// apartBytes bounds the memory for the results of splits that run at once.
const apartBytes = 128 << 20

type attention struct {
	*buffer
	file     string
	headSize int
	layer    attentionLayer
}

// attentionLayer and attentionWork are attention.cuh's Layer and Work.
type (
	attentionLayer struct {
		cache, queryNorm, keyNorm, frequencies gpu.Pointer
		heads, kvHeads, pairs, adjacent, gated int32
		epsilon                                float32
	}
	attentionWork struct {
		dst, qkv          view
		queries, partials gpu.Pointer
		apart             int32
	}
)

func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}

// NewAttention allocates one layer's key-value cache.
func (b *Backend) NewAttention(c backend.AttentionConfig, pages int) backend.Attention {
	if !slices.Contains([]int{64, 128, 256}, c.HeadSize) {
		b.fail(fmt.Errorf("attention heads of %d values do not run on the GPU: use --device cpu", c.HeadSize))
	}
	memory, constants, cache := b.newLayerMemory(pages*int(c.PageBytes()), c.QueryNorm, c.KeyNorm, c.Frequencies)
	a := &attention{memory, "attention" + strconv.Itoa(c.HeadSize), c.HeadSize, attentionLayer{
		cache, constants[0], constants[1], constants[2],
		int32(c.Heads), int32(c.KVHeads), int32(len(c.Frequencies)), flag(c.AdjacentPairs), flag(c.Gated), c.Epsilon,
	}}
	b.device.Prepare(a.file)
	return a
}

// Attend stores each row's key and value, then attends causally.
func (b *Backend) Attend(dst, qkv backend.Matrix, layer backend.Attention) {
	a, shape := layer.(*attention), b.batch.batchShape
	heads, kvHeads := int(a.layer.heads), int(a.layer.kvHeads)
	few, fewRows := shape.upTo(fewQueries * kvHeads / heads)
	tiles := shape.spans - few + (shape.rows-fewRows)*(heads/kvHeads)/tileQueries
	// Splits run at once only where the tiles alone would leave the GPU idle.
	splits, partialBytes := shape.splits, 4*shape.rows*heads*(a.headSize+4)
	if (few+tiles)*kvHeads >= 4*b.device.Processors || splits*partialBytes > apartBytes {
		splits = 1
	}
	b.writeAligned(dst, func(dst backend.Matrix) {
		queries, partials := b.reserve(&b.inputs, 2*shape.rows*heads*a.headSize), b.reserve(&b.operand, splits*partialBytes)
		work := attentionWork{viewOf(dst), viewOf(qkv), queries, partials, flag(splits > 1)}
		launch := func(entry string, grid gpu.Grid) { b.launch(a.file+entry, grid, work, a.layer, b.batch.view(few)) }
		launch(".store", gpu.Grid{X: shape.rows, Y: round.Blocks(heads+2*kvHeads, 4), Threads: 128})
		launch(".attendFew", gpu.Grid{X: few * kvHeads, Y: splits, Threads: 128, SharedBytes: 2 * a.headSize * (fewQueries + 4*blockKeys)})
		launch(".attend", gpu.Grid{X: tiles * kvHeads, Y: splits, Threads: 128, SharedBytes: 2 * a.headSize * (tileQueries + 4*blockKeys)})
		if splits > 1 {
			launch(".combine", gpu.Grid{X: shape.rows, Y: heads, Threads: a.headSize})
		}
	})
}

type deltaNet struct {
	*buffer
	layer deltaNetLayer
}

// deltaNetLayer is deltanet.cu's Layer.
type deltaNetLayer struct {
	slots, conv, a, timeBias, norm gpu.Pointer
	keyHeads, valueHeads           int32
	epsilon                        float32
}

// NewDeltaNet allocates one layer's recurrent states.
func (b *Backend) NewDeltaNet(c backend.DeltaNetConfig, slots int) backend.DeltaNet {
	b.device.Prepare("deltanet")
	memory, constants, states := b.newLayerMemory(slots*int(c.SlotBytes()), c.Conv, c.A, c.TimeBias, c.Norm)
	return &deltaNet{memory, deltaNetLayer{
		states, constants[0], constants[1], constants[2], constants[3], int32(c.KeyHeads), int32(c.ValueHeads), c.Epsilon,
	}}
}

// DeltaNet runs convolution, recurrence and gated norm.
func (b *Backend) DeltaNet(dst, projected backend.Matrix, layer backend.DeltaNet) {
	d, shape := layer.(*deltaNet).layer, b.batch.batchShape
	keyHeads, valueHeads := int(d.keyHeads), int(d.valueHeads)
	short, _ := shape.upTo(shortRows)
	batch := b.batch.view(short)
	projected = b.aligned(projected, 0)
	b.writeAligned(dst, func(dst backend.Matrix) {
		b.launch("deltanet.decode", gpu.Grid{X: short * valueHeads, Threads: 256}, dst, projected, d, batch, b.device.Processors)
		if short == shape.spans {
			return
		}
		heads := 2*keyHeads + valueHeads
		cols := round.Up(heads*backend.DeltaHeadSize+4*valueHeads, 32)
		mixed := b.scratchMatrix(&b.operand, shape.rows, cols, cols)
		b.launch("deltanet.convolve", gpu.Grid{X: shape.rows, Y: round.Blocks(heads, 8), Threads: 256}, mixed, projected, d, batch)
		sweeps := gpu.Grid{X: (shape.spans - short) * valueHeads * quarters, Threads: 128, SharedBytes: 2 * shortRows * tokenBytes}
		b.launch("deltanet.sweep", b.spread(sweeps), dst, projected, d, batch, mixed)
		b.launch("deltanet.normalize", gpu.Grid{X: shape.rows, Y: round.Blocks(valueHeads, 8), Threads: 256}, dst, projected, d, batch)
	})
}

// spread asks for so much shared memory that a small grid's blocks cannot crowd onto
// the first processors that the kernel before leaves.
func (b *Backend) spread(grid gpu.Grid) gpu.Grid {
	grid.SharedBytes = max(grid.SharedBytes, b.device.SharedBytes/(round.Blocks(grid.X, b.device.Processors)+1)+1024)
	return grid
}
