//go:build !noasm

package encode

import "golang.org/x/sys/cpu"

func vectorSets() (sets []*Set) {
	// x/sys/cpu does not report F16C, which every processor with AVX2 has.
	if !cpu.X86.HasAVX2 {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ {
		sets = append(sets, &avx512)
	}
	return append(sets, &avx2)
}
