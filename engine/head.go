package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// ErrNoHead means that a model has no MTP block.
var ErrNoHead = errors.New("the model has no MTP head: add one with ingot graft")

// HeadOptions say what to draft with.
type HeadOptions struct {
	// Draft is a draft file, masked or not. Without one, the trunk's own head drafts.
	Draft *tensor.Model
	// Ranks, for a head that has the whole vocabulary, are the only ids to draft.
	Ranks []int32
	// Hidden defaults as in Convention.For.
	Hidden Convention
}

// A Head is an MTP block that is loaded beside an engine's trunk.
type Head struct {
	// Hidden is the convention in use, and Trained the head's own, if it is known.
	Hidden, Trained Convention
	// Rows is the number of tokens that it can draft.
	Rows     int
	replicas []*headWeights
}

// Free frees the head's weights.
func (h *Head) Free() {
	for _, weights := range h.replicas {
		weights.Free()
	}
}

// headWeights is a head on one device.
type headWeights struct {
	*join
	layers []*Layer
	output *Output
	// targets maps the output's rows to token ids; nil means that they are equal.
	targets []int32
	bytes   int64
	resources
}

// LoadHead loads a draft head onto the engine's devices.
func (e *Engine) LoadHead(options HeadOptions) (*Head, error) {
	source := headSource{model: cmp.Or(options.Draft, e.model), trunk: &e.Geometry, embedded: options.Draft == nil}
	hidden, err := options.Hidden.For(source.model)
	if err != nil {
		return nil, err
	}
	if err := source.read(options.Ranks); err != nil {
		return nil, err
	}
	head := &Head{Hidden: hidden, Trained: TrainedConvention(source.model), Rows: cmp.Or(len(source.targets), e.Vocabulary)}
	for _, r := range e.replicas {
		weights, err := source.load(r)
		if err != nil {
			head.Free()
			return nil, err
		}
		head.replicas = append(head.replicas, weights)
	}
	return head, nil
}

// A headSource is the file that a head comes from.
type headSource struct {
	model    *tensor.Model
	trunk    *Geometry
	embedded bool

	block   int
	targets []int32
	// masked means that the stored output has only the rows of targets.
	masked bool
}

// HeadBlock returns the number of model's MTP block, if that fits a trunk of g's sizes.
func (g *Geometry) HeadBlock(model *tensor.Model) (int, error) {
	own, err := readSizes(model)
	if err != nil {
		return 0, err
	}
	if !own.HasHead {
		return 0, ErrNoHead
	}
	if head, trunk := own.headShape(), g.headShape(); head != trunk {
		return 0, fmt.Errorf("the head is for %s, and the trunk has %s: use a head that was made for this model", head, trunk)
	}
	return own.Blocks, nil
}

// CheckHead checks the shapes of head's MTP block and of trunk's output, by loading them.
func CheckHead(device backend.Backend, g *Geometry, head, trunk *tensor.Model) error {
	output, err := loadOutput(device, g, trunk)
	if err != nil {
		return err
	}
	defer output.Free()
	source := headSource{model: head, trunk: g, embedded: true}
	if source.block, err = g.HeadBlock(head); err != nil {
		return err
	}
	weights, err := source.load(&replica{device: device, output: output})
	if err == nil {
		weights.Free()
	}
	return err
}

func (s *headSource) read(ranks []int32) (err error) {
	if s.block, err = s.trunk.HeadBlock(s.model); err != nil {
		return err
	}
	s.targets = ranks
	var stored tensor.Tensor
	if stored, s.masked = s.model.Tensor(mapName); s.masked {
		if ranks != nil {
			return errors.New("the draft is masked already: give the draft or the ranks, not both")
		}
		if s.targets, err = stored.ReadIDs(); err != nil {
			return err
		}
	}
	return s.trunk.checkTokens(s.targets)
}

// headShape describes the sizes that a head shares with its trunk.
func (g *Geometry) headShape() string {
	a := g.Attention
	return fmt.Sprintf("width %d, %d tokens, %d+%d heads of %d, feed-forward %d+%d and %d of %d experts",
		g.Width, g.Vocabulary, a.Heads, a.KVHeads, a.HeadSize, g.FeedForward, g.SharedExpert, g.ExpertsUsed, g.Experts)
}

func (s *headSource) load(r *replica) (*headWeights, error) {
	l := &loader{device: r.device, model: s.model, block: s.block}
	h := &headWeights{join: loadJoin(l, s.trunk), targets: s.targets}
	h.layers = []*Layer{l.layer(s.trunk, false), l.layer(s.trunk, true)}
	h.output = &Output{norm: l.norm("nextn.shared_head_norm", s.trunk.Width), matrix: s.loadOutputMatrix(l, r)}
	h.resources, h.bytes = l.owned, l.bytes
	return h, l.finish()
}

// loadOutputMatrix leaves l outside the blocks.
func (s *headSource) loadOutputMatrix(l *loader, r *replica) projection {
	spec := matrixSpec{l.fullName("nextn.shared_head_head"), s.trunk.Vocabulary}
	l.block = -1
	if !l.has(spec.name + ".weight") {
		if s.embedded && s.targets == nil {
			return r.output.matrix
		}
		spec.name = OutputName(s.model)
	}
	if s.masked {
		spec.rows = len(s.targets)
	}
	part := l.part(spec, 0, s.trunk.Width)
	if l.err == nil && !s.masked && s.targets != nil {
		part.Tensor = part.Gather(s.targets)
	}
	return l.load(part)
}

// A join is the first step of a head: it makes one row from a token and the
// hidden state before it.
type join struct {
	tokenNorm, hiddenNorm backend.Matrix
	matrix                projection
}

func loadJoin(l *loader, g *Geometry) *join {
	return &join{
		tokenNorm:  l.norm("nextn.enorm", g.Width),
		hiddenNorm: l.norm("nextn.hnorm", g.Width),
		matrix:     l.projection(2*g.Width, matrixSpec{joinName, g.Width}),
	}
}

// forward replaces the embeddings in x by the joined rows. finalNorm is the norm
// that follows hidden where it came from; it applies under AfterNorm.
func (j *join) forward(p *pass, x, hidden, finalNorm backend.Matrix, convention Convention) {
	both := p.projected.Reshape(x.Rows, 2*p.Width)
	left, right := both.ColRange(0, p.Width), both.ColRange(p.Width, p.Width)
	if convention == AfterNorm {
		p.Evaluate(right, p.normed(hidden, finalNorm))
		hidden = right
	}
	p.Evaluate(left, p.normed(x, j.tokenNorm))
	p.Evaluate(right, p.normed(hidden, j.hiddenNorm))
	p.multiply(x, backend.Input{X: both}, j.matrix)
}
