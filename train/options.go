package train

import (
	"cmp"
	"fmt"
	"strings"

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
	Depth        int               `json:"depth,omitempty" jsonschema:"how many tokens a chain drafts; 3 by default"`
	Epochs       int               `json:"epochs,omitempty" jsonschema:"passes over the corpus; 3 by default"`
	BatchTokens  int               `json:"batch_tokens,omitempty" jsonschema:"the most tokens of one step, prompts included; 4096 by default"`
	LearningRate float64           `json:"learning_rate,omitempty" jsonschema:"the schedule's peak; by default 0.1024 over the model's width"`
	WeightDecay  float64           `json:"weight_decay,omitempty" jsonschema:"AdamW's weight decay; none by default"`
	Vocabulary   int               `json:"vocabulary,omitempty" jsonschema:"the least number of tokens that a step's softmax runs over; 32768 by default"`
	Loss         Loss              `json:"loss,omitempty" jsonschema:"distill, the default, or cross-entropy"`
	Hidden       engine.Convention `json:"hidden,omitempty" jsonschema:"the hidden state that the head takes: after-norm or before-norm; by default that of the recipe's engine, else the one that it was last trained for"`
}

// rateTimesWidth gives 5e-5 at width 2048, the rate of a published 35B run.
const rateTimesWidth = 0.1024

// Resolve fills in the defaults for a model of that width, and refuses bad values.
func (o Options) Resolve(width int) (resolved Options, err error) {
	o.Depth, o.Epochs = cmp.Or(o.Depth, 3), cmp.Or(o.Epochs, 3)
	o.BatchTokens, o.Vocabulary = cmp.Or(o.BatchTokens, 4096), cmp.Or(o.Vocabulary, 32768)
	o.LearningRate, o.Loss = cmp.Or(o.LearningRate, rateTimesWidth/float64(width)), Loss(strings.ToLower(string(cmp.Or(o.Loss, Distill))))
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
