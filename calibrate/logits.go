package calibrate

import (
	"context"
	"errors"
	"math"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/tensor"
)

// logitRows is the most rows of logits that exist at a time.
const logitRows = 128

// A batch is consecutive rows of a stream, and the token that follows each.
type batch struct {
	first int
	next  []int32
}

func (r Run) batches(scored []Stretch) (batches []batch) {
	starts := make([]int, len(r.Sequences)+1)
	for i, sequence := range r.Sequences {
		starts[i+1] = starts[i] + len(sequence)
	}
	for _, s := range scored {
		for at := max(s.First, 1); at < s.End; at += logitRows {
			batches = append(batches, batch{starts[s.Sequence] + at - 1, r.Sequences[s.Sequence][at:min(at+logitRows, s.End)]})
		}
	}
	return batches
}

// A head turns a stream's hidden states into logits on the host.
type head struct {
	device backend.Backend
	stream *engine.Stream
	output *engine.Output
	rows   backend.Matrix
	host   hostCopy
}

func newHead(device backend.Backend, stream *engine.Stream, model *tensor.Model) (*head, error) {
	output, err := stream.LoadOutput(model)
	if err != nil {
		return nil, err
	}
	vocabulary := stream.Geometry().Vocabulary
	rows := device.NewMatrix(logitRows, (vocabulary+31)/32*32).ColRange(0, vocabulary)
	return &head{device: device, stream: stream, output: output, rows: rows}, nil
}

func (h *head) free() {
	h.output.Free()
	h.rows.Free()
}

// logits are valid until the next call.
func (h *head) logits(b batch) []float32 {
	rows := h.rows.RowRange(0, len(b.next))
	h.stream.Logits(rows, h.output, b.first)
	return h.host.of(h.device, rows)
}

// A score compares two predictions of one token.
type score struct {
	kl, loss, referenceLoss float64
	// sameTop is 1 or 0.
	sameTop float64
}

var errLogits = errors.New("the logits are not finite: check both models' weights")

// compareRows scores each row of other against that of reference. It overwrites other.
func compareRows(ctx context.Context, reference, other []float32, next []int32) ([]score, error) {
	scores, cols := make([]score, len(next)), len(reference)/len(next)
	return scores, parallel.For(ctx, len(next), func(i int) error {
		return scratch.With(int64(cols), func(buffer []float32) error {
			scores[i] = compareRow(reference[i*cols:][:cols], other[i*cols:][:cols], buffer, next[i])
			if kl := scores[i].kl; kl-kl != 0 {
				return errLogits
			}
			return nil
		})
	})
}

func compareRow(p, q, buffer []float32, next int32) (s score) {
	kernels := matrix.Best()
	pMax, qMax := kernels.Max(p), kernels.Max(q)
	if kernels.Find(p, pMax) == kernels.Find(q, qMax) {
		s.sameTop = 1
	}
	qLog := math.Log(kernels.Exp(buffer, q, qMax, 1)) + float64(qMax)
	pSum := kernels.Exp(buffer, p, pMax, 1)
	pLog := math.Log(pSum) + float64(pMax)
	s.referenceLoss, s.loss = pLog-float64(p[next]), qLog-float64(q[next])
	// Subtracting the logits before summing keeps a small divergence exact.
	kernels.AddScaled(q, p, -1)
	s.kl = max(qLog-pLog-float64(kernels.Dot(buffer, q))/pSum, 0)
	return s
}
