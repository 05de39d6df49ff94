// Package backend states the operations that a forward pass is written in. The
// CPU and CUDA back ends implement them.
//
// Every operation of Backend but Gemm is batch-invariant: the bits of an output
// row depend on that row's inputs and its sequence's history alone, never on the
// other rows, their number, the thread count, or how the history was chunked.
package backend

import "github.com/ingot-build/ingot/tensor"

// A Backend runs operations in the order they are called, perhaps later, for one
// goroutine. The first failure sticks: later calls do nothing and Err reports it.
type Backend interface {
	// Name is the kind of device on which results repeat exactly, such as
	// "cpu (avx512)" or "NVIDIA H100 80GB HBM3".
	Name() string
	// FreeBytes is the memory that can still be allocated.
	FreeBytes() int64
	// Err waits for all operations and returns the first failure.
	Err() error
	// Close frees everything that the back end allocated.
	Close() error

	Memory
	Linear
	Mixers
	Routing
	Sampling
}

// Memory moves data to and from the device.
type Memory interface {
	// NewMatrix returns a matrix of zeros.
	NewMatrix(rows, cols int) Matrix
	// Upload fills dst from src, which holds its rows back to back and may be
	// reused at once.
	Upload(dst Matrix, src []float32)
	// Download waits for earlier operations and copies src's rows back to back.
	Download(dst []float32, src Matrix)
	// Copy sets row to[i] of dst to row from[i] of src. A nil list means 0, 1, 2
	// and so on, and from[i] = -1 writes zeros.
	Copy(dst Matrix, to []int32, src Matrix, from []int32)
}

// Linear multiplies by weights.
type Linear interface {
	// NewWeights loads matrices that take the same input as one, their rows in
	// order. Parts may differ in type, and stay quantized. Rows are a multiple of
	// 32 long; there may be any number of them.
	NewWeights(parts ...Part) Weights
	// Evaluate writes an input's values. dst may be in.X.
	Evaluate(dst Matrix, in Input)
	// MatMul sets dst to in·wᵀ.
	MatMul(dst Matrix, in Input, w Weights)
	// MatMulAdd adds in·wᵀ to dst.
	MatMulAdd(dst Matrix, in Input, w Weights)
	// Gemm is the dense product that calibration and training need. It repeats
	// exactly for equal shapes on one kind of device.
	Gemm(p Product)
}

// Mixers carry a sequence's history from row to row.
type Mixers interface {
	// SetBatch says which sequences the rows of the following Attend and
	// DeltaNet calls belong to.
	SetBatch(spans []Span)
	// Repeat runs ops, or replays a recording of it. For equal keys and batches of
	// equally many rows and spans, ops makes the same calls with the same
	// arguments, and only MatMul, MatMulAdd, Evaluate, Attend, DeltaNet and those
	// of Routing. Recordings end when anything is freed.
	Repeat(key any, ops func())
	// NewAttention allocates one layer's key-value cache.
	NewAttention(config AttentionConfig, pages int) Attention
	// Attend stores each row's key and value, then attends causally. A row of qkv
	// is all queries, all keys, then all values.
	Attend(dst, qkv Matrix, layer Attention)
	// NewDeltaNet allocates one layer's recurrent states.
	NewDeltaNet(config DeltaNetConfig, slots int) DeltaNet
	// DeltaNet runs convolution, recurrence and gated norm. A row of projected is
	// q, k, v, z, beta, then alpha.
	DeltaNet(dst, projected Matrix, layer DeltaNet)
}

// Routing runs mixtures of experts. With k experts to a row, row r's j-th choice
// is row r·k+j of the matrices between Route and Mix.
type Routing interface {
	// Route keeps each row's k = experts.Cols largest logits, largest first and
	// the lower index on a tie. It writes their indices, as floats, and their softmax.
	Route(experts, shares, logits Matrix)
	// MatMulExperts multiplies each choice by its expert's matrices; w was loaded
	// from parts of shape [experts, outputs, inputs]. in has a row for each row of
	// experts, or one for each choice.
	MatMulExperts(dst Matrix, in Input, w Weights, experts Matrix)
	// Mix adds to each row of dst the sum of its choices' outputs times their
	// shares, and, unless shared is empty, shared times sigmoid(sharedGate), which
	// has one column.
	Mix(dst, outputs, shares, shared, sharedGate Matrix)
}

// Sampling turns logits into tokens and statistics.
type Sampling interface {
	// Sample waits for logits and sets tokens[i] by draws[i] from row i. A row whose
	// largest logit is not finite, or that holds a NaN, gives -1.
	Sample(tokens []int32, logits Matrix, draws []Draw)
	// AddSoftmax adds softmax(row i of logits / temperature) to row to[i] of dst,
	// or nothing where to[i] is -1. No row of dst is named twice.
	AddSoftmax(dst Matrix, to []int32, logits Matrix, temperature float32)
}

// A Resource is memory that a back end allocated.
type Resource interface {
	Free()
}

type (
	// Weights is what NewWeights loaded.
	Weights Resource
	// Attention is what NewAttention allocated.
	Attention Resource
	// DeltaNet is what NewDeltaNet allocated.
	DeltaNet Resource
)

// A Part is one stored matrix, or one stack of experts' matrices.
type Part struct {
	tensor.Tensor
	// Scale multiplies the product: none, one value, or one for each expert.
	Scale []float32
	// Bias is added after that: none, or one value for each row.
	Bias []float32
}
