package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// DefaultK is the number of tokens that servers draft a step.
	DefaultK = 3
	// MaxK is the most that the engine drafts.
	MaxK = 16
)

// A Request is one sequence to continue.
type Request struct {
	// Name stands for the request in errors.
	Name   string
	Prompt []int32
	// MaxTokens ends the output, unless a stop token or the context's end comes first.
	MaxTokens int
	Sampling  Sampling
	Seed      uint64
}

// positions is the most tokens that the request can reach, prompt included.
func (r Request) positions(g *Geometry) int {
	return len(r.Prompt) + min(r.MaxTokens, g.Context-len(r.Prompt))
}

// A Job is a set of requests and how to run them. A request's tokens depend on
// that request and Stop alone. Callbacks are never called at the same time.
type Job struct {
	// Requests start in order.
	Requests []Request
	// Stop holds the tokens that end an output.
	Stop []int32

	// Head drafts K tokens a step for the trunk to check.
	Head *Head
	K    int

	// MassTemperatures asks for Result.Mass. It does not go with speculation.
	MassTemperatures []float32

	// Sequences and PromptRows cap a step's sequences and prompt tokens. 0 leaves
	// them to the device and its free memory.
	Sequences, PromptRows int

	// More, if set, is asked before each request starts. After a no it is asked
	// again when others have run; a no with none running ends the job.
	More func(next int) bool
	// Token, if set, hears each token as it is made.
	Token func(request int, token int32)
	// Logits and DraftLogits, if set, see the logits of each token and of each
	// draft. Fetching them is slow.
	Logits, DraftLogits func(request int, logits []float32)
	// Done hears each result, in the order they finish. An error ends the job.
	Done func(Result) error
}

// A Result is a finished request.
type Result struct {
	// Request is its index in the job.
	Request int
	// Tokens is the output. With Stopped, the last one is the stop token.
	Tokens  []int32
	Stopped bool
	// Mass holds, for each of the job's mass temperatures, every token's
	// probability summed over the output's steps. It is valid until Done returns.
	Mass       [][]float32
	Acceptance Acceptance
	// Decoding is the time from the first output token to the last.
	Decoding time.Duration
}

// Generate runs a job with continuous batching. Each device takes a share.
func (e *Engine) Generate(ctx context.Context, job Job) error {
	if err := job.check(&e.Geometry); err != nil || len(job.Requests) == 0 {
		return err
	}
	requests := &queue{job: &job}
	group, ctx := errgroup.WithContext(ctx)
	for i := range e.replicas {
		group.Go(func() error {
			s, err := newScheduler(e, i, requests)
			if err != nil {
				return err
			}
			defer s.free()
			return s.run(ctx)
		})
	}
	return group.Wait()
}

// Complete runs a job and returns its results in the order of its requests.
func (e *Engine) Complete(ctx context.Context, job Job) ([]Result, error) {
	results := make([]Result, len(job.Requests))
	job.Done = func(r Result) error {
		results[r.Request] = r
		return nil
	}
	return results, e.Generate(ctx, job)
}

func (j *Job) check(g *Geometry) error {
	switch {
	case j.K < 0 || j.K > MaxK:
		return fmt.Errorf("the draft length is %d: draft from 1 to %d tokens a step", j.K, MaxK)
	case j.K > 0 && j.Head == nil:
		return errors.New("speculation needs a draft head")
	case j.K > 0 && len(j.MassTemperatures) > 0:
		return errors.New("probability mass cannot be collected while speculating")
	}
	for i, request := range j.Requests {
		if err := request.check(g); err != nil {
			if request.Name == "" {
				return fmt.Errorf("prompt %d: %w", i+1, err)
			}
			return fmt.Errorf("%s: %w", request.Name, err)
		}
	}
	return nil
}

func (r Request) check(g *Geometry) error {
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt has no tokens: give some text")
	case len(r.Prompt) >= g.Context:
		return fmt.Errorf("the prompt has %d tokens, and the model's context of %d leaves no room for an answer: shorten it or leave it out", len(r.Prompt), g.Context)
	case r.MaxTokens < 1:
		return fmt.Errorf("%d output tokens were asked for: ask for at least 1", r.MaxTokens)
	}
	return errors.Join(r.Sampling.Check(), g.checkTokens(r.Prompt))
}

// A queue hands a job's requests to the devices. Its lock also covers the job's
// callbacks.
type queue struct {
	sync.Mutex
	job  *Job
	next int
}

// take returns the next request if the job wants it started and it fits.
func (q *queue) take(fits func(Request) bool) (index int, ok bool) {
	q.Lock()
	defer q.Unlock()
	if q.next == len(q.job.Requests) || !fits(q.job.Requests[q.next]) || q.job.More != nil && !q.job.More(q.next) {
		return 0, false
	}
	q.next++
	return q.next - 1, true
}
