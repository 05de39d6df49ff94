package backend

// A Trainer is a Backend with the operations that training a draft head adds.
// They repeat exactly for equal shapes on one kind of device. A backward
// operation works in place: it replaces a value by the loss's gradient there.
type Trainer interface {
	Backend

	// NormBackward takes dy, the gradient of the normed input in, and replaces it by
	// that of in.X, plus residual if there is one. It adds in.Norm's to dNorm.
	NormBackward(dy, dNorm Matrix, in Input, residual Matrix)
	// Gate sets dst to sigmoid(gate) ⊙ values.
	Gate(dst, gate, values Matrix)
	// GateBackward replaces gate and values by their gradients, given dy, that of
	// sigmoid(gate) ⊙ values, or with silu that of SiLU(gate) ⊙ values.
	GateBackward(gate, values, dy Matrix, silu bool)
	// Rotate turns the pairs (i, i+n) of x's rows. A row of turns holds n cosines and
	// n sines, and serves x.Rows/turns.Rows rows of x. sign is 1, or -1 to turn back.
	Rotate(x, turns Matrix, sign float32)
	// MaskedSoftmax replaces each row of scores by its softmax over the columns
	// that it sees, and zeros. A row of windows serves scores.Rows/windows.Rows rows
	// and holds first, end, own and stride: it sees the columns from first up to end,
	// and own, own+stride and so on.
	MaskedSoftmax(scores, windows Matrix)
	// SoftmaxBackward replaces d, the gradient of probabilities, by that of their logits.
	SoftmaxBackward(d, probabilities Matrix)
	// MixBackward undoes Route and Mix: given dy, it replaces each of mixed's
	// matrices but Experts and Shares by its gradient.
	MixBackward(mixed Mixture, dy Matrix)
	// CrossEntropy sets the one column of losses to each row's -log p(label), and
	// replaces logits by weight·(p - target). The target is the label, or the softmax of
	// teacher if there is one. labels has one column; a row labelled -1 gives zeros.
	CrossEntropy(losses, logits, teacher, labels Matrix, weight float32)
	// SquaredNorms sets the one column of dst to each row's sum of squares.
	SquaredNorms(dst, x Matrix)
	// AdamW updates values and moments, and sets the gradients to zero.
	AdamW(step AdamStep)
}

// A Mixture is the arguments of one Route and its Mix.
type Mixture struct {
	Logits, Experts, Shares     Matrix
	Outputs, Shared, SharedGate Matrix
}

// An AdamStep is one update of matrices of one shape:
//
//	g = GradientScale·Gradients
//	Mean = Beta1·Mean + (1-Beta1)·g
//	Variance = Beta2·Variance + (1-Beta2)·g²
//	Values = Keep·Values - Rate·Mean / (√Variance + Epsilon)
//
// The caller folds bias correction into Rate and Epsilon, and weight decay into Keep.
type AdamStep struct {
	Values, Gradients, Mean, Variance                Matrix
	GradientScale, Beta1, Beta2, Keep, Rate, Epsilon float32
}
