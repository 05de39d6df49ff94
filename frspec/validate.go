package frspec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
)

// A validation decodes one stream at a time, as drafts are served.
const (
	validationPrompts = 8
	validationTokens  = 64
	validationRounds  = 5
)

// A Verdict says whether trimming pays.
type Verdict string

// The verdicts, by memra's thresholds: trimmed is no slower, at most 2% slower, or worse.
const (
	Good Verdict = "GOOD"
	Wash Verdict = "WASH"
	Bad  Verdict = "BAD"
)

// A Validation compares drafting with a trimmed head and with the whole one.
type Validation struct {
	Prompts int               `json:"prompts"`
	K       int               `json:"k"`
	Hidden  engine.Convention `json:"hidden"`
	Trimmed Arm               `json:"trimmed"`
	Full    Arm               `json:"full"`
	// Gain is the median over rounds of trimmed speed over full speed, less 1.
	Gain    float64 `json:"gain"`
	Verdict Verdict `json:"verdict"`
}

// String gives the verdict and what it rests on.
func (v *Validation) String() string {
	return fmt.Sprintf("%s: trimming changes speed by %+.1f%% at K = %d on %d held-out prompts, hidden states %s\n  trimmed: %s\n  full:    %s",
		v.Verdict, 100*v.Gain, v.K, v.Prompts, v.Hidden, v.Trimmed, v.Full)
}

// An Arm is one side of a Validation. Speeds are in tokens a second.
type Arm struct {
	Rows       int     `json:"rows"`
	Acceptance float64 `json:"acceptance"`
	Median     float64 `json:"median"`
	Slowest    float64 `json:"slowest"`
	Fastest    float64 `json:"fastest"`
}

func (a Arm) String() string {
	return fmt.Sprintf("%d rows, %.1f%% accepted, %.0f tokens/s (%.0f to %.0f over %d rounds)", a.Rows, 100*a.Acceptance, a.Median, a.Slowest, a.Fastest, validationRounds)
}

type contender struct {
	head       *engine.Head
	acceptance engine.Acceptance
	tokens     int
	spent      time.Duration
	speeds     []float64
}

// Validate drafts the corpus's held-out prompts with the engine's own head, cut
// to ranks and whole. The two take turns on every prompt, so that a change in
// the machine's load falls on both.
func Validate(ctx context.Context, e *engine.Engine, c *corpus.Corpus, ranks Ranks, stop []int32, hidden engine.Convention) (*Validation, error) {
	requests := validationRequests(c)
	if len(requests) == 0 {
		return nil, errors.New("no prompt is held out to validate on: give more prompts, or mine more tokens")
	}
	var sides [2]contender
	for i, ids := range []Ranks{ranks, nil} {
		head, err := e.LoadHead(engine.HeadOptions{Ranks: ids, Hidden: hidden})
		if err != nil {
			return nil, err
		}
		defer head.Free()
		sides[i].head = head
	}
	var gains []float64
	for round := range validationRounds {
		for i, request := range requests {
			for turn := range sides {
				if err := sides[(round+i+turn)%2].run(ctx, e, request, stop); err != nil {
					return nil, err
				}
			}
		}
		if sides[0].tokens == 0 {
			return nil, errors.New("the held-out answers end at their first token, so nothing is drafted: give other prompts")
		}
		gains = append(gains, sides[0].endRound()/sides[1].endRound()-1)
	}
	v := &Validation{
		Prompts: len(requests), K: typicalK, Hidden: sides[0].head.Hidden,
		Trimmed: sides[0].arm(), Full: sides[1].arm(), Gain: median(gains),
	}
	v.Verdict = verdictOf(v.Gain)
	return v, nil
}

func verdictOf(gain float64) Verdict {
	switch {
	case gain >= 0:
		return Good
	case gain >= -0.02:
		return Wash
	}
	return Bad
}

// validationRequests takes the first distinct prompts, in which the classes take turns.
func validationRequests(c *corpus.Corpus) (requests []engine.Request) {
	_, heldOut := c.Split()
	for _, record := range heldOut {
		known := slices.ContainsFunc(requests, func(r engine.Request) bool { return slices.Equal(r.Prompt, record.Prompt) })
		if !known && len(record.Prompt) > 0 && len(requests) < validationPrompts {
			requests = append(requests, engine.Request{Prompt: record.Prompt, MaxTokens: validationTokens})
		}
	}
	return requests
}

func (c *contender) run(ctx context.Context, e *engine.Engine, request engine.Request, stop []int32) error {
	results, err := e.Complete(ctx, engine.Job{Requests: []engine.Request{request}, Stop: stop, Head: c.head, K: typicalK})
	if err != nil {
		return err
	}
	c.acceptance.Add(results[0].Acceptance)
	c.tokens, c.spent = c.tokens+results[0].Acceptance.Tokens, c.spent+results[0].Decoding
	return nil
}

func (c *contender) endRound() (speed float64) {
	speed = float64(c.tokens) / max(c.spent, time.Nanosecond).Seconds()
	c.speeds, c.tokens, c.spent = append(c.speeds, speed), 0, 0
	return speed
}

func (c *contender) arm() Arm {
	return Arm{c.head.Rows, c.acceptance.Rate(), median(c.speeds), slices.Min(c.speeds), slices.Max(c.speeds)}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
