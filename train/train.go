// Package train continues the training of an MTP head on its trunk's own
// generations, with the recurrence that speculation runs. Only the head changes.
package train

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// A Job is one training run.
type Job struct {
	Options
	// Head is the model whose MTP block training starts from, best unquantized.
	// Trunk gives the hidden states, embeddings and output matrix, best as served.
	Head, Trunk *tensor.Model
	// Answers are the trunk's own. Those that are held out are scored, never trained on.
	Answers []corpus.Record
	// Seed orders the answers.
	Seed uint64
	// Dir takes the trunk's hidden states and a checkpoint. A run goes on from what
	// it finds there, so no other job may share it.
	Dir string
	// Memory, unless 0, is the device memory that the weights and their moments must fit in.
	Memory int64
	// Progress, if set, hears of each layer read and each step.
	Progress func(Progress)
}

// A Phase is a part of a run.
type Phase string

// The phases, in order.
const (
	Reading  Phase = "hidden states"
	Training Phase = "training"
)

// Progress is how far a phase has come.
type Progress struct {
	Phase       Phase
	Done, Total int
	// Loss is that of the last step, and Tokens the generated tokens that it trained on.
	Loss   float64
	Tokens int
}

// A Report is what a run did. It repeats exactly on the same kind of device.
type Report struct {
	Options
	Device string `json:"device"`
	// TrainedTokens and HeldOutTokens count generated tokens, once.
	TrainedTokens int `json:"trained_tokens"`
	HeldOutTokens int `json:"held_out_tokens"`
	// Losses is each step's cross-entropy of the true tokens, over all depths.
	Losses []float32 `json:"losses"`
	Before Score     `json:"before"`
	After  Score     `json:"after"`
}

// Summary is a few lines on the run.
func (r *Report) Summary() []string {
	return []string{
		fmt.Sprintf("trained on %d tokens for %d steps, hidden states %s", r.TrainedTokens, len(r.Losses), r.Hidden),
		fmt.Sprintf("held-out top-1 by depth went from %.3f to %.3f, and chained acceptance from %.3f to %.3f",
			r.Before.Top1, r.After.Top1, r.Before.Acceptance, r.After.Acceptance),
	}
}

// ErrWorse marks a run whose head drafts worse than it did before.
var ErrWorse = errors.New("the trained head is worse on held-out prompts")

// checkpointEvery bounds the work that a kill loses.
const checkpointEvery = 2 * time.Minute

type trainer struct {
	Job
	network
	dir       *tensor.Dir
	states    tensor.Tensor
	groupRows int

	trained, heldOut []sequence
	frozen           frozen
	parameters       *parameters
	mean, variance   backend.Matrix
	result           Report
}

// Run trains a head on device. It returns job.Head with the new weights, as F32.
func Run(ctx context.Context, device backend.Backend, job Job) (head *tensor.Model, report *Report, err error) {
	t, err := newTrainer(device, job)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	if err := t.load(ctx); err != nil {
		return nil, nil, err
	}
	resumed, err := t.loadCheckpoint(ctx)
	if err == nil && !resumed {
		t.result.Before, err = t.score(ctx, t.heldOut)
	}
	if err == nil {
		err = t.train(ctx)
	}
	if err == nil {
		t.result.After, err = t.score(ctx, t.heldOut)
	}
	if err != nil {
		return nil, nil, err
	}
	if before, after := t.result.Before.Acceptance, t.result.After.Acceptance; after < before {
		return nil, nil, fmt.Errorf("%w: acceptance went from %.3f to %.3f; keep the old head, or train on more tokens or at a lower learning rate", ErrWorse, before, after)
	}
	head, err = t.parameters.into(device, job.Head)
	return head, &t.result, err
}

// Check refuses, from headers alone, a head that cannot be trained on that trunk.
func Check(head, trunk *tensor.Model) (engine.Geometry, error) {
	g, err := engine.ReadGeometry(trunk)
	if err != nil {
		return g, err
	}
	if _, err := g.HeadBlock(head); err != nil {
		return g, err
	}
	if !g.Attention.Gated || g.Experts > 0 && g.SharedExpert == 0 {
		return g, fmt.Errorf("heads of architecture %s cannot be trained: ingot trains those of Qwen3.5", trunk.Architecture())
	}
	return g, nil
}

func newTrainer(device backend.Backend, job Job) (*trainer, error) {
	g, err := Check(job.Head, job.Trunk)
	if err != nil {
		return nil, err
	}
	if job.Options, err = job.Resolve(g.Width); err != nil {
		return nil, err
	}
	trains, ok := device.(backend.Trainer)
	if !ok {
		return nil, fmt.Errorf("%s has no training operations", device.Name())
	}
	t := &trainer{Job: job, dir: tensor.NewDir(job.Dir), result: Report{Options: job.Options, Device: device.Name()}}
	t.network = network{device: trains, Geometry: g, arena: arena{device: device}, coarse: true}
	if engine.IsGPU(device) {
		// A GPU would rather multiply masked scores than launch more products.
		t.groupRows = 768
	}
	for _, answer := range job.Answers {
		switch s := newSequence(answer); {
		case s.anchors() < 1:
		case answer.HeldOut:
			t.heldOut, t.result.HeldOutTokens = append(t.heldOut, s), t.result.HeldOutTokens+s.anchors()
		default:
			t.trained, t.result.TrainedTokens = append(t.trained, s), t.result.TrainedTokens+s.anchors()
		}
	}
	if len(t.trained) == 0 || len(t.heldOut) == 0 {
		return nil, fmt.Errorf("the corpus has %d answers to train on and %d held out: generate more tokens, so that there are some of each", len(t.trained), len(t.heldOut))
	}
	return t, nil
}

func (t *trainer) load(ctx context.Context) error {
	block, _ := t.Head.Blocks()
	tensors, values := trainable(t.Head, block)
	// Each weight has a gradient and two moments, and the output matrix is decoded.
	floats := 4*int64(values) + int64(t.Geometry.Vocabulary)*int64(t.Width)
	if err := engine.CheckMemory(t.device, "training", 4*floats, t.Memory); err != nil {
		return err
	}
	// Loading both ends as the engine does checks every shape that training relies on.
	if err := engine.CheckHead(t.device, &t.Geometry, t.Head, t.Trunk); err != nil {
		return err
	}
	all := slices.Concat(t.trained, t.heldOut)
	if err := t.openStates(ctx, all); err != nil {
		return err
	}
	t.trained, t.heldOut = all[:len(t.trained)], all[len(t.trained):]
	if err := t.frozen.load(ctx, t.device, t.Trunk, &t.Geometry); err != nil {
		return err
	}
	t.parameters = newParameters(t.device, tensors, values)
	if err := t.parameters.load(ctx, t.device, t.Head); err != nil {
		return err
	}
	t.weights = t.parameters.byName
	shape := t.parameters.all.value
	t.mean, t.variance = t.device.NewMatrix(shape.Rows, shape.Cols), t.device.NewMatrix(shape.Rows, shape.Cols)
	return t.device.Err()
}

func (t *trainer) close() error {
	t.freeSlabs()
	t.frozen.free()
	if t.parameters != nil {
		t.parameters.free()
	}
	t.mean.Free()
	t.variance.Free()
	return t.dir.Close()
}

func (t *trainer) report(progress Progress) {
	if t.Progress != nil {
		t.Progress(progress)
	}
}

func (t *trainer) cut(sequences []sequence) [][]sequence {
	return pack(sequences, t.BatchTokens, sequence.rows)
}

// schedule lists the sequences of every step.
func (t *trainer) schedule() (steps [][]sequence) {
	for epoch := range t.Epochs {
		order := slices.Clone(t.trained)
		shuffle(order, rand.NewPCG(t.Seed, uint64(epoch+1)))
		steps = append(steps, t.cut(order)...)
	}
	return steps
}

func (t *trainer) train(ctx context.Context) error {
	steps, saved := t.schedule(), time.Now()
	vocabulary := newSampledVocabulary(t.Geometry.Vocabulary, t.Options.Vocabulary, t.trained, t.Seed)
	for b, err := range t.batches(ctx, steps[min(len(t.result.Losses), len(steps)):]) {
		if err != nil {
			// An interrupted run keeps every step that it finished.
			return errors.Join(err, t.saveCheckpoint())
		}
		step := len(t.result.Losses) + 1
		loss := t.differentiate(b, vocabulary.scored(b.own, step))
		if err := t.update(step, learningRate(t.LearningRate, step, len(steps))); err != nil {
			return err
		}
		t.result.Losses = append(t.result.Losses, float32(loss))
		t.report(Progress{Phase: Training, Done: step, Total: len(steps), Loss: loss, Tokens: b.anchors})
		if time.Since(saved) > checkpointEvery {
			if err := t.saveCheckpoint(); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	return nil
}
