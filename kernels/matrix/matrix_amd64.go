//go:build !noasm

package matrix

import "github.com/klauspost/cpuid/v2"

//go:generate go run -C ../gen ./matrix -out ../matrix/kernels_amd64.s -declarations ../matrix/kernels_amd64.go

func vectorSets() []*Set {
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	avx2 := Set{Name: "avx2"}
	avx2.useAVX2()
	if !cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI) {
		return []*Set{&avx2}
	}
	avx512 := avx2
	avx512.Name = "avx512"
	avx512.useAVX512()
	// Intel's processors run VDPBF16PS no faster than two multiply-adds.
	if !cpuid.CPU.Supports(cpuid.AVX512BF16) || cpuid.CPU.VendorID != cpuid.AMD {
		return []*Set{&avx512, &avx2}
	}
	bf16 := avx512
	bf16.Name, bf16.HasCoarse = "avx512-bf16", true
	return []*Set{&bf16, &avx512, &avx2}
}
