package cuda

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
)

var _ backend.Trainer = (*Backend)(nil)

const warpsInBlock = 8

func blockForEachRow(m backend.Matrix) gpu.Grid { return gpu.Grid{X: m.Rows, Threads: 256} }

func warpForEach(n int) gpu.Grid {
	return gpu.Grid{X: round.Blocks(n, warpsInBlock), Threads: 32 * warpsInBlock}
}

// NormBackward implements backend.Trainer.
func (b *Backend) NormBackward(dy, dNorm backend.Matrix, in backend.Input, residual backend.Matrix) {
	// Rows are summed in fixed shares, since atomic additions would not repeat.
	const mostShares = 1024
	shares := b.scratchMatrix(&b.transfer, min(dy.Rows, mostShares), dy.Cols, dy.Cols)
	b.launch("training.normBackward", blockForEachRow(shares), dy, shares, in.X, in.Norm, in.Epsilon, residual)
	b.launch("training.addColumns", warpForEach(dy.Cols), dNorm, shares)
}

// Gate implements backend.Trainer.
func (b *Backend) Gate(dst, gate, values backend.Matrix) {
	b.launch("training.gate", blockForEachRow(dst), dst, gate, values)
}

// GateBackward implements backend.Trainer.
func (b *Backend) GateBackward(gate, values, dy backend.Matrix, silu bool) {
	b.launch("training.gateBackward", blockForEachRow(dy), gate, values, dy, silu)
}

// Rotate implements backend.Trainer.
func (b *Backend) Rotate(x, turns backend.Matrix, sign float32) {
	b.launch("training.rotate", warpForEach(x.Rows), x, turns, sign)
}

// MaskedSoftmax implements backend.Trainer.
func (b *Backend) MaskedSoftmax(scores, windows backend.Matrix) {
	b.launch("training.maskedSoftmax", blockForEachRow(scores), scores, windows)
}

// SoftmaxBackward implements backend.Trainer.
func (b *Backend) SoftmaxBackward(d, probabilities backend.Matrix) {
	b.launch("training.softmaxBackward", blockForEachRow(d), d, probabilities)
}

// MixBackward implements backend.Trainer.
func (b *Backend) MixBackward(m backend.Mixture, dy backend.Matrix) {
	b.launch("training.mixBackward", blockForEachRow(dy), m.Logits, m.Experts, m.Shares, m.Outputs, m.Shared, m.SharedGate, dy)
}

// CrossEntropy implements backend.Trainer.
func (b *Backend) CrossEntropy(losses, logits, teacher, labels backend.Matrix, weight float32) {
	b.launch("training.crossEntropy", gpu.Grid{X: logits.Rows, Threads: 1024}, losses, logits, teacher, labels, weight)
}

// SquaredNorms implements backend.Trainer.
func (b *Backend) SquaredNorms(dst, x backend.Matrix) {
	b.launch("training.squaredNorms", blockForEachRow(x), dst, x)
}

// AdamW implements backend.Trainer.
func (b *Backend) AdamW(s backend.AdamStep) {
	b.launch("training.adamW", blockForEachRow(s.Values), s.Values, s.Gradients, s.Mean, s.Variance,
		s.GradientScale, s.Beta1, s.Beta2, s.Keep, s.Rate, s.Epsilon)
}
