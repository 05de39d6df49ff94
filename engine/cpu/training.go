package cpu

import (
	"math"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/kernels/matrix"
)

var _ backend.Trainer = (*Backend)(nil)

// forRows calls job for each of m's rows, unless the back end has failed.
func (b *Backend) forRows(m backend.Matrix, job func(w *worker, row int)) {
	if b.err == nil {
		b.pool.runRows(m.Rows, m.Cols, job)
	}
}

// NormBackward implements backend.Trainer.
func (b *Backend) NormBackward(dy, dNorm backend.Matrix, in backend.Input, residual backend.Matrix) {
	// Rows are summed in a fixed number of shares, whatever the number of threads.
	const shares = 16
	if !b.hasShape("a norm's gradient", dy, in.X.Rows, in.X.Cols) {
		return
	}
	k, cols := b.kernels, dy.Cols
	sums := b.shared.take(shares * cols)
	clear(sums)
	grads, inputs, extra, weight := viewOf(dy), viewOf(in.X), viewOf(residual), viewOf(in.Norm).row(0)
	b.pool.run(shares, func(w *worker, share int) {
		sum, product := sums[share*cols:][:cols], w.floats[0].take(cols)
		for row := share * dy.Rows / shares; row < (share+1)*dy.Rows/shares; row++ {
			d, x := grads.row(row), inputs.row(row)
			inverse := 1 / float32(math.Sqrt(float64(k.Dot(x, x)/float32(cols)+in.Epsilon)))
			k.MulScaled(product, d, x, inverse)
			k.AddScaled(sum, product, 1)
			k.MulScaled(d, d, weight, inverse)
			k.AddScaled(d, x, -k.Dot(d, x)*inverse*inverse/float32(cols))
			if !residual.Empty() {
				k.AddScaled(d, extra.row(row), 1)
			}
		}
	})
	for share := range shares {
		k.AddScaled(viewOf(dNorm).row(0), sums[share*cols:][:cols], 1)
	}
}

// Gate implements backend.Trainer.
func (b *Backend) Gate(dst, gate, values backend.Matrix) {
	out, g, v := viewOf(dst), viewOf(gate), viewOf(values)
	b.forRows(dst, func(_ *worker, row int) { b.kernels.MulSigmoid(out.row(row), g.row(row), v.row(row)) })
}

// GateBackward implements backend.Trainer.
func (b *Backend) GateBackward(gate, values, dy backend.Matrix, silu bool) {
	k, gates, inputs, grads := b.kernels, viewOf(gate), viewOf(values), viewOf(dy)
	b.forRows(dy, func(w *worker, row int) {
		g, v := gates.row(row), inputs.row(row)
		// With s = sigmoid(g), passed is dy·s and slope is dy·s·(1-s).
		passed, slope := w.floats[0].take(len(g)), w.floats[1].take(len(g))
		k.MulSigmoid(passed, g, grads.row(row))
		k.Scale(slope, g, -1)
		k.MulSigmoid(slope, slope, passed)
		if silu {
			k.MulScaled(slope, slope, g, 1)
			k.AddScaled(slope, passed, 1)
			k.MulScaled(passed, passed, g, 1)
		}
		k.MulScaled(g, slope, v, 1)
		copy(v, passed)
	})
}

// Rotate implements backend.Trainer.
func (b *Backend) Rotate(x, turns backend.Matrix, sign float32) {
	rows, table, n := viewOf(x), viewOf(turns), turns.Cols/2
	b.forRows(x, func(_ *worker, row int) {
		v, turn := rows.row(row), table.row(row/(x.Rows/turns.Rows))
		for i, cos := range turn[:n] {
			sin := sign * turn[n+i]
			v[i], v[n+i] = v[i]*cos-v[n+i]*sin, v[i]*sin+v[n+i]*cos
		}
	})
}

// softmaxInto sets dst to the softmax of x, and returns the log of the sum of exp(x).
func (b *Backend) softmaxInto(dst, x []float32) float32 {
	top := b.kernels.Max(x)
	sum := b.kernels.Exp(dst, x, top, 1)
	b.kernels.Scale(dst, dst, float32(1/sum))
	return top + float32(math.Log(sum))
}

// MaskedSoftmax implements backend.Trainer.
func (b *Backend) MaskedSoftmax(scores, windows backend.Matrix) {
	rows, masks := viewOf(scores), viewOf(windows)
	b.forRows(scores, func(w *worker, row int) {
		s, window := rows.row(row), masks.row(row/(scores.Rows/windows.Rows))
		first, end, own, stride := int(window[0]), int(window[1]), int(window[2]), int(window[3])
		seen := append(w.floats[0].take(len(s))[:0], s[first:end]...)
		for col := own; col < len(s); col += stride {
			seen = append(seen, s[col])
		}
		b.softmaxInto(seen, seen)
		clear(s)
		for i, p := range seen[copy(s[first:end], seen):] {
			s[own+i*stride] = p
		}
	})
}

// SoftmaxBackward implements backend.Trainer.
func (b *Backend) SoftmaxBackward(d, probabilities backend.Matrix) {
	grads, p := viewOf(d), viewOf(probabilities)
	b.forRows(d, func(_ *worker, row int) { b.softmaxBackward(grads.row(row), p.row(row)) })
}

func (b *Backend) softmaxBackward(d, p []float32) {
	mean := b.kernels.Dot(d, p)
	b.kernels.MulScaled(d, d, p, 1)
	b.kernels.AddScaled(d, p, -mean)
}

// MixBackward implements backend.Trainer.
func (b *Backend) MixBackward(m backend.Mixture, dy backend.Matrix) {
	k, used := b.kernels, m.Experts.Cols
	b.forRows(dy, func(w *worker, row int) {
		d, shares, dShares := viewOf(dy).row(row), viewOf(m.Shares).row(row), w.floats[0].take(used)
		for j, share := range shares {
			output := viewOf(m.Outputs).row(row*used + j)
			dShares[j] = k.Dot(d, output)
			k.Scale(output, d, share)
		}
		b.softmaxBackward(dShares, shares)
		dLogits := viewOf(m.Logits).row(row)
		clear(dLogits)
		for j, expert := range viewOf(m.Experts).row(row) {
			dLogits[int(expert)] = dShares[j]
		}
		if !m.Shared.Empty() {
			shared, gate := viewOf(m.Shared).row(row), viewOf(m.SharedGate).row(row)
			share := matrix.Sigmoid(gate[0])
			gate[0] = k.Dot(d, shared) * share * (1 - share)
			k.Scale(shared, d, share)
		}
	})
}

// CrossEntropy implements backend.Trainer.
func (b *Backend) CrossEntropy(losses, logits, teacher, labels backend.Matrix, weight float32) {
	b.forRows(logits, func(w *worker, row int) {
		x, loss, label := viewOf(logits).row(row), viewOf(losses).row(row), int(viewOf(labels).row(row)[0])
		if label < 0 {
			clear(x)
			clear(loss)
			return
		}
		labelled := x[label]
		loss[0] = b.softmaxInto(x, x) - labelled
		if teacher.Empty() {
			x[label]--
		} else {
			target := w.floats[0].take(len(x))
			b.softmaxInto(target, viewOf(teacher).row(row))
			b.kernels.AddScaled(x, target, -1)
		}
		b.kernels.Scale(x, x, weight)
	})
}

// SquaredNorms implements backend.Trainer.
func (b *Backend) SquaredNorms(dst, x backend.Matrix) {
	out, in := viewOf(dst), viewOf(x)
	b.forRows(x, func(_ *worker, row int) { out.row(row)[0] = b.kernels.Dot(in.row(row), in.row(row)) })
}

// AdamW implements backend.Trainer.
func (b *Backend) AdamW(s backend.AdamStep) {
	b.forRows(s.Values, func(_ *worker, row int) {
		values, mean, variance := viewOf(s.Values).row(row), viewOf(s.Mean).row(row), viewOf(s.Variance).row(row)
		gradients := viewOf(s.Gradients).row(row)
		for i, g := range gradients {
			g *= s.GradientScale
			mean[i] = s.Beta1*mean[i] + (1-s.Beta1)*g
			variance[i] = s.Beta2*variance[i] + (1-s.Beta2)*g*g
			values[i] = s.Keep*values[i] - s.Rate*mean[i]/(float32(math.Sqrt(float64(variance[i])))+s.Epsilon)
		}
		clear(gradients)
	})
}
