//go:build !noasm

package matrix

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	avx2 := Set{Name: "avx2"}
	avx2.useAVX2()
	if x := &cpu.X86; !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL || !x.HasAVX512VNNI {
		return []*Set{&avx2}
	}
	avx512 := avx2
	avx512.Name = "avx512"
	avx512.useAVX512()
	// Intel's processors, which are those with AMX, run VDPBF16PS no faster than two multiply-adds.
	if !cpu.X86.HasAVX512BF16 || cpu.X86.HasAMXTile {
		return []*Set{&avx512, &avx2}
	}
	bf16 := avx512
	bf16.Name, bf16.HasCoarse = "avx512-bf16", true
	return []*Set{&bf16, &avx512, &avx2}
}
