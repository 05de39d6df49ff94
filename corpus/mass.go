package corpus

import "slices"

// massTemperature flattens the distribution, which brings out the tokens that
// the model nearly chose.
const massTemperature = 1.5

// massUnit is the integer that stands for a probability of 1.
const massUnit = 1 << 28

// Mass is the probability that the model gave each token, over all steps of the
// records that are not held out. Sums are integers, so their order cannot matter.
type Mass struct {
	Sum []uint64 `json:"sum"`
}

func newMass(vocabulary int) *Mass { return &Mass{Sum: make([]uint64, vocabulary)} }

var massTemperatures = []float32{massTemperature}

// add adds one answer's summed probabilities.
func (m *Mass) add(answer [][]float32) {
	for id, p := range answer[0] {
		m.Sum[id] += uint64(int64(p * massUnit))
	}
}

// plus returns a new sum. Either side may be nil.
func (m *Mass) plus(other *Mass) *Mass {
	if m == nil {
		return nil
	}
	sum := &Mass{Sum: slices.Clone(m.Sum)}
	if other != nil {
		for id, value := range other.Sum {
			sum.Sum[id] += value
		}
	}
	return sum
}

func (m *Mass) fits(vocabulary int) bool { return len(m.Sum) == vocabulary }
