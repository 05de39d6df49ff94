package export

import (
	"sync"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// The halves of a slab.
const (
	codesHalf = iota
	scalesHalf
)

// A slab is some encoded rows.
type slab struct {
	halves [2][]byte
	codec.Stats
}

func (m *matrix) slabRows() int64 { return quantize.SlabRows(m.source) }

func (m *matrix) newSlab(rows int64) *slab {
	return &slab{halves: [2][]byte{make([]byte, rows*m.rowBytes(codesHalf)), make([]byte, rows*m.rowBytes(scalesHalf))}}
}

// A pendingSlab lets the readers of both halves share one encoding.
type pendingSlab struct {
	once sync.Once
	*slab
	err error
	// unread counts the rows of each half that nobody has taken.
	unread [2]int64
}

// pendingAt returns the slab that starts at a row, once it is encoded.
func (m *matrix) pendingAt(first int64) *pendingSlab {
	rows := min(m.slabRows(), m.source.RowCount()-first)
	m.mu.Lock()
	p := m.pending[first]
	if p == nil {
		p = &pendingSlab{unread: [2]int64{rows, rows}}
		m.pending[first] = p
	}
	m.mu.Unlock()
	p.once.Do(func() { p.slab, p.err = m.encode(first, rows) })
	return p
}

// take returns the slab that starts at a row, to a reader of count rows of one half.
// Each half is let go once it is read: a file has all its integer codes before the
// first scale, so a reader in file order would otherwise leave a whole shard pending.
func (m *matrix) take(half int, first, count int64) (slab, error) {
	p := m.pendingAt(first)
	if p.err != nil {
		return slab{}, p.err
	}
	m.mu.Lock()
	taken := *p.slab
	if p.unread[half] -= count; p.unread[half] <= 0 {
		p.halves[half] = nil
	}
	if taken.halves[half] == nil || p.halves[codesHalf] == nil && p.halves[scalesHalf] == nil {
		delete(m.pending, first)
	}
	m.mu.Unlock()
	if taken.halves[half] == nil { // The rows are read a second time.
		return m.take(half, first, count)
	}
	return taken, nil
}

// read copies rows of a half, and adds up the errors of the slabs that start in them.
func (m *matrix) read(half int, first, n int64, dst []byte) (stats codec.Stats, err error) {
	if n < m.slabRows() && first+n < m.source.RowCount() {
		return m.readFew(half, first, n, dst)
	}
	rowBytes := m.rowBytes(half)
	for row, count := range tensor.Runs(first, n, m.slabRows()) {
		within := row % m.slabRows()
		s, err := m.take(half, row-within, count)
		if err != nil {
			return stats, err
		}
		copy(dst[(row-first)*rowBytes:], s.halves[half][within*rowBytes:][:count*rowBytes])
		if within == 0 {
			stats.Add(s.Stats)
		}
	}
	return stats, nil
}

// readFew serves a spot check, which must neither read a slab's rows nor leave them pending.
func (m *matrix) readFew(half int, first, n int64, dst []byte) (codec.Stats, error) {
	s, err := m.encode(first, n)
	if err != nil {
		return codec.Stats{}, err
	}
	copy(dst, s.halves[half])
	return s.Stats, nil
}
