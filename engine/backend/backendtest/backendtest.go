// Package backendtest holds a plain reference back end and the one table of cases
// that every back end must pass. It does not import testing, so the product can
// run the cases on a user's device.
package backendtest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/engine/backend"
)

// The relative RMS errors that cases allow. They leave room for the roundings that
// the back ends choose, and none for a wrong index.
const (
	exact     = 0
	floatSums = 1e-4
	// halfInputs covers inputs rounded to F16 or BF16, and byteInputs to 8 bits.
	halfInputs = 4e-3
	byteInputs = 1.5e-2
	// No single value may be off by more than outlier times the tolerance, relative
	// to its own size plus the RMS.
	outlier = 8
)

// A Case runs some operations on seeded inputs.
type Case struct {
	Name string
	// Quantized says that the case multiplies by quantized weights.
	Quantized bool

	tolerance float64
	// quick cases are those that Check runs.
	quick bool
	// splits lists the batch sizes that must give the bits of one whole batch.
	splits []int
	run    func(s *session)
	want   func() ([]float32, error)
}

// Cases returns the table.
func Cases() []Case { return slices.Clone(table()) }

var table = sync.OnceValue(func() []Case {
	cases := slices.Concat(linearCases(), gemmCases(), routingCases(), mixerCases(), samplingCases())
	for i, c := range cases {
		cases[i].want = sync.OnceValues(func() ([]float32, error) { return c.results(NewReference(), 0) })
	}
	return cases
})

// Check runs a part of the table that covers every operation and weight type
// in well under a second, and returns all failures.
func Check(b backend.Backend) error {
	var failures []error
	for _, c := range table() {
		if c.quick && b.Err() == nil {
			_, err := c.Run(b)
			failures = append(failures, err)
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return b.Err()
}

// Run returns the relative RMS distance of b's results from the reference's. It
// fails if that is too large, or if another batching of the same rows changes a bit.
func (c Case) Run(b backend.Backend) (distance float64, err error) {
	want, err := c.want()
	if err != nil {
		return 0, fmt.Errorf("%s: the reference: %w", c.Name, err)
	}
	got, err := c.results(b, 0)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", c.Name, err)
	}
	distance, err = compare(got, want, c.tolerance)
	failures := []error{err}
	for _, split := range c.splits {
		again, err := c.results(b, split)
		if err == nil {
			err = compareBits(again, got)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("in batches of %d: %w", split, err))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return distance, fmt.Errorf("%s: %w", c.Name, err)
	}
	return distance, nil
}

func (c Case) results(b backend.Backend, split int) ([]float32, error) {
	s := newSession(b, split)
	c.run(s)
	return s.finish()
}

func compare(got, want []float32, tolerance float64) (distance float64, err error) {
	truth, errs := convert[float64](want), convert[float64](got)
	addScaled(errs, truth, -1)
	norm := dot(truth, truth)
	distance, rms := math.Sqrt(dot(errs, errs)/norm), math.Sqrt(norm/float64(len(want)))
	wrong := differences(got, want, func(i int) bool { return math.Abs(errs[i]) <= outlier*tolerance*(rms+math.Abs(truth[i])) })
	if distance <= tolerance && wrong == nil {
		return distance, nil
	}
	return distance, errors.Join(fmt.Errorf("relative RMS error %.3g against the reference (RMS %.3g), limit %.3g", distance, rms, tolerance), wrong)
}

func compareBits(got, want []float32) error {
	return differences(got, want, func(i int) bool { return math.Float32bits(got[i]) == math.Float32bits(want[i]) })
}

// differences describes the values that do not agree.
func differences(got, want []float32, agree func(i int) bool) error {
	const shown = 6
	count, last, examples := 0, 0, ""
	for i := range want {
		if agree(i) {
			continue
		}
		if count, last = count+1, i; count <= shown {
			examples += fmt.Sprintf("; [%d] is %g, not %g", i, got[i], want[i])
		}
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d values differ, the last at [%d]%s", count, len(want), last, examples)
}
