//go:build !amd64 || noasm

package digest

// Paired says whether WriteBoth is faster than two writes.
const Paired = false

func blockPairs(_, _ *[8]uint32, _, _ []byte) { panic("digest: no paired kernel") }
