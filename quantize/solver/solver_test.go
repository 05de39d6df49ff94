package solver

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// Rows of 544 span three panels, the last of them short, and split the covariance.
const testRows, testCols, testSamples, testGroup = 8, 544, 700, 16

func normal(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 1)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// correlated returns inputs of uneven size in which each column repeats much of
// the one before. They are exact in BF16, as the sums may round them to it.
func correlated() []float32 {
	x := normal(1, testSamples*testCols)
	for i := 1; i < len(x); i++ {
		x[i] = 0.9*x[i-1] + 0.4*x[i]
	}
	for i := range x {
		x[i] = math.Float32frombits(math.Float32bits(x[i]*float32(1+i%testCols%7)) &^ 0xFFFF)
	}
	return x
}

const spacing = 0.125

// evenGrid has one scale, and levels enough never to clip.
func evenGrid() *Grid {
	var levels []int8
	for level := -127; level <= 127; level++ {
		levels = append(levels, int8(level))
	}
	return &Grid{Levels: encode.NewGrid(encode.Linear, testGroup, levels), Scales: encode.Storage{Encoding: encode.Multiple, Least: 1, Most: 1}, Unit: spacing}
}

func upload(device Device, values []float32, cols int) backend.Matrix {
	m := device.NewMatrix(len(values)/cols, cols)
	device.Upload(m, values)
	return m
}

// solve rounds weights against inputs, and returns the new values.
func solve(t *testing.T, weights, inputs []float32) (*Factor, []float32, error) {
	t.Helper()
	device, grid := cpu.New(), evenGrid()
	t.Cleanup(func() { fixture.Must(t, device.Close()) })
	covariance := NewCovariance(device, testCols)
	if len(inputs) > 0 {
		covariance.Add(upload(device, inputs, testCols))
	}
	factor, err := covariance.Factor(t.Context(), testGroup)
	if err != nil {
		return nil, nil, err
	}
	rounded, err := factor.Round(t.Context(), slices.Clone(weights), grid)
	return factor, valuesOf(rounded), err
}

func valuesOf(rounded Rounded) []float32 {
	values, levels := make([]float32, len(rounded.Codes)), evenGrid().Levels
	for i, code := range rounded.Codes {
		values[i] = rounded.Steps[i/testGroup].Scale.Value * levels.Level(code)
	}
	return values
}

// outputs returns inputs·weightsᵀ.
func outputs(inputs, weights []float32) (y []float32) {
	for x := range slices.Chunk(inputs, testCols) {
		for w := range slices.Chunk(weights, testCols) {
			var sum float32
			for i := range x {
				sum += x[i] * w[i]
			}
			y = append(y, sum)
		}
	}
	return y
}

func squaredDistance(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]-b[i]) * float64(a[i]-b[i])
	}
	return sum
}

func nearest(weights []float32) []float32 {
	rounded := make([]float32, len(weights))
	for i, w := range weights {
		rounded[i] = float32(math.Round(float64(w/spacing))) * spacing
	}
	return rounded
}

// Each weight must be the grid point nearest to the value that is best once the earlier
// ones are fixed and the later ones are free. The reference finds that value by plain
// Gaussian elimination.
func TestEachWeightIsNearestToItsBestValue(t *testing.T) {
	weights, inputs := normal(2, testRows*testCols), correlated()
	factor, got, err := solve(t, weights, inputs)
	fixture.Must(t, err)

	const n = testCols
	h, diagonal := make([]float64, n*n), make([]float32, n)
	for x := range slices.Chunk(inputs, n) {
		for i, a := range factor.order {
			diagonal[i] += x[a] * x[a]
			for j, b := range factor.order[:i+1] {
				h[i*n+j] += float64(x[a]) * float64(x[b])
			}
		}
	}
	common := commonDamping(diagonal, testSamples)
	for i := range n {
		h[i*n+i] += float64(common + ownDamping*diagonal[i])
	}
	for k := n - 1; k >= 0; k-- {
		for row := range testRows {
			var missed float64
			for j, column := range factor.order[:k+1] {
				missed += h[k*n+j] / h[k*n+k] * float64(weights[row*n+column]-got[row*n+column])
			}
			if math.Abs(missed) > 0.52*spacing {
				t.Fatalf("row %d, step %d: %g steps from the best value", row, k, missed/spacing)
			}
		}
		for i := range k {
			for j := range i + 1 {
				h[i*n+j] -= h[k*n+i] * h[k*n+j] / h[k*n+k]
			}
		}
	}
}

func TestDegenerateInputs(t *testing.T) {
	weights := normal(2, testRows*testCols)
	for name, inputs := range map[string][]float32{"none": nil, "zeros": make([]float32, testCols)} {
		_, got, err := solve(t, weights, inputs)
		if fixture.Must(t, err); !slices.Equal(got, nearest(weights)) {
			t.Errorf("%s: not rounded to nearest", name)
		}
	}
	for name, change := range map[string]func(x []float32){
		"one input over and over": func(x []float32) { copy(x, slices.Repeat(x[:testCols], testSamples)) },
		"equal and dead columns": func(x []float32) {
			for row := range slices.Chunk(x, testCols) {
				copy(row, row[200:400])
				clear(row[500:])
			}
		},
		"a huge token": func(x []float32) {
			for i := range testCols {
				x[i] *= 1 << 16
			}
		},
	} {
		inputs := correlated()
		change(inputs)
		_, got, err := solve(t, weights, inputs)
		fixture.Must(t, err)
		want := outputs(inputs, weights)
		if fed, plain := squaredDistance(outputs(inputs, got), want), squaredDistance(outputs(inputs, nearest(weights)), want); !(fed < 0.8*plain) {
			t.Errorf("%s: squared error %g with feedback, %g without", name, fed, plain)
		}
	}
	inputs := correlated()
	inputs[5] = float32(math.Inf(1))
	if _, _, err := solve(t, weights, inputs); !errors.Is(err, ErrNotFinite) {
		t.Errorf("got %v for an infinite input", err)
	}
}

func TestEveryInstructionSetRoundsAlike(t *testing.T) {
	defer func(best *encode.Set) { kernels = best }(kernels)
	const rows, cols, size = 19, 512, 32
	device := cpu.New()
	defer func() { fixture.Must(t, device.Close()) }()
	covariance := NewCovariance(device, cols)
	covariance.Add(upload(device, correlated()[:cols*testSamples], cols))
	factor, err := covariance.Factor(t.Context(), size)
	fixture.Must(t, err)
	for _, typ := range []tensor.Type{tensor.MXFP4, tensor.IQ4XS, tensor.Q4K, tensor.Q5_1, tensor.Q8_0} {
		format, err := codec.FormatOf(typ)
		fixture.Must(t, err)
		grid := GridOf(format, 0)
		var results []Rounded
		for _, kernels = range encode.Sets() {
			rounded, err := factor.Round(t.Context(), normal(3, rows*cols), grid)
			if fixture.Must(t, err); len(results) > 0 && !reflect.DeepEqual(rounded, results[0]) {
				t.Errorf("%s: %s differs from %s", typ, kernels.Name, encode.Sets()[0].Name)
			}
			results = append(results, rounded)
		}
	}
}

// Every row is multiplied by much the same number, and few sums read them, so that errors
// can cancel. The reference computes the error of those sums from its definition.
func TestCouplingCancelsErrorsBetweenRows(t *testing.T) {
	// The last batch of rows is short.
	const rows, sums, samples = 200, 12, 40
	device := cpu.New()
	defer func() { fixture.Must(t, device.Close()) }()
	covarianceOf := func(values []float32, cols int) *Covariance {
		c := NewCovariance(device, cols)
		c.Add(upload(device, values, cols))
		return c
	}
	weights, inputs, readers, multipliers := normal(2, rows*testCols), correlated(), normal(4, sums*rows), normal(5, samples*rows)
	for i := range multipliers {
		multipliers[i] = (1 + 0.2*multipliers[i]) * float32(1+i%rows%3)
	}
	factor, err := covarianceOf(inputs, testCols).Factor(t.Context(), testGroup)
	fixture.Must(t, err)
	coupling, err := NewCoupling(t.Context(), covarianceOf(multipliers, rows), covarianceOf(readers, rows))
	fixture.Must(t, err)

	loss := func(f *Factor) (loss float64) {
		rounded, err := f.Round(t.Context(), slices.Clone(weights), evenGrid())
		fixture.Must(t, err)
		errs := valuesOf(rounded)
		for i, w := range weights {
			errs[i] -= w
		}
		missed := outputs(inputs[:samples*testCols], errs)
		for at := 0; at < len(missed); at += rows {
			for reader := range slices.Chunk(readers, rows) {
				var sum float64
				for i, r := range reader {
					sum += float64(r * multipliers[at+i] * missed[at+i])
				}
				loss += sum * sum
			}
		}
		return loss
	}
	if coupled, alone := loss(factor.With(coupling)), loss(factor); !(coupled < 0.4*alone) {
		t.Errorf("the sums' squared error is %g with coupled rows, and %g without", coupled, alone)
	}
	if _, err := factor.With(coupling).Round(t.Context(), weights[:testCols], evenGrid()); err == nil {
		t.Error("a piece of a coupled matrix was rounded")
	}
}
