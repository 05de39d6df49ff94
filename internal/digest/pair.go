package digest

import (
	"encoding"
	"encoding/binary"
	"hash"
)

//go:generate go run -C ../../kernels/gen ./digest -out ../../internal/digest/pair_amd64.s -pkg digest

const (
	blockBytes = 64
	// minPairBytes is where a shared pass repays moving the states in and out.
	minPairBytes = 2048
)

// WriteBoth writes data to two digests from New. Where Paired is set, that
// takes two thirds of the time of two writes.
func WriteBoth(a, b hash.Hash, data []byte) {
	if !Paired || len(data) < minPairBytes {
		a.Write(data)
		b.Write(data)
		return
	}
	x, y := align(a, data), align(b, data)
	n := min(len(x.rest), len(y.rest)) &^ (blockBytes - 1)
	blockPairs(&x.words, &y.words, x.rest[:n], y.rest[:n])
	x.finish(n)
	y.finish(n)
}

// A lane is a digest at a block boundary, opened through the binary form that
// crypto/sha256 defines: a tag, eight words, a partial block and the length.
type lane struct {
	hash  hash.Hash
	state []byte
	// words holds the state in the order of the SHA instructions.
	words [8]uint32
	rest  []byte
}

// wordOffsets places F, E, B, A, H, G, D and C in the binary form.
var wordOffsets = [8]int{24, 20, 8, 4, 32, 28, 16, 12}

func stateOf(h hash.Hash) (state []byte, length uint64) {
	// Saving and restoring a SHA-256 state cannot fail.
	state, _ = h.(encoding.BinaryMarshaler).MarshalBinary()
	return state, binary.BigEndian.Uint64(state[len(state)-8:])
}

func align(h hash.Hash, data []byte) *lane {
	_, length := stateOf(h)
	head := -length % blockBytes
	h.Write(data[:head])
	l := &lane{hash: h, rest: data[head:]}
	l.state, _ = stateOf(h)
	for i, offset := range wordOffsets {
		l.words[i] = binary.BigEndian.Uint32(l.state[offset:])
	}
	return l
}

// finish takes in that n bytes of the rest went into the words, and writes the others.
func (l *lane) finish(n int) {
	for i, offset := range wordOffsets {
		binary.BigEndian.PutUint32(l.state[offset:], l.words[i])
	}
	length := l.state[len(l.state)-8:]
	binary.BigEndian.PutUint64(length, binary.BigEndian.Uint64(length)+uint64(n))
	_ = l.hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(l.state)
	l.hash.Write(l.rest[n:])
}
