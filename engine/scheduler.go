package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ingot-build/ingot/engine/backend"
)

// A scheduler runs a job's share on one device. A request gets all of its pages
// when it starts, so a running one never waits or is evicted.
type scheduler struct {
	*replica
	*Job
	queue    *queue
	pass     *pass
	head     *headWeights
	capacity capacity

	running   []*sequence
	freeSeats []int
	freePages []int32

	hidden, picked, logits backend.Matrix
	// mass has a row for each seat, for each temperature.
	mass     []backend.Matrix
	hostMass [][]float32
}

func newScheduler(e *Engine, index int, requests *queue) (*scheduler, error) {
	s := &scheduler{replica: e.replicas[index], Job: requests.job, queue: requests}
	layers, spare := s.layers, s.spare
	if s.K > 0 {
		s.head = s.Head.replicas[index]
		layers, spare = slices.Concat(layers, s.head.layers), spare-s.head.bytes
	}
	c, err := s.planCapacity(&e.Geometry, layers, s.Job, len(e.replicas), spare)
	if err != nil {
		return nil, err
	}
	s.capacity, s.pass = c, newPass(s.device, &e.Geometry, c.rows(s.Job))
	slots := c.sequences * (s.K + 1)
	for _, layer := range layers {
		s.pass.addState(layer, c.pages, slots)
	}
	s.hidden = s.device.NewMatrix(c.rows(s.Job), e.Width)
	s.picked = s.device.NewMatrix(c.rows(s.Job), e.Width)
	s.logits = s.device.NewMatrix(slots, aligned(e.Vocabulary))
	for range s.MassTemperatures {
		s.mass = append(s.mass, s.device.NewMatrix(c.sequences, e.Vocabulary))
		s.hostMass = append(s.hostMass, make([]float32, e.Vocabulary))
	}
	for seat := range c.sequences {
		s.freeSeats = append(s.freeSeats, seat)
	}
	for page := range int32(c.pages) {
		s.freePages = append(s.freePages, page)
	}
	return s, nil
}

func (s *scheduler) free() {
	s.pass.free()
	for _, matrix := range append(s.mass, s.hidden, s.picked, s.logits) {
		matrix.Free()
	}
}

func (s *scheduler) run(ctx context.Context) error {
	for s.admit(); len(s.running) > 0; s.admit() {
		if err := errors.Join(ctx.Err(), s.device.Err()); err != nil {
			return err
		}
		if err := s.step(ctx); err != nil {
			return err
		}
		if err := s.retire(); err != nil {
			return err
		}
	}
	return nil
}

// admit starts requests for as long as there are seats and pages.
func (s *scheduler) admit() {
	g := s.pass.Geometry
	fits := func(r Request) bool { return pagesFor(r.positions(g)) <= len(s.freePages) }
	for len(s.freeSeats) > 0 {
		index, ok := s.queue.take(fits)
		if !ok {
			return
		}
		request := s.Requests[index]
		seq := &sequence{Request: request, tokens: slices.Clone(request.Prompt), limit: request.positions(g), seat: s.freeSeats[0]}
		seq.result.Request = index
		pages := pagesFor(seq.limit)
		seq.pages = slices.Clone(s.freePages[:pages])
		s.freeSeats, s.freePages = s.freeSeats[1:], s.freePages[pages:]
		for i := range s.K + 1 {
			seq.slots = append(seq.slots, int32(seq.seat*(s.K+1)+i))
		}
		s.running = append(s.running, seq)
	}
}

// nextPieces gives every decoding sequence its rows, and the oldest prompts the rest.
func (s *scheduler) nextPieces() (pieces []piece) {
	row, promptRows := 0, s.capacity.promptRows
	for _, seq := range s.running {
		p := seq.nextPiece(promptRows)
		if p.span.Rows == 0 {
			continue
		}
		if seq.inPrompt() {
			promptRows -= p.span.Rows
		}
		p.row, row = row, row+p.span.Rows
		pieces = append(pieces, p)
	}
	return pieces
}

func (s *scheduler) step(ctx context.Context) error {
	pieces := s.nextPieces()
	var (
		tokens []int32
		spans  []backend.Span
	)
	for i := range pieces {
		tokens, spans = pieces[i].appendInputs(tokens), append(spans, pieces[i].span)
	}
	hidden := s.hidden.RowRange(0, len(tokens))
	if err := s.embedding.lookup(ctx, s.device, hidden, tokens); err != nil {
		return err
	}
	s.device.SetBatch(spans)
	s.device.Repeat(s, func() { s.pass.run(hidden, s.layers...) })

	picks, logits, err := s.sample(pieces, hidden)
	if err != nil {
		return err
	}
	first := 0
	for i := range pieces {
		p := &pieces[i]
		taken := p.accept(picks[first:][:p.sampled], s.Stop)
		s.announce(p.result.Request, picks[first:][:taken], logits.RowRange(first, taken))
		first += p.sampled
	}
	if s.K == 0 {
		return nil
	}
	return s.draft(ctx, pieces)
}

// sample picks a token for each row that gives one, and adds those rows' mass.
func (s *scheduler) sample(pieces []piece, hidden backend.Matrix) (picks []int32, logits backend.Matrix, err error) {
	var (
		rows, seats []int32
		draws       []backend.Draw
	)
	for _, p := range pieces {
		for i := p.span.Rows - p.sampled; i < p.span.Rows; i++ {
			rows, seats = append(rows, int32(p.row+i)), append(seats, int32(p.seat))
			draws = append(draws, p.Sampling.draw(p.Seed, p.span.Position+i+1))
		}
	}
	if len(rows) == 0 {
		return nil, logits, nil
	}
	if len(rows) < hidden.Rows {
		picked := s.picked.RowRange(0, len(rows))
		s.device.Copy(picked, nil, hidden, rows)
		hidden = picked
	}
	logits = s.output.logits(s.pass, s.logits, hidden)
	for i, temperature := range s.MassTemperatures {
		s.device.AddSoftmax(s.mass[i], seats, logits, temperature)
	}
	picks, err = s.pick(logits, draws)
	return picks, logits, err
}

// ErrNotFinite means that a forward pass gave NaN or infinity.
var ErrNotFinite = errors.New("the model's logits are not finite: its weights are damaged, so build it again from its source")

func (s *scheduler) pick(logits backend.Matrix, draws []backend.Draw) ([]int32, error) {
	picks := make([]int32, len(draws))
	s.device.Sample(picks, logits, draws)
	if err := s.device.Err(); err != nil {
		return nil, err
	}
	if slices.Contains(picks, -1) {
		return nil, ErrNotFinite
	}
	return picks, nil
}

func (s *scheduler) announce(request int, tokens []int32, logits backend.Matrix) {
	for i, token := range tokens {
		s.show(s.Logits, request, logits.RowRange(i, 1))
		if s.Token != nil {
			s.queue.Lock()
			s.Token(request, token)
			s.queue.Unlock()
		}
	}
}

// show hands a row of logits to one of the job's callbacks, if that is set.
func (s *scheduler) show(callback func(int, []float32), request int, row backend.Matrix) {
	if callback == nil {
		return
	}
	logits := make([]float32, row.Cols)
	s.device.Download(logits, row)
	s.queue.Lock()
	defer s.queue.Unlock()
	callback(request, logits)
}

// retire reports the finished sequences and takes their seats and pages back.
func (s *scheduler) retire() error {
	for _, seq := range s.running {
		if !seq.finished {
			continue
		}
		seq.result.Tokens, seq.result.Decoding = seq.tokens[len(seq.Prompt):], time.Since(seq.firstToken)
		seq.result.Mass = s.hostMass
		for i, mass := range s.mass {
			row := mass.RowRange(seq.seat, 1)
			s.device.Download(s.hostMass[i], row)
			s.device.Copy(row, nil, row, []int32{-1})
		}
		if err := s.report(seq.result); err != nil {
			return err
		}
		s.freeSeats, s.freePages = append(s.freeSeats, seq.seat), append(s.freePages, seq.pages...)
	}
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool { return seq.finished })
	return nil
}

func (s *scheduler) report(result Result) error {
	if err := s.device.Err(); err != nil || s.Done == nil {
		return err
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	return s.Done(result)
}
