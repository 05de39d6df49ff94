package train

import (
	"errors"
	"math"

	"github.com/ingot-build/ingot/engine/backend"
)

// The settings of AdamW and of its schedule.
const (
	beta1, beta2 = 0.9, 0.95
	adamEpsilon  = 1e-8
	clipNorm     = 1.0

	warmUpShare    = 0.05
	finalRateShare = 0.2
)

// learningRate rises from zero, then falls along a cosine. step counts from 1.
func learningRate(peak float64, step, steps int) float64 {
	warmUp := math.Ceil(warmUpShare * float64(steps))
	if float64(step) <= warmUp {
		return peak * float64(step) / warmUp
	}
	fallen := (1 - math.Cos(math.Pi*(float64(step)-warmUp)/(float64(steps)-warmUp))) / 2
	return peak * (1 - (1-finalRateShare)*fallen)
}

// update takes the step of that number, from 1, with the gradients that are there.
func (t *trainer) update(step int, rate float64) error {
	defer t.release(t.arenaMark)
	all := t.parameters.all
	squares := t.take(all.gradient.Rows, 1)
	t.device.SquaredNorms(squares, all.gradient)
	norm := math.Sqrt(t.sum(squares))
	if err := t.device.Err(); err != nil {
		return err
	}
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return errors.New("training diverged: lower the learning rate")
	}
	meanBias, deviationBias := 1-math.Pow(beta1, float64(step)), math.Sqrt(1-math.Pow(beta2, float64(step)))
	t.device.AdamW(backend.AdamStep{
		Values: all.value, Gradients: all.gradient, Mean: t.mean, Variance: t.variance,
		GradientScale: float32(clipNorm / max(norm, clipNorm)),
		Beta1:         beta1,
		Beta2:         beta2,
		Keep:          float32(1 - rate*t.WeightDecay),
		Rate:          float32(rate * deviationBias / meanBias),
		Epsilon:       float32(adamEpsilon * deviationBias),
	})
	return nil
}
