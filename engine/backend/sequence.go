package backend

// PageTokens is the number of positions in one page of a key-value cache.
const PageTokens = 64

// A Span is a run of consecutive tokens of one sequence. A batch's rows are its
// spans' rows in order.
type Span struct {
	// Position is that of the first row. Cache entries from there on are replaced.
	Position int
	Rows     int
	// Pages[i] holds the positions from i·PageTokens on, in every attention layer.
	Pages []int32
	// Load is the slot of the recurrent state before the first row. At position
	// 0 that state is zero and Load is not read.
	Load int32
	// Store names the slots that take the state after each of the last
	// len(Store) rows; speculation resumes from one of them. Load may be among them.
	Store []int32
}

// AttentionConfig describes grouped-query attention with rotary positions.
// Scores are scaled by 1/√HeadSize, and keys and values are cached as F16.
type AttentionConfig struct {
	Heads, KVHeads int
	// HeadSize is 64, 128 or 256.
	HeadSize int
	// Gated means that each head's query is followed by as many gate values, whose
	// sigmoid multiplies the head's output.
	Gated bool
	// QueryNorm and KeyNorm, if present, RMS-normalize each head before rotation.
	QueryNorm, KeyNorm []float32
	Epsilon            float32
	// Pair i turns by position·Frequencies[i]. It is the values 2i and 2i+1 with
	// AdjacentPairs, and otherwise i and i+len(Frequencies).
	Frequencies   []float32
	AdjacentPairs bool
}

// QueryCols is the width of a row's queries, gates included.
func (c AttentionConfig) QueryCols() int {
	if c.Gated {
		return 2 * c.Heads * c.HeadSize
	}
	return c.Heads * c.HeadSize
}

// PageBytes is the size of one page of one layer's cache.
func (c AttentionConfig) PageBytes() int64 { return int64(PageTokens * 2 * c.KVHeads * c.HeadSize * 2) }

// The sizes that every Gated DeltaNet model shares.
const (
	DeltaHeadSize = 128
	DeltaConvTaps = 4
)

// DeltaNetConfig describes a Gated DeltaNet layer in GGUF's head order: value
// head h reads key head h mod KeyHeads.
type DeltaNetConfig struct {
	KeyHeads, ValueHeads int
	// Conv holds DeltaConvTaps taps for each channel, the last on the current token.
	Conv []float32
	// A head's state decays by exp(A·softplus(alpha + TimeBias)) before each token.
	A, TimeBias []float32
	// Norm weighs each head's normalized output.
	Norm    []float32
	Epsilon float32
}

// Channels is the width of q, k and v together.
func (c DeltaNetConfig) Channels() int { return DeltaHeadSize * (2*c.KeyHeads + c.ValueHeads) }

// SlotBytes is the most that one layer's float32 state takes for one sequence. It
// lets each value head keep its own convolution history of q, k and v, and a log of
// five updates that its state still lacks.
func (c DeltaNetConfig) SlotBytes() int64 {
	const state, history, log = DeltaHeadSize * DeltaHeadSize, 3 * DeltaHeadSize * (DeltaConvTaps - 1), 4 + 5*(2*DeltaHeadSize+4)
	return 4 * int64(c.ValueHeads) * (state + history + log)
}

// A Draw says how to pick one token. Temperature 0 takes the largest logit, and
// the lowest id on a tie. Otherwise the candidates are the TopK largest logits
// (0 for all), and among those the fewest whose probability at Temperature,
// renormalized, reaches TopP (0 or 1 for all); ties at either edge stay in.
// Uniform, in [0, 1), picks from their cumulative probability in id order.
type Draw struct {
	Temperature float32
	TopK        int32
	TopP        float32
	Uniform     float32
}
