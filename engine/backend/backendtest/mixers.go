package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
)

// draftRows is the length of a speculative span, of which the first keptRows stand.
const draftRows, keptRows = 4, 2

// A mixer is one layer of either kind.
type mixer struct {
	inputs, outputs int
	run             func(dst, in backend.Matrix)
}

func mixerCases() []Case {
	var cases []Case
	add := func(name string, lengths, splits []int, quick bool, open func(s *session, pages, slots int) mixer) {
		cases = append(cases, Case{
			Name: fmt.Sprintf("%s/lengths=%v", name, lengths), tolerance: halfInputs, quick: quick, splits: splits,
			run: func(s *session) { converse(s, lengths, open) },
		})
	}
	for i, a := range []struct {
		config          backend.AttentionConfig
		pairs           int
		lengths, splits []int
	}{
		{backend.AttentionConfig{Heads: 4, KVHeads: 1, HeadSize: 256, Gated: true, Epsilon: 1e-6}, 32, []int{66, 3}, []int{1}},
		{backend.AttentionConfig{Heads: 9, KVHeads: 3, HeadSize: 64, AdjacentPairs: true}, 32, []int{62, 1, 20}, []int{7}},
		{backend.AttentionConfig{Heads: 2, KVHeads: 2, HeadSize: 64}, 32, []int{130, 64, 1, 63}, []int{1, 50}},
		{backend.AttentionConfig{Heads: 14, KVHeads: 2, HeadSize: 128, Epsilon: 1e-6}, 64, []int{70, 9}, []int{1, 16}},
		{backend.AttentionConfig{Heads: 16, KVHeads: 2, HeadSize: 256, Gated: true, Epsilon: 1e-6}, 32, []int{5, 35}, []int{3}},
		{backend.AttentionConfig{Heads: 2, KVHeads: 1, HeadSize: 64, AdjacentPairs: true}, 32, []int{1100}, []int{3, 333}},
	} {
		name := fmt.Sprintf("Attend/%d+%d heads of %d", a.config.Heads, a.config.KVHeads, a.config.HeadSize)
		add(name, a.lengths, a.splits, i < 2, func(s *session, pages, _ int) mixer { return s.attention(a.config, a.pairs, pages) })
	}
	for i, d := range []struct {
		keyHeads, valueHeads int
		lengths, splits      []int
	}{
		{2, 4, []int{9, 1}, []int{1}},
		{1, 1, []int{140, 2, 67}, []int{1, 2, 50}},
		{2, 6, []int{3, 1, 4, 1, 5}, []int{1, 3}},
	} {
		name := fmt.Sprintf("DeltaNet/%d+%d heads", d.keyHeads, d.valueHeads)
		add(name, d.lengths, d.splits, i == 0, func(s *session, _, slots int) mixer { return s.deltaNet(d.keyHeads, d.valueHeads, slots) })
	}
	return cases
}

// attention gives the layer norms if config has an epsilon.
func (s *session) attention(config backend.AttentionConfig, pairs, pages int) mixer {
	for i := range pairs {
		config.Frequencies = append(config.Frequencies, float32(math.Pow(1e4, -float64(i)/float64(pairs))))
	}
	if config.Epsilon > 0 {
		config.QueryNorm, config.KeyNorm = s.normal(config.HeadSize, 1.5, 0.3), s.normal(config.HeadSize, 1.5, 0.3)
	}
	layer := s.own(s.NewAttention(config, pages))
	return mixer{
		config.QueryCols() + 2*config.KVHeads*config.HeadSize, config.Heads * config.HeadSize,
		func(dst, in backend.Matrix) { s.Attend(dst, in, layer) },
	}
}

func (s *session) deltaNet(keyHeads, valueHeads, slots int) mixer {
	config := backend.DeltaNetConfig{
		KeyHeads: keyHeads, ValueHeads: valueHeads, Epsilon: 1e-6,
		A: s.normal(valueHeads, -0.2, 0.04), TimeBias: s.normal(valueHeads, 0, 1), Norm: s.normal(deltaSize, 1, 0.2),
	}
	config.Conv = s.normal(config.Channels()*backend.DeltaConvTaps, 0, 0.5)
	layer := s.own(s.NewDeltaNet(config, slots))
	return mixer{
		config.Channels() + valueHeads*(deltaSize+2), valueHeads * deltaSize,
		func(dst, in backend.Matrix) { s.DeltaNet(dst, in, layer) },
	}
}

// converse takes sequences through a prompt, a speculative span that is partly
// rejected, and two more tokens; then through a new prompt in the same pages and slots.
func converse(s *session, lengths []int, open func(s *session, pages, slots int) mixer) {
	pagesEach := (slices.Max(lengths)+draftRows)/backend.PageTokens + 1
	m := open(s, pagesEach*len(lengths), draftRows*len(lengths))
	shuffled := s.random.Perm(pagesEach * len(lengths))
	turns := make([][]backend.Span, 4)
	for i, length := range lengths {
		var pages []int32
		for _, page := range shuffled[i*pagesEach:][:pagesEach] {
			pages = append(pages, int32(page))
		}
		slots := counting(draftRows*(len(lengths)-1-i), draftRows)
		for turn, span := range []backend.Span{
			{Rows: length, Load: slots[0], Store: slots[:1]},
			{Position: length, Rows: draftRows, Load: slots[0], Store: slots},
			{Position: length + keptRows, Rows: 2, Load: slots[keptRows-1], Store: slots[draftRows-1:]},
			{Rows: 3, Load: slots[0], Store: slots[:1]},
		} {
			span.Pages = pages
			turns[turn] = append(turns[turn], span)
		}
	}
	for _, spans := range turns {
		s.runSpans(m, spans)
	}
}

// runSpans runs spans in batches, which may cut them.
func (s *session) runSpans(m mixer, spans []backend.Span) {
	rows := 0
	for _, span := range spans {
		rows += span.Rows
	}
	in, dst := s.noise(rows, m.inputs), s.noise(rows, m.outputs)
	for first, n := range s.batches(rows) {
		var batch []backend.Span
		for left := n; left > 0; {
			head := cut(&spans[0], min(left, spans[0].Rows))
			if batch, left = append(batch, head), left-head.Rows; spans[0].Rows == 0 {
				spans = spans[1:]
			}
		}
		s.SetBatch(batch)
		m.run(dst.RowRange(first, n), in.RowRange(first, n))
	}
	s.report(dst)
}

// cut takes the first rows off a span.
func cut(span *backend.Span, rows int) backend.Span {
	head := *span
	head.Rows = rows
	span.Position, span.Rows = span.Position+rows, span.Rows-rows
	if stored := len(span.Store) - span.Rows; stored > 0 {
		head.Store, span.Store = span.Store[:stored], span.Store[stored:]
	} else {
		head.Store = span.Store[:1]
	}
	span.Load = head.Store[len(head.Store)-1]
	return head
}
