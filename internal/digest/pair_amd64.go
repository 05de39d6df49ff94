//go:build !noasm

package digest

import "github.com/klauspost/cpuid/v2"

// Paired says whether WriteBoth is faster than two writes. AMD's cores can start
// a round while another is under way.
var Paired = cpuid.CPU.VendorID == cpuid.AMD && cpuid.CPU.Supports(cpuid.SHA, cpuid.AVX)

// blockPairs hashes x into a and y into b. Both hold the same number of whole blocks, at least one.
//
//go:noescape
func blockPairs(a, b *[8]uint32, x, y []byte)
