package train

import "github.com/ingot-build/ingot/engine/backend"

// logitValues bounds the logits that exist at once.
const logitValues = 1 << 27

// teacherTemperature sharpens the trunk's distribution, since a draft is only ever
// the head's first choice.
const teacherTemperature = 0.5

// eachChunk visits runs of anchors whose logits over that many tokens fit in memory.
func (t *trainer) eachChunk(anchors, tokens int, visit func(first, n int)) {
	defer t.release(t.arenaMark)
	rows := max(logitValues/tokens/alignValues, 1) * alignValues
	for first, mark := 0, t.arenaMark; first < anchors; first += rows {
		visit(first, min(rows, anchors-first))
		t.release(mark)
	}
}

func (t *trainer) logits(states, output backend.Matrix, factor float32) backend.Matrix {
	logits := t.takePadded(states.Rows, output.Rows)
	t.gemm(backend.Product{C: logits, A: states, B: output, TransposeB: true, Alpha: factor, Version: t.rollouts})
	return logits
}

func (t *trainer) uploadLabels(labels []int32) backend.Matrix {
	values := make([]float32, len(labels))
	for i, label := range labels {
		values[i] = float32(label)
	}
	return t.upload(len(labels), 1, values)
}

func (b *batch) labelCount() (n int) {
	for _, pass := range b.passes {
		for _, label := range pass.labels {
			if label >= 0 {
				n++
			}
		}
	}
	return n
}

// sum waits for m and adds up its values.
func (t *trainer) sum(m backend.Matrix) (total float64) {
	values := make([]float32, m.Rows*m.Cols)
	t.device.Download(values, m)
	for _, value := range values {
		total += float64(value)
	}
	return total
}

// differentiate adds the gradient of a batch's loss, averaged over all depths, to
// the weights'. It returns the mean cross-entropy of the true tokens.
func (t *trainer) differentiate(b *batch, scored []int32) float64 {
	defer t.release(t.arenaMark)
	r := t.roll(b)
	output := t.frozen.output
	if scored != nil {
		output = t.gather(output, scored)
	}
	var dOutputs, labels []backend.Matrix
	for _, pass := range b.passes {
		columns := pass.labels
		if scored != nil {
			columns = b.ownIndexes(columns)
		}
		dOutputs, labels = append(dOutputs, t.take(b.anchors, t.Width)), append(labels, t.uploadLabels(columns))
	}
	losses, count := t.take(len(b.passes)*b.anchors, 1), b.labelCount()
	t.eachChunk(b.anchors, output.Rows, func(first, n int) {
		taught := none
		if t.Loss == Distill {
			// Deeper passes are taught by later rows, so one product serves them all.
			taught = t.logits(t.gather(r.trunk, b.teacherRows[first:][:n+len(b.passes)-1]), output, 1/teacherTemperature)
		}
		for pass, states := range r.outputs {
			mark, teacher := t.arenaMark, none
			if !taught.Empty() {
				teacher = taught.RowRange(pass, n)
			}
			logits := t.logits(states.RowRange(first, n), output, 1)
			t.device.CrossEntropy(losses.RowRange(pass*b.anchors+first, n), logits, teacher, labels[pass].RowRange(first, n), 1/float32(count))
			t.gemm(backend.Product{C: dOutputs[pass].RowRange(first, n), A: logits, B: output, Version: t.rollouts})
			t.release(mark)
		}
	})
	t.unroll(r, dOutputs)
	return t.sum(losses) / float64(count)
}
