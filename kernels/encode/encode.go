// Package encode holds the arithmetic of the block codecs.
//
// Each kernel is defined once, in a lane_*.go file, as plain Go that works on
// one block. kernels/gen/encode compiles those files to vector code in which
// every lane runs the same operations on a block of its own, so all forms give
// the same bits. In a Set of n lanes, slices of numbers hold n interleaved
// copies: element i of lane l is at i*n + l. Structs and plain arguments are
// shared by the lanes.
package encode

//go:generate go run -C ../gen ./encode ../encode

// Sets lists the forms of the kernels that this processor runs, fastest first.
// GODEBUG=cpu.avx512f=off and cpu.avx2=off take the x86 vector forms out.
func Sets() []*Set { return append(vectorSets(), &portable) }

// Slack is the number of bytes past the last row that Gather may read and
// Scatter may overwrite. Their interleaved buffers need room for as much a lane.
const Slack = 64

// Gather interleaves one row of size bytes for each lane.
func (s *Set) Gather(lanes, rows []byte, size int) {
	if s.Lanes == 1 {
		copy(lanes, rows[:size])
		return
	}
	words := (size + 15) / 16 * 4
	s.transpose(lanes[:4*words*s.Lanes], 4*s.Lanes, rows[:s.Lanes*size+Slack], size, words)
}

// Scatter undoes Gather, for rows of at least Slack bytes.
func (s *Set) Scatter(rows, lanes []byte, size int) {
	if s.Lanes == 1 {
		copy(rows[:size], lanes)
		return
	}
	rows = rows[:s.Lanes*size+Slack]
	// The last strip spills into the next row, so it goes first.
	strip := 4 * s.Lanes
	for at := (size - 1) / strip * strip; at >= 0; at -= strip {
		s.transpose(rows[at:], size, lanes[at*s.Lanes:][:strip*s.Lanes], strip, s.Lanes)
	}
}
