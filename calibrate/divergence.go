package calibrate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// An Estimate is a mean over tokens, with its standard error.
type Estimate struct {
	Mean  float64 `json:"mean"`
	Error float64 `json:"error"`
}

// A Divergence says how far a model's predictions are from a reference's.
type Divergence struct {
	// Tokens counts the predictions that were scored.
	Tokens int `json:"tokens"`
	// KL is the Kullback-Leibler divergence of the model from the reference, in nats.
	KL       Estimate `json:"kl"`
	KLMedian float64  `json:"kl_median"`
	KL99     float64  `json:"kl_p99"`
	KL999    float64  `json:"kl_p999"`
	KLMax    float64  `json:"kl_max"`
	// Top1 is the share of tokens where both find the same token likeliest.
	Top1                Estimate `json:"top1"`
	Perplexity          Estimate `json:"perplexity"`
	ReferencePerplexity Estimate `json:"reference_perplexity"`
}

// Limits gate on a divergence. Zero means no limit.
type Limits struct{ MaxKL, MinTop1 float64 }

// Validate refuses limits that no model could be held to.
func (l Limits) Validate() error {
	if !(l.MaxKL >= 0 && l.MinTop1 >= 0 && l.MinTop1 <= 1) {
		return errors.New("a limit on KL divergence is positive, and one on top-1 agreement lies between 0 and 1")
	}
	return nil
}

// Check reports a limit that d breaks.
func (l Limits) Check(d Divergence) error {
	const remedy = "use wider types, or calibrate on more text"
	if l.MaxKL > 0 && d.KL.Mean > l.MaxKL {
		return fmt.Errorf("the mean KL divergence is %.4g, above the limit of %g: %s", d.KL.Mean, l.MaxKL, remedy)
	}
	if d.Top1.Mean < l.MinTop1 {
		return fmt.Errorf("top-1 agreement is %.4f, below the limit of %g: %s", d.Top1.Mean, l.MinTop1, remedy)
	}
	return nil
}

// A Stretch is the tokens from First up to End of one sequence.
type Stretch struct{ Sequence, First, End int }

// Compare measures other against the run's model, on their predictions of the tokens
// in scored. Only hidden states and a few rows of logits are held at a time.
func (r Run) Compare(ctx context.Context, other *tensor.Model, scored []Stretch) (Divergence, error) {
	if err := CheckComparable(r.Model, other); err != nil {
		return Divergence{}, err
	}
	models := []*tensor.Model{r.Model, other}
	var heads []*head
	layers := 0
	for _, model := range models {
		trunk, _ := model.Blocks()
		layers += 2 * trunk
	}
	done := r.counter(layers)
	for _, model := range models {
		stream, err := r.newStream(ctx, model)
		if err != nil {
			return Divergence{}, err
		}
		defer stream.Free()
		trunk := engine.BlockLayers(0, stream.Geometry().Blocks)
		if err := stream.Through(ctx, model, trunk, nil, done); err != nil {
			return Divergence{}, err
		}
		h, err := newHead(r.Device, stream, model)
		if err != nil {
			return Divergence{}, err
		}
		defer h.free()
		heads = append(heads, h)
	}
	var scores []score
	for _, b := range r.batches(scored) {
		some, err := compareRows(ctx, heads[0].logits(b), heads[1].logits(b), b.next)
		if err := errors.Join(r.Device.Err(), err); err != nil {
			return Divergence{}, err
		}
		scores = append(scores, some...)
	}
	if len(scores) < 2 {
		return Divergence{}, errors.New("the text leaves fewer than two tokens to score: give more of it")
	}
	return summarize(scores), nil
}

// CheckComparable says why the engine cannot compare two models, from their headers.
func CheckComparable(reference, other *tensor.Model) error {
	a, err := engine.ReadGeometry(reference)
	if err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	b, err := engine.ReadGeometry(other)
	if err != nil {
		return err
	}
	tokens, _ := tensor.Lookup[[]string](reference.Metadata, tokenizer.KeyTokens)
	otherTokens, _ := tensor.Lookup[[]string](other.Metadata, tokenizer.KeyTokens)
	if a.Vocabulary != b.Vocabulary || !slices.Equal(tokens, otherTokens) {
		return fmt.Errorf("the model's vocabulary of %d tokens is not the reference's of %d: give the model that it was made from", b.Vocabulary, a.Vocabulary)
	}
	return nil
}

func summarize(scores []score) Divergence {
	column := func(pick func(score) float64) []float64 {
		values := make([]float64, len(scores))
		for i, s := range scores {
			values[i] = pick(s)
		}
		return values
	}
	perplexity := func(losses []float64) Estimate {
		loss := estimate(losses)
		return Estimate{math.Exp(loss.Mean), math.Exp(loss.Mean) * loss.Error}
	}
	kl := column(func(s score) float64 { return s.kl })
	slices.Sort(kl)
	return Divergence{
		Tokens: len(scores), KL: estimate(kl),
		KLMedian: percentile(kl, 0.5), KL99: percentile(kl, 0.99), KL999: percentile(kl, 0.999), KLMax: kl[len(kl)-1],
		Top1:                estimate(column(func(s score) float64 { return s.sameTop })),
		Perplexity:          perplexity(column(func(s score) float64 { return s.loss })),
		ReferencePerplexity: perplexity(column(func(s score) float64 { return s.referenceLoss })),
	}
}

func estimate(values []float64) Estimate {
	var sum, squares float64
	for _, x := range values {
		sum += x
	}
	n := float64(len(values))
	for _, x := range values {
		squares += (x - sum/n) * (x - sum/n)
	}
	return Estimate{sum / n, math.Sqrt(squares / (n - 1) / n)}
}

// percentile interpolates between neighbours. share is below 1.
func percentile(sorted []float64, share float64) float64 {
	below, fraction := math.Modf(share * float64(len(sorted)-1))
	return sorted[int(below)]*(1-fraction) + sorted[int(below)+1]*fraction
}
