package engine

import (
	"slices"
	"time"

	"github.com/ingot-build/ingot/engine/backend"
)

// A sequence is a request that is running.
type sequence struct {
	Request
	result Result
	// tokens is the prompt and the output so far. The trunk has seen fed of them.
	tokens []int32
	fed    int
	limit  int
	drafts []int32

	seat  int
	pages []int32
	// slots has one slot for each row that a step can check. state is the one that
	// holds the recurrent state after the fed tokens.
	slots []int32
	state int32

	firstToken time.Time
	finished   bool
}

// A piece is the part of a sequence that is in the current step.
type piece struct {
	*sequence
	span backend.Span
	// row is the piece's first row in the batch.
	row int
	// sampled counts the rows at its end that give a token, and kept the rows at
	// its start that turned out right.
	sampled, kept int
}

func (s *sequence) inPrompt() bool { return s.fed < len(s.Prompt) }

// nextPiece returns the rows to feed, with at most promptRows from the prompt.
func (s *sequence) nextPiece(promptRows int) piece {
	p := piece{sequence: s, span: backend.Span{Position: s.fed, Pages: s.pages, Load: s.state}}
	if s.inPrompt() {
		p.span.Rows = min(promptRows, len(s.Prompt)-s.fed)
		if s.fed+p.span.Rows == len(s.Prompt) {
			p.sampled = 1
		}
	} else {
		p.span.Rows = 1 + len(s.drafts)
		p.sampled = p.span.Rows
	}
	p.span.Store = s.slots[:max(p.sampled, 1)]
	return p
}

// appendInputs appends the tokens of the piece's rows.
func (p *piece) appendInputs(tokens []int32) []int32 {
	return append(append(tokens, p.tokens[p.fed:][:p.span.Rows-len(p.drafts)]...), p.drafts...)
}

// accept takes the trunk's picks up to the first that differs from its draft, and
// returns how many that is.
func (p *piece) accept(picks, stop []int32) int {
	decoding := !p.inPrompt()
	if !decoding && len(picks) > 0 {
		p.firstToken = time.Now()
	}
	taken, matched := 0, 0
	for taken == matched && taken < len(picks) && !p.finished {
		pick := picks[taken]
		if taken < len(p.drafts) && pick == p.drafts[taken] {
			matched++
		}
		taken++
		p.tokens = append(p.tokens, pick)
		p.result.Stopped = slices.Contains(stop, pick)
		p.finished = p.result.Stopped || len(p.tokens) == p.limit
	}
	if decoding {
		p.result.Acceptance.addStep(len(p.drafts), matched, taken)
	}
	p.kept = p.span.Rows - p.sampled + taken
	p.fed += p.kept
	p.state = p.slots[max(taken, 1)-1]
	p.drafts = p.drafts[:0]
	return taken
}

// room is how many drafts the next step could use.
func (s *sequence) room(k int) int {
	if s.inPrompt() {
		return 0
	}
	return min(k, s.limit-len(s.tokens)-1)
}
