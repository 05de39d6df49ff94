package train

import (
	"slices"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine/backend"
)

// window is the most tokens of a sequence that the head attends to in training,
// where scores take memory by its square. The trunk still reads all of them.
const window = 2048

// A sequence is the end of an answer, as the head sees it. Head row i takes the
// trunk's state at i and token i+1, and predicts token i+2. An anchor is a row
// from which drafting would start: its token is one that the model generated.
type sequence struct {
	// whole is the prompt and the output; tokens is its last window.
	whole, tokens []int32
	firstAnchor   int
	// firstState is the row of the state file for tokens[0].
	firstState int
}

func newSequence(answer corpus.Record) sequence {
	whole := answer.IDs()
	skipped := max(len(whole)-window, 0)
	return sequence{whole: whole, tokens: whole[skipped:], firstAnchor: max(len(answer.Prompt)-skipped-1, 0)}
}

func (s sequence) rows() int    { return len(s.tokens) - 2 }
func (s sequence) anchors() int { return s.rows() - s.firstAnchor }

// A batch is the row lists of one step. Pass d (from 0) continues each anchor's
// chain: it takes the output of pass d-1 for that anchor and the true token d
// further on. Anchors come first in every pass; the first pass also has the rows
// before each sequence's first anchor.
type batch struct {
	sequences []sequence
	// own lists the sequences' distinct tokens, sorted.
	own []int32
	// inputs holds the trunk's state for each of the sequences' tokens, back to back,
	// and then the embedding of each of own.
	inputs  []float32
	anchors int
	passes  []passRows
	// hiddenRows are the states of the first pass's rows. teacherRows[a+d] is the
	// state that predicts the label of anchor a in pass d.
	hiddenRows, teacherRows []int32

	groups   []group
	keyCount int
	// windows says which keys each anchor sees; see backend.Trainer's MaskedSoftmax.
	windows []float32
}

const windowCols = 4

type passRows struct {
	tokens, positions, keyRows []int32
	// labels has a token for each anchor, or -1 past the sequence's end.
	labels []int32
}

// A group is sequences whose attention is one product. Its keys are the first
// pass's rows in sequence order, then its anchors for each later pass.
type group struct {
	sequences            []sequence
	firstAnchor, anchors int
	firstKey, rows       int
}

// of narrows a matrix that has perAnchor rows for each anchor to the group.
func (g group) of(m backend.Matrix, perAnchor int) backend.Matrix {
	return m.RowRange(g.firstAnchor*perAnchor, g.anchors*perAnchor)
}

// pack cuts sequences into runs whose sizes add up to at most limit, or of one.
func pack(sequences []sequence, limit int, size func(sequence) int) (runs [][]sequence) {
	first, total := 0, 0
	for i, s := range sequences {
		if i > first && total+size(s) > limit {
			runs, first, total = append(runs, sequences[first:i]), i, 0
		}
		total += size(s)
	}
	if first < len(sequences) {
		runs = append(runs, sequences[first:])
	}
	return runs
}

func newBatch(sequences []sequence, depth, groupRows int) *batch {
	b := &batch{sequences: sequences, passes: make([]passRows, depth)}
	for _, run := range pack(sequences, groupRows, sequence.rows) {
		g := group{sequences: run, firstAnchor: b.anchors, firstKey: b.keyCount}
		for _, s := range run {
			g.anchors, g.rows = g.anchors+s.anchors(), g.rows+s.rows()
		}
		b.groups = append(b.groups, g)
		b.anchors, b.keyCount = b.anchors+g.anchors, b.keyCount+g.rows+(depth-1)*g.anchors
	}
	for _, s := range sequences {
		b.own = append(b.own, s.tokens...)
	}
	slices.Sort(b.own)
	b.own = slices.Compact(b.own)
	b.layOut(b.addAnchors)
	b.layOut(b.addContext)
	for range depth - 1 {
		b.teacherRows = append(b.teacherRows, -1)
	}
	return b
}

// ownIndexes maps tokens to their places in own, and keeps -1.
func (b *batch) ownIndexes(tokens []int32) []int32 {
	indexes := slices.Clone(tokens)
	for i, token := range tokens {
		if at, found := slices.BinarySearch(b.own, token); found {
			indexes[i] = int32(at)
		}
	}
	return indexes
}

// A place is where a sequence starts among the batch's states and its group's keys.
type place struct {
	group
	state, key int
}

func (b *batch) layOut(add func(sequence, place)) {
	state := 0
	for _, g := range b.groups {
		key := 0
		for _, s := range g.sequences {
			add(s, place{g, state, key})
			state, key = state+len(s.tokens), key+s.rows()
		}
	}
}

func (p *passRows) add(s sequence, position, keyRow int) {
	p.tokens = append(p.tokens, s.tokens[min(position+1, len(s.tokens)-1)])
	p.positions, p.keyRows = append(p.positions, int32(position)), append(p.keyRows, int32(keyRow))
}

func (b *batch) addFirstPassRow(s sequence, at place, row int) {
	b.hiddenRows = append(b.hiddenRows, int32(at.state+row))
	b.passes[0].add(s, row, at.firstKey+at.key+row)
}

func (b *batch) addContext(s sequence, at place) {
	for row := range s.firstAnchor {
		b.addFirstPassRow(s, at, row)
	}
}

func (b *batch) addAnchors(s sequence, at place) {
	for row := s.firstAnchor; row < s.rows(); row++ {
		own := at.rows + len(b.teacherRows) - at.firstAnchor
		b.windows = append(b.windows, float32(at.key), float32(at.key+row+1), float32(own), float32(at.anchors))
		b.teacherRows = append(b.teacherRows, int32(at.state+row+1))
		b.addFirstPassRow(s, at, row)
		for d := range b.passes {
			if d > 0 {
				b.passes[d].add(s, row+d, at.firstKey+own+(d-1)*at.anchors)
			}
			label := int32(-1)
			if row+d+2 < len(s.tokens) {
				label = s.tokens[row+d+2]
			}
			b.passes[d].labels = append(b.passes[d].labels, label)
		}
	}
}
