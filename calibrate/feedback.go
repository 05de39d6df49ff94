package calibrate

import (
	"context"

	"github.com/ingot-build/ingot/quantize/solver"
)

// A Target is an output format's side of error feedback, such as *quantize.Feedback.
// Tensors go by their names in the run's model.
type Target interface {
	// GroupValues is the number of a tensor's columns that share a scale, or 0 if the
	// tensor is not to be rounded.
	GroupValues(name string) int
	// Round rounds one expert, or a plain matrix as expert 0. Experts come in any order,
	// and while the factor works on one, calls for others may run.
	Round(ctx context.Context, name string, expert int, factor *solver.Factor) error
}

// Round rounds the targets' matrices layer by layer, each against the covariance of
// its inputs. Several targets share the pass, and give the same bytes as each alone.
func (r Run) Round(ctx context.Context, targets ...Target) error {
	in := &inputs{Run: r, targets: targets, couplings: map[string]*coupling{}}
	defer in.free()
	return r.walk(ctx, in.observe, func() error { return in.round(ctx) })
}
