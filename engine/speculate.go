package engine

import (
	"context"

	"github.com/ingot-build/ingot/engine/backend"
)

// A headBatch is rows for the head. Its row at position i takes the hidden state
// of position i and the token at i+1, and predicts the token at i+2.
type headBatch struct {
	// from lists the rows of the scheduler's hidden states to start from.
	from, tokens []int32
	spans        []backend.Span
	// drafting lists the sequences that want a draft, and last each one's last row.
	drafting []*sequence
	last     []int32
}

func (b *headBatch) add(seq *sequence, k, position, row int, tokens []int32) {
	for i := range tokens {
		b.from = append(b.from, int32(row+i))
	}
	b.tokens = append(b.tokens, tokens...)
	b.spans = append(b.spans, backend.Span{Position: position, Rows: len(tokens), Pages: seq.pages})
	if len(seq.drafts) < seq.room(k) {
		b.drafting, b.last = append(b.drafting, seq), append(b.last, int32(len(b.tokens)-1))
	}
}

// draft brings the head's cache up to the rows that the trunk kept, which replaces
// what earlier drafts left there, and then drafts up to K tokens for each sequence.
func (s *scheduler) draft(ctx context.Context, pieces []piece) error {
	var batch headBatch
	for _, p := range pieces {
		if !p.finished {
			batch.add(p.sequence, s.K, p.span.Position, p.row, p.tokens[p.span.Position+1:][:p.kept])
		}
	}
	for finalNorm := s.output.norm; len(batch.spans) > 0; finalNorm = s.head.output.norm {
		drafts, err := s.runHead(ctx, &batch, finalNorm)
		if err != nil {
			return err
		}
		var next headBatch
		for i, seq := range batch.drafting {
			seq.drafts = append(seq.drafts, drafts[i])
			if len(seq.drafts) < seq.room(s.K) {
				next.add(seq, s.K, seq.fed-1+len(seq.drafts), int(batch.last[i]), drafts[i:i+1])
			}
		}
		batch = next
	}
	return nil
}

// runHead leaves the head's hidden states where the trunk's were, and returns a
// draft for each sequence that wants one.
func (s *scheduler) runHead(ctx context.Context, batch *headBatch, finalNorm backend.Matrix) ([]int32, error) {
	before, x := s.picked.RowRange(0, len(batch.tokens)), s.hidden.RowRange(0, len(batch.tokens))
	s.device.Copy(before, nil, s.hidden, batch.from)
	if err := s.embedding.lookup(ctx, s.device, x, batch.tokens); err != nil {
		return nil, err
	}
	s.device.SetBatch(batch.spans)
	s.device.Repeat([2]any{s, finalNorm}, func() {
		s.head.forward(s.pass, x, before, finalNorm, s.Head.Hidden)
		s.pass.run(x, s.head.layers...)
	})
	if len(batch.last) == 0 {
		return nil, nil
	}
	last := s.picked.RowRange(0, len(batch.last))
	s.device.Copy(last, nil, x, batch.last)
	logits := s.head.output.logits(s.pass, s.logits, last)
	for i, seq := range batch.drafting {
		s.show(s.DraftLogits, seq.result.Request, logits.RowRange(i, 1))
	}
	drafts, err := s.pick(logits, make([]backend.Draw, last.Rows))
	if s.head.targets != nil {
		for i, row := range drafts {
			drafts[i] = s.head.targets[row]
		}
	}
	return drafts, err
}
