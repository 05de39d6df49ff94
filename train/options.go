package train

import (
	"cmp"
	"fmt"

	"github.com/ingot-build/ingot/engine"
)

// A Loss is what the head's distribution is drawn towards.
type Loss string

const (
	// Distill is the trunk's distribution.
	Distill Loss = "distill"
	// CrossEntropy is the token that the trunk generated.
	CrossEntropy Loss = "cross-entropy"
)

// MaxDepth is the longest rollout.
const MaxDepth = 8

// Options are the choices that change a trained head. Zero takes the default.
type Options struct {
	// Depth is how many tokens a chain drafts.
	Depth  int `json:"depth"`
	Epochs int `json:"epochs"`
	// BatchTokens is the most tokens, prompts included, of one step.
	BatchTokens int `json:"batch_tokens"`
	// LearningRate is the schedule's peak. Its default falls with the model's width.
	LearningRate float64 `json:"learning_rate"`
	WeightDecay  float64 `json:"weight_decay"`
	// Vocabulary is the least number of tokens that a step's softmax runs over.
	Vocabulary int               `json:"vocabulary"`
	Loss       Loss              `json:"loss"`
	Hidden     engine.Convention `json:"hidden"`
	Seed       uint64            `json:"seed"`
}

// rateTimesWidth gives 5e-5 at width 2048, the rate of a published 35B run.
const rateTimesWidth = 0.1024

// Resolve fills in the defaults for a model of that width, and refuses bad values.
func (o Options) Resolve(width int) (resolved Options, err error) {
	o.Depth, o.Epochs = cmp.Or(o.Depth, 3), cmp.Or(o.Epochs, 3)
	o.BatchTokens, o.Vocabulary = cmp.Or(o.BatchTokens, 4096), cmp.Or(o.Vocabulary, 32768)
	o.LearningRate, o.Loss = cmp.Or(o.LearningRate, rateTimesWidth/float64(width)), cmp.Or(o.Loss, Distill)
	switch {
	case o.Depth < 1 || o.Depth > MaxDepth:
		return o, fmt.Errorf("depth is %d: use 1 to %d", o.Depth, MaxDepth)
	case o.Epochs < 1 || o.Epochs > 1000:
		return o, fmt.Errorf("epochs is %d: use 1 to 1000", o.Epochs)
	case o.BatchTokens < 1 || o.Vocabulary < 1:
		return o, fmt.Errorf("batch tokens and vocabulary are %d and %d: use counts above 0", o.BatchTokens, o.Vocabulary)
	case !(o.LearningRate > 0 && o.LearningRate < 1) || !(o.WeightDecay >= 0 && o.WeightDecay <= 1):
		return o, fmt.Errorf("learning rate and weight decay are %v and %v: use numbers between 0 and 1", o.LearningRate, o.WeightDecay)
	case o.Loss != Distill && o.Loss != CrossEntropy:
		return o, fmt.Errorf("unknown loss %q: use %s or %s", o.Loss, Distill, CrossEntropy)
	}
	o.Hidden, err = o.Hidden.Resolve()
	return o, err
}
