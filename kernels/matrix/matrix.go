// Package matrix holds the arithmetic of the CPU engine: products with float and
// quantized weights, and the vector functions around them. Each has a portable
// form, and vector forms that are chosen at run time.
//
// An output's bits depend on its own inputs and on the Set, never on how many
// rows or columns are computed in one call. Everything works on the calling
// goroutine and is safe for concurrent use.
package matrix

import "unsafe"

//go:generate go run -C ../gen ./matrix ../matrix

// A Set is the kernels for one instruction set.
type Set struct {
	// Name is "avx512-bf16", "avx512", "avx2", "neon-dot", "neon" or "portable".
	Name string
	// FloatPanel and BlockPanel are the numbers of outputs that float and
	// quantized weights interleave.
	FloatPanel, BlockPanel int
	// DeltaStrip is the number of columns that DeltaStep takes.
	DeltaStrip int
	// HasCoarse says that the set multiplies Coarse panels, at twice the rate of others.
	HasCoarse bool

	vectorKernels
	pairAlong  func(dst, x []float32)
	pairAcross func(dst, x, y []float32)
	floats     [elementCount][tileRows]floatKernel
	transpose  func(dst []uint32, dstStride int, src []uint32, srcStride, cols int)
	blocks     map[shape]blockKernel
	quantize   func(dst []Run, stride int, x []float32, correction *correction)
	// unsignedBytes says that block kernels take 8-bit levels as 0 to 255.
	unsignedBytes bool
	delta         func(out, next, state, query, key, value []float32, decay, beta float32, ahead int)
}

var sets = append(vectorSets(), portable())

// Sets lists the sets that this processor runs, the fastest first.
func Sets() []*Set { return sets }

// Best returns the fastest set that this processor runs.
func Best() *Set { return sets[0] }

func portable() *Set {
	s := &Set{
		Name: "portable", FloatPanel: portablePanel, BlockPanel: portableBlockPanel,
		vectorKernels: portableVectors, transpose: transposeEight, quantize: quantize,
		DeltaStrip: portablePanel, delta: delta,
	}
	for element := range Coarse {
		for rows := range tileRows {
			s.floats[element][rows] = portableFloats(element, rows+1)
		}
	}
	return s
}

type number interface {
	~int8 | ~uint8 | ~uint16 | ~uint32 | ~float32
}

// View returns the memory of values as another type.
func View[To, From number](values []From) []To {
	size := len(values) * int(unsafe.Sizeof(From(0))) / int(unsafe.Sizeof(To(0)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(values))), size)
}
