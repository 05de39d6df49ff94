package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/parallel"
)

// repeatSampling decodes a prompt's later turns in a greedy run, which would
// otherwise repeat its first.
var repeatSampling = engine.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.95}

// A Job asks for a number of generated tokens.
type Job struct {
	// Prompts defaults to the built-in pack.
	Prompts []Prompt
	Settings
	// Tokens is the budget. The corpus is the fewest turns that reach it, however
	// they were batched or interrupted.
	Tokens int
	// Limit, if set, stops after that many new answers.
	Limit int
	// Mass asks for Corpus.Mass where the generator can give it.
	Mass bool
	// Digest, if set, gives the digest of the exact model. It may take a while, and
	// a new corpus is generated meanwhile.
	Digest func() (string, error)
	// Progress, if set, hears how much of the budget is done.
	Progress func(done, total int)
	// Checkpoint, if set, is given the corpus every few seconds, and once more
	// however the job ends.
	Checkpoint func(*Corpus) error
}

// A Generator answers prompts: Local or an Endpoint.
type Generator interface {
	// describe returns the model, the device, and whether mass can be had.
	describe() (model Identity, device string, mass bool)
	encode(prompt Prompt, settings Settings) ([]int32, error)
	generate(ctx context.Context, b *batch) error
}

// A batch is a stretch of turns. A generator starts them in order for as long
// as more allows, and never calls two of the functions at the same time.
type batch struct {
	requests []engine.Request
	prompts  []Prompt
	settings Settings
	mass     bool
	more     func(next int) bool
	done     func(request int, prompt, output []int32, mass [][]float32) error
}

// Generate returns job.Tokens tokens or a little more of a model's own answers,
// all distinct. Prompts are used again when the budget needs more answers than
// there are prompts, and are then sampled even in a greedy run.
func Generate(ctx context.Context, generator Generator, job Job) (*Corpus, error) {
	c := &Corpus{}
	return c, c.Extend(ctx, generator, job)
}

// Extend is Generate that goes on from the records that c has. The model, device,
// prompts and settings must be those that c was begun with.
func (c *Corpus) Extend(ctx context.Context, generator Generator, job Job) (err error) {
	m, err := newMiner(c, generator, job)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.checkpoint()) }()
	m.report()
	for m.wants(m.next) {
		before, first := len(c.Records), m.next
		b, err := m.plan(ctx)
		if err == nil {
			err = generator.generate(ctx, b)
		}
		if err != nil {
			return err
		}
		if m.fruitless += m.next - first; len(c.Records) > before {
			m.fruitless = 0
		}
		if m.fruitless > max(4*m.schedule.size, 64) {
			return fmt.Errorf("after %d of %d tokens the model only repeats its answers: give more prompts, a higher temperature or a smaller budget", m.tokens, job.Tokens)
		}
	}
	return nil
}

// A miner is the state of one call of Extend.
type miner struct {
	*Corpus
	job       Job
	generator Generator
	schedule  *schedule
	encoded   map[*keyedPrompt][]int32

	// answers finds a record by its key, and finished holds every turn that has run.
	answers  map[string]int
	finished map[int]bool
	// next is the first turn that has not started. All below needed belong in the
	// corpus, because a later one finished before an interruption.
	next, needed int
	// tokens is the spent part of the budget; running turns may spend reserved more.
	tokens, reserved   int
	started, fruitless int

	// digest waits for the job's Digest, and digested is set once that is quick.
	digest   func() (string, error)
	digested atomic.Bool

	unsaved  bool
	saveTime time.Time
}

func newMiner(c *Corpus, generator Generator, job Job) (m *miner, err error) {
	job.MaxTokens = cmp.Or(job.MaxTokens, DefaultMaxTokens)
	if job.Tokens < 1 || job.MaxTokens < 1 || job.Limit < 0 {
		return nil, fmt.Errorf("a budget of %d tokens, answers of %d and a limit of %d were asked for: use counts above 0", job.Tokens, job.MaxTokens, job.Limit)
	}
	if err := job.Sampling.Check(); err != nil {
		return nil, err
	}
	if len(job.Weights) == 0 {
		job.Weights = nil
	}
	if len(job.Prompts) == 0 {
		if job.Prompts, err = Builtin(Mixed); err != nil {
			return nil, err
		}
	}
	m = &miner{
		Corpus: c, job: job, generator: generator, saveTime: time.Now().Add(checkpointInterval),
		encoded: map[*keyedPrompt][]int32{}, answers: map[string]int{}, finished: map[int]bool{},
	}
	if m.schedule, err = newSchedule(job.Prompts, job.Weights, job.HoldOut); err != nil {
		return nil, err
	}
	m.digest = sync.OnceValues(func() (string, error) {
		defer m.digested.Store(true)
		if job.Digest == nil {
			return "", nil
		}
		return job.Digest()
	})
	if err := m.begin(); err != nil {
		return nil, err
	}
	for i, record := range c.Records {
		m.answers[record.key()], m.finished[record.Turn] = i, true
		m.spend(record)
	}
	for _, turn := range c.Runs[0].Repeats {
		m.finished[turn] = true
	}
	for turn := range m.finished {
		m.needed = max(m.needed, turn)
	}
	if m.needed > len(m.finished)+maxBatch {
		return nil, fmt.Errorf("the corpus has turn %d after only %d answers: it is damaged", m.needed, len(m.finished))
	}
	m.advance(0)
	return m, nil
}

// ErrChanged means that a corpus was begun in another way than it is to go on.
var ErrChanged = errors.New("the corpus cannot be continued")

// begin starts an empty corpus, or checks that the job is the one that began it.
func (m *miner) begin() (err error) {
	model, device, hasMass := m.generator.describe()
	run := Run{Device: device, Prompts: m.schedule.digest, Settings: m.job.Settings}
	if len(m.Runs) == 0 {
		m.Header = Header{model, []Run{run}}
		if m.job.Mass && hasMass {
			m.Mass = newMass(model.Vocabulary)
		}
		go func() { _, _ = m.digest() }()
		return nil
	}
	if model.Digest, err = m.digest(); err != nil {
		return err
	}
	var change string
	switch old := m.Runs[0]; {
	case len(m.Runs) > 1:
		change = "it was merged from several runs"
	case m.Model != model:
		change = "it was begun with another model"
	case old.Device != run.Device:
		change = fmt.Sprintf("it was begun on %s, and this run is on %s", old.Device, run.Device)
	case old.Prompts != run.Prompts:
		change = "it was begun with other prompts"
	case !reflect.DeepEqual(old.Settings, run.Settings):
		change = fmt.Sprintf("it was begun with the settings %s, not %s", old.Settings, run.Settings)
	case m.job.Mass && hasMass && m.Mass == nil:
		change = "it was begun without probability mass"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrChanged, change)
}

// advance moves next to the first unfinished turn from turn on.
func (m *miner) advance(turn int) {
	for m.next = turn; m.finished[m.next]; {
		m.next++
	}
}

// wants starts a turn only when it is sure to be in the corpus, even if all that
// are running take their longest. So nothing is generated in vain or held back.
func (m *miner) wants(turn int) bool {
	if m.job.Limit > 0 && m.started == m.job.Limit {
		return false
	}
	return turn < m.needed || m.tokens+m.reserved < m.job.Tokens
}

// maxBatch bounds the prompts that are encoded ahead.
const maxBatch = 1 << 16

// plan prepares enough turns to finish even if answers are short.
func (m *miner) plan(ctx context.Context) (*batch, error) {
	atOnce := max(m.job.Tokens-m.tokens, 0)/m.job.MaxTokens + 1
	size := min(4*atOnce+16, maxBatch)
	if m.job.Limit > 0 {
		size = min(size, m.job.Limit-m.started)
	}
	var turns []int
	for index := m.next; len(turns) < size; index++ {
		if !m.finished[index] {
			turns = append(turns, index)
		}
	}
	if err := m.encode(ctx, turns); err != nil {
		return nil, err
	}
	b := &batch{settings: m.job.Settings, mass: m.Mass != nil}
	for _, index := range turns {
		turn := m.schedule.turn(index)
		b.requests, b.prompts = append(b.requests, m.request(turn)), append(b.prompts, turn.prompt.Prompt)
	}
	b.more = func(request int) bool { return m.start(turns[request]) }
	b.done = func(request int, prompt, output []int32, mass [][]float32) error {
		return m.finish(turns[request], prompt, output, mass)
	}
	return b, nil
}

func (m *miner) encode(ctx context.Context, turns []int) error {
	var fresh []*keyedPrompt
	for _, index := range turns {
		prompt := m.schedule.turn(index).prompt
		if _, known := m.encoded[prompt]; !known {
			m.encoded[prompt], fresh = nil, append(fresh, prompt)
		}
	}
	ids := make([][]int32, len(fresh))
	err := parallel.For(ctx, len(fresh), func(i int) (err error) {
		ids[i], err = m.generator.encode(fresh[i].Prompt, m.job.Settings)
		return err
	})
	for i, prompt := range fresh {
		m.encoded[prompt] = ids[i]
	}
	return err
}

func (m *miner) request(turn turn) engine.Request {
	promptSeed, _ := strconv.ParseUint(turn.prompt.key[:16], 16, 64)
	request := engine.Request{
		Name: turn.prompt.Name, Prompt: m.encoded[turn.prompt], MaxTokens: m.job.MaxTokens, Sampling: m.job.Sampling,
		// The odd multiplier keeps the passes of one seed from being those of the next.
		Seed: promptSeed + m.job.Seed*0x9e3779b97f4a7c15 + uint64(turn.pass),
	}
	if turn.pass > 0 && request.Sampling.Temperature == 0 {
		request.Sampling = repeatSampling
	}
	return request
}

func (m *miner) start(index int) bool {
	if !m.wants(index) {
		return false
	}
	m.started++
	m.advance(index + 1)
	if !m.schedule.turn(index).heldOut {
		m.reserved += m.job.MaxTokens
	}
	return true
}

func (m *miner) finish(index int, prompt, output []int32, mass [][]float32) error {
	turn := m.schedule.turn(index)
	record := Record{Turn: index, Class: turn.prompt.Class, HeldOut: turn.heldOut, Prompt: prompt, Output: slices.Clone(output)}
	if err := record.check(m.Model.Vocabulary); err != nil {
		return fmt.Errorf("the answer to %s is from another model: %w", turn.prompt.Name, err)
	}
	if !turn.heldOut {
		m.reserved -= m.job.MaxTokens
	}
	m.finished[index], m.unsaved = true, true
	key := record.key()
	if at, repeated := m.answers[key]; repeated {
		// The earlier turn keeps the record, whichever finished first.
		twin := &m.Records[at]
		m.Runs[0].Repeats = append(m.Runs[0].Repeats, max(twin.Turn, index))
		twin.Turn = min(twin.Turn, index)
		return nil
	}
	m.answers[key], m.Records = len(m.Records), append(m.Records, record)
	m.spend(record)
	if m.Mass != nil && !turn.heldOut {
		m.Mass.add(record, mass)
	}
	m.report()
	if time.Now().Before(m.saveTime) || !m.digested.Load() {
		return nil
	}
	return m.checkpoint()
}

func (m *miner) spend(record Record) {
	if !record.HeldOut {
		m.tokens += len(record.Output)
	}
}

func (m *miner) report() {
	if m.job.Progress != nil {
		m.job.Progress(min(m.tokens, m.job.Tokens), m.job.Tokens)
	}
}

const checkpointInterval = 5 * time.Second

// checkpoint puts the corpus in order and hands it over. A large one is saved
// less often, so that saving takes at most 2% of the time.
func (m *miner) checkpoint() (err error) {
	if !m.unsaved {
		return nil
	}
	if m.Model.Digest, err = m.digest(); err != nil {
		return err
	}
	start := time.Now()
	slices.SortFunc(m.Records, func(a, b Record) int { return a.Turn - b.Turn })
	slices.Sort(m.Runs[0].Repeats)
	for i, record := range m.Records {
		m.answers[record.key()] = i
	}
	if m.job.Checkpoint != nil {
		err = m.job.Checkpoint(m.Corpus)
	}
	m.unsaved, m.saveTime = false, time.Now().Add(max(checkpointInterval, 50*time.Since(start)))
	return err
}
