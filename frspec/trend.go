package frspec

import (
	"context"
	"fmt"
	"math"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

const (
	// The trend is fitted to this many of the likeliest tokens, and columns of their rows.
	trendTokens, trendColumns = 65536, 1024
	trendSteps                = 16
	// trendWeight is the logarithm of the factor for one standard deviation.
	trendWeight = 0.4
	// chunkRows fixes the order of sums, whatever the number of threads.
	chunkRows = 2048
)

// followTrend raises the priors of tokens whose output rows resemble those that
// were generated more often than their priors said, and lowers the others.
func followTrend(ctx context.Context, model *tensor.Model, priors, uses []float64) error {
	tokens := byScore(priors)[:min(len(priors), trendTokens)]
	rows, err := readRows(ctx, model, tokens, len(priors))
	if err != nil {
		return err
	}
	surprises := make([]float64, len(tokens))
	for i, id := range tokens {
		surprises[i] = min(uses[id], 1) - priors[id]/(1+priors[id])
	}
	trend, err := rows.fit(ctx, surprises)
	if err != nil {
		return err
	}
	// Lists are cut in this stretch, so its tokens set the scale.
	mean, deviation := spread(trend[len(trend)/12 : len(trend)/3+1])
	if !(deviation > 0) {
		return nil
	}
	for i, id := range tokens {
		// (1 + x/4)^4 stands in for exp, which differs between architectures.
		factor := 1 + min(max(trendWeight*(trend[i]-mean)/deviation, -2), 1.5)/4
		priors[id] *= factor * factor * factor * factor
	}
	return nil
}

func spread(values []float64) (mean, deviation float64) {
	for _, value := range values {
		mean += value / float64(len(values))
	}
	for _, value := range values {
		deviation += (value - mean) * (value - mean) / float64(len(values))
	}
	return mean, math.Sqrt(deviation)
}

// A rowTable holds output rows in 8 bits, each with its own scale.
type rowTable struct {
	columns int
	codes   []int8
	scales  []float64
}

func (t *rowTable) row(i int) []int8 { return t.codes[i*t.columns:][:t.columns] }

func (t *rowTable) chunks() int { return (len(t.scales) + chunkRows - 1) / chunkRows }

func (t *rowTable) eachChunk(ctx context.Context, job func(chunk, first, end int) error) error {
	return parallel.For(ctx, t.chunks(), func(chunk int) error {
		return job(chunk, chunk*chunkRows, min((chunk+1)*chunkRows, len(t.scales)))
	})
}

func readRows(ctx context.Context, model *tensor.Model, tokens Ranks, vocabulary int) (*rowTable, error) {
	output, ok := model.Tensor(engine.OutputName(model) + ".weight")
	if !ok || output.RowCount() != int64(vocabulary) {
		return nil, fmt.Errorf("ranking by mass needs the model's output matrix of %d rows: name the model that was mined", vocabulary)
	}
	output, columns := output.Gather(tokens), min(int(output.Cols()), trendColumns)
	t := &rowTable{columns, make([]int8, len(tokens)*columns), make([]float64, len(tokens))}
	return t, t.eachChunk(ctx, func(_, first, end int) error {
		values := make([]float32, output.Cols())
		for i := first; i < end; i++ {
			if err := codec.ReadRows(output, int64(i), 1, values); err != nil {
				return err
			}
			largest := float32(math.SmallestNonzeroFloat32)
			for _, value := range values[:columns] {
				largest = max(largest, value, -value)
			}
			t.scales[i] = float64(largest) / 127
			for j, codes := 0, t.row(i); j < columns; j++ {
				codes[j] = int8(math.Round(float64(values[j]) / t.scales[i]))
			}
		}
		return nil
	})
}

// fit returns the part of targets that is a linear function of the rows, by a few
// steps of conjugate gradients on the least-squares problem.
func (t *rowTable) fit(ctx context.Context, targets []float64) ([]float64, error) {
	residual, fitted, moved := centered(targets), make([]float64, len(targets)), make([]float64, len(targets))
	direction, previous := make([]float64, t.columns), 1.0
	for range trendSteps {
		gradient, err := t.combine(ctx, residual)
		size := dot(gradient, gradient)
		if err != nil || !(size > 0) {
			return fitted, err
		}
		addScaled(gradient, size/previous, direction)
		direction, previous = gradient, size
		if err := t.project(ctx, moved, direction); err != nil {
			return nil, err
		}
		step := size / dot(centered(moved), moved)
		addScaled(fitted, step, moved)
		addScaled(residual, -step, moved)
	}
	return fitted, nil
}

// combine returns the sum of the rows, each times its weight.
func (t *rowTable) combine(ctx context.Context, weights []float64) ([]float64, error) {
	sums := make([]float64, t.chunks()*t.columns)
	err := t.eachChunk(ctx, func(chunk, first, end int) error {
		for i := first; i < end; i++ {
			addScaled(sums[chunk*t.columns:][:t.columns], weights[i]*t.scales[i], t.row(i))
		}
		return nil
	})
	for chunk := 1; chunk < t.chunks(); chunk++ {
		addScaled(sums[:t.columns], 1, sums[chunk*t.columns:][:t.columns])
	}
	return sums[:t.columns], err
}

// project sets dst to each row's dot product with direction.
func (t *rowTable) project(ctx context.Context, dst, direction []float64) error {
	return t.eachChunk(ctx, func(_, first, end int) error {
		for i := first; i < end; i++ {
			dst[i] = t.scales[i] * dot(direction, t.row(i))
		}
		return nil
	})
}

// centered takes the mean out of values, in place.
func centered(values []float64) []float64 {
	mean, _ := spread(values)
	for i := range values {
		values[i] -= mean
	}
	return values
}

func dot[T int8 | float64](a []float64, b []T) (sum float64) {
	for i, value := range b[:len(a)] {
		sum += float64(a[i] * float64(value))
	}
	return sum
}

func addScaled[T int8 | float64](dst []float64, scale float64, values []T) {
	for i, value := range values[:len(dst)] {
		dst[i] += float64(scale * float64(value))
	}
}
