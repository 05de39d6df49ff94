package cuda

import (
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

// Sample waits for logits and picks a token from each row.
func (b *Backend) Sample(tokens []int32, logits backend.Matrix, draws []backend.Draw) {
	tokens = tokens[:logits.Rows]
	if !slices.ContainsFunc(draws, func(d backend.Draw) bool { return d.Temperature != 0 }) {
		draws = nil
	}
	picked := b.reserve(&b.scales, 4*len(tokens))
	b.launch("sample.sample", gpu.Grid{X: len(tokens), Threads: 1024}, picked, logits, b.putLists(gpu.Bytes(draws))[0])
	b.get(gpu.Bytes(tokens), picked)
}

// AddSoftmax adds each row's probabilities to a row of dst.
func (b *Backend) AddSoftmax(dst backend.Matrix, to []int32, logits backend.Matrix, temperature float32) {
	b.launch("sample.addSoftmax", gpu.Grid{X: logits.Rows, Threads: 1024}, dst, b.putLists(gpu.Bytes(to))[0], logits, 1/temperature)
}
