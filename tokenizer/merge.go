package tokenizer

import "container/heap"

// A symbol is a stretch of a word that is one token so far.
type symbol struct {
	id             int32
	start, end     int
	previous, next int
}

// A pairRule says whether two neighbours merge, into which token, and how
// early: the lowest priority goes first, and the leftmost among equals.
type pairRule func(left, right symbol) (id int32, priority float64, ok bool)

type candidate struct {
	priority float64
	id       int32
	left     int
	// end shows whether the pair is still the one that was ranked.
	end int
}

// A merger applies byte-pair merges in O(n log n), reusing its memory.
type merger struct {
	symbols []symbol
	queue   []candidate
}

func (m *merger) reset() { m.symbols = m.symbols[:0] }

func (m *merger) append(id int32, start, end int) {
	n := len(m.symbols)
	m.symbols = append(m.symbols, symbol{id: id, start: start, end: end, previous: n - 1, next: n + 1})
}

// merge returns the symbols that are left when no pair merges any more.
func (m *merger) merge(rule pairRule) []symbol {
	symbols := m.symbols
	offer := func(left int) {
		if left < 0 || symbols[left].next == len(symbols) {
			return
		}
		right := symbols[symbols[left].next]
		if id, priority, ok := rule(symbols[left], right); ok {
			m.queue = append(m.queue, candidate{priority, id, left, right.end})
			heap.Fix(m, len(m.queue)-1)
		}
	}
	for left := range symbols {
		offer(left)
	}
	for len(m.queue) > 0 {
		best := m.queue[0]
		heap.Pop(m)
		left := &symbols[best.left]
		if left.next == len(symbols) || symbols[left.next].end != best.end {
			continue
		}
		right := &symbols[left.next]
		left.id, left.end, left.next = best.id, right.end, right.next
		right.next = len(symbols)
		if left.next < len(symbols) {
			symbols[left.next].previous = best.left
		}
		offer(left.previous)
		offer(best.left)
	}
	kept := symbols[:0]
	for i := 0; i < len(symbols); i = kept[len(kept)-1].next {
		kept = append(kept, symbols[i])
	}
	return kept
}

func (m *merger) Len() int      { return len(m.queue) }
func (m *merger) Swap(i, j int) { m.queue[i], m.queue[j] = m.queue[j], m.queue[i] }
func (m *merger) Push(c any)    { m.queue = append(m.queue, c.(candidate)) }

func (m *merger) Less(i, j int) bool {
	a, b := m.queue[i], m.queue[j]
	return a.priority < b.priority || a.priority == b.priority && a.left < b.left
}

// Pop returns nothing, which spares an allocation: merge reads the top first.
func (m *merger) Pop() any {
	m.queue = m.queue[:len(m.queue)-1]
	return nil
}
