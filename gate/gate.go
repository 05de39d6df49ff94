// Package gate checks that a model runs exactly, with and without speculation,
// and measures how well its heads draft.
package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend/backendtest"
)

// A Head is one way to draft, under the name that results give it.
type Head struct {
	Name string
	engine.HeadOptions
}

// Options say what to check.
type Options struct {
	// Requests are greedy; the gate also runs them with Sampling.
	Requests []engine.Request
	Stop     []int32
	Sampling engine.Sampling

	Heads []Head
	K     []int
	// MinAcceptance is the share of first drafts under which a head counts as dead.
	MinAcceptance float64

	// Progress, if set, hears how many of the runs are done.
	Progress func(done, total int)
}

// A Report is what the gate found. It repeats exactly on the same kind of device.
type Report struct {
	Device  string `json:"device"`
	Prompts int    `json:"prompts"`
	// Sampling is what the sampled sweeps used.
	Sampling engine.Sampling `json:"sampling"`
	Checks   []Check         `json:"checks"`
	Sweeps   []Sweep         `json:"sweeps,omitempty"`
	// Notes are about heads that ran under another convention than they were trained for.
	Notes []string `json:"notes,omitempty"`
}

// A Check is one property that held or did not.
type Check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	// Failure says where it first did not hold.
	Failure string `json:"failure,omitempty"`
}

// ErrFailed marks a report with a check that did not hold.
var ErrFailed = errors.New("the gate failed")

// Err lists the checks that failed, or is nil.
func (r *Report) Err() error {
	var failures []string
	for _, check := range r.Checks {
		if !check.Passed {
			failures = append(failures, check.Name+": "+check.Failure)
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%w on %s:\n  %s", ErrFailed, r.Device, strings.Join(failures, "\n  "))
}

type runner struct {
	Options
	engine *engine.Engine
	report Report
	runs   int
}

// Run makes every check. A check that fails is in the report, not an error.
func Run(ctx context.Context, e *engine.Engine, options Options) (*Report, error) {
	if len(options.Requests) == 0 {
		return nil, errors.New("the gate has no prompts: give at least one")
	}
	r := &runner{Options: options, engine: e}
	r.report = Report{Device: e.Device(), Prompts: len(options.Requests), Sampling: options.Sampling}
	r.check("kernels agree with the reference", backendtest.Check(e.Backend()))
	greedy, err := r.checkInvariance(ctx)
	if err == nil && len(r.Heads) > 0 {
		err = r.checkHeads(ctx, greedy)
	}
	if err != nil {
		return nil, err
	}
	return &r.report, nil
}

func (r *runner) check(name string, failure error) {
	check := Check{Name: name, Passed: failure == nil}
	if failure != nil {
		check.Failure = failure.Error()
	}
	r.report.Checks = append(r.report.Checks, check)
}

// totalRuns counts three for invariance, one sampled plainly, and the sweeps.
func (r *runner) totalRuns() int {
	if len(r.Heads) == 0 {
		return 3
	}
	return 4 + 2*len(r.Heads)*len(r.K)
}

// Summary is a few lines on a report whose checks all held. Its figures are for
// the K that servers use, or else for the first that was checked.
func (r *Report) Summary() []string {
	lines := []string{fmt.Sprintf("%d checks passed on %s", len(r.Checks), r.Device)}
	usual := max(slices.IndexFunc(r.Sweeps, func(s Sweep) bool { return s.K == engine.DefaultK }), 0)
	for _, s := range r.Sweeps {
		if s.K == r.Sweeps[usual].K && !s.Sampled {
			lines = append(lines, fmt.Sprintf("%s head: %.1f%% of %d drafts accepted, %.2f tokens a step (greedy, K = %d, %s)",
				s.Head, 100*s.Acceptance, s.Drafts, s.TokensPerStep, s.K, s.Hidden))
		}
	}
	return append(lines, r.Notes...)
}
