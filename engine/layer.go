package engine

import (
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// A LayerID names one of a block's two halves, each of which adds to the hidden
// state: its mixer (attention or DeltaNet), or its feed-forward network.
type LayerID struct {
	Block       int
	FeedForward bool
}

// A Layer is half a block, loaded onto a device.
type Layer struct {
	ops interface {
		forward(p *pass, x backend.Matrix, state backend.Resource)
	}
	resources
}

// Attention describes the layer if it attends, and is nil otherwise.
func (l *Layer) Attention() *backend.AttentionConfig {
	if a, ok := l.ops.(*attention); ok {
		return &a.config
	}
	return nil
}

// BlockLayers lists the layers of the blocks from first up to end, in order.
func BlockLayers(first, end int) (ids []LayerID) {
	for block := first; block < end; block++ {
		ids = append(ids, LayerID{block, false}, LayerID{block, true})
	}
	return ids
}

func loadLayer(device backend.Backend, g *Geometry, model *tensor.Model, id LayerID) (*Layer, error) {
	l := &loader{device: device, model: model, block: id.Block}
	layer := l.layer(g, id.FeedForward)
	layer.resources = l.owned
	return layer, l.finish()
}

// layer leaves what it loads in l's keeping.
func (l *loader) layer(g *Geometry, feedForward bool) *Layer {
	switch {
	case feedForward && g.Experts > 0:
		return &Layer{ops: loadMixture(l, g)}
	case feedForward:
		return &Layer{ops: loadFeedForward(l, g)}
	case l.has("ssm_a"):
		return &Layer{ops: loadDeltaNet(l, g)}
	}
	return &Layer{ops: loadAttention(l, g)}
}

type attention struct {
	norm     backend.Matrix
	qkv, out projection
	config   backend.AttentionConfig
}

func loadAttention(l *loader, g *Geometry) *attention {
	c := g.Attention
	if g.normedHeads {
		c.QueryNorm, c.KeyNorm = l.vector("attn_q_norm.weight", c.HeadSize), l.vector("attn_k_norm.weight", c.HeadSize)
	}
	kv := c.KVHeads * c.HeadSize
	return &attention{
		config: c,
		norm:   l.norm("attn_norm", g.Width),
		qkv:    l.projection(g.Width, matrixSpec{"attn_q", c.QueryCols()}, matrixSpec{"attn_k", kv}, matrixSpec{"attn_v", kv}),
		out:    l.projection(c.Heads*c.HeadSize, matrixSpec{"attn_output", g.Width}),
	}
}

func (a *attention) forward(p *pass, x backend.Matrix, cache backend.Resource) {
	qkv := p.multiply(p.projected, p.normed(x, a.norm), a.qkv)
	mixed := p.mixed.Reshape(x.Rows, a.config.Heads*a.config.HeadSize)
	p.Attend(mixed, qkv, cache)
	p.add(x, backend.Input{X: mixed}, a.out)
}

type deltaNet struct {
	norm    backend.Matrix
	in, out projection
	config  backend.DeltaNetConfig
}

func loadDeltaNet(l *loader, g *Geometry) *deltaNet {
	c := g.DeltaNet
	c.Conv = l.vector("ssm_conv1d.weight", c.Channels(), backend.DeltaConvTaps)
	c.A = l.vector("ssm_a", c.ValueHeads)
	c.TimeBias = l.vector("ssm_dt.bias", c.ValueHeads)
	c.Norm = l.vector("ssm_norm.weight", backend.DeltaHeadSize)
	values := c.ValueHeads * backend.DeltaHeadSize
	inputs := []matrixSpec{{"attn_qkv", c.Channels()}, {"attn_gate", values}, {"ssm_beta", c.ValueHeads}, {"ssm_alpha", c.ValueHeads}}
	return &deltaNet{
		config: c,
		norm:   l.norm("attn_norm", g.Width),
		in:     l.projection(g.Width, inputs...),
		out:    l.projection(values, matrixSpec{"ssm_out", g.Width}),
	}
}

func (d *deltaNet) forward(p *pass, x backend.Matrix, states backend.Resource) {
	projected := p.multiply(p.projected, p.normed(x, d.norm), d.in)
	mixed := p.mixed.Reshape(x.Rows, d.config.ValueHeads*backend.DeltaHeadSize)
	p.Backend.DeltaNet(mixed, projected, states)
	p.add(x, backend.Input{X: mixed}, d.out)
}

type feedForward struct {
	norm         backend.Matrix
	gateUp, down projection
}

func loadFeedForward(l *loader, g *Geometry) *feedForward {
	return &feedForward{
		norm:   l.norm(g.feedForwardNorm, g.Width),
		gateUp: l.projection(g.Width, matrixSpec{"ffn_gate", g.FeedForward}, matrixSpec{"ffn_up", g.FeedForward}),
		down:   l.projection(g.FeedForward, matrixSpec{"ffn_down", g.Width}),
	}
}

func (f *feedForward) forward(p *pass, x backend.Matrix, _ backend.Resource) {
	hidden := p.multiply(p.projected, p.normed(x, f.norm), f.gateUp)
	p.add(x, gated(hidden), f.down)
}

type mixture struct {
	norm backend.Matrix
	// common is what every token takes: the shared expert's gate and up, the
	// router, and the shared expert's share.
	common, sharedDown projection
	gateUp, down       projection
}

func loadMixture(l *loader, g *Geometry) *mixture {
	m := &mixture{norm: l.norm(g.feedForwardNorm, g.Width)}
	common := []matrixSpec{{"ffn_gate_inp", g.Experts}}
	if g.SharedExpert > 0 {
		common = []matrixSpec{{"ffn_gate_shexp", g.SharedExpert}, {"ffn_up_shexp", g.SharedExpert}, common[0], {"ffn_gate_inp_shexp", 1}}
		m.sharedDown = l.projection(g.SharedExpert, matrixSpec{"ffn_down_shexp", g.Width})
	}
	m.common = l.projection(g.Width, common...)
	m.gateUp = l.stack(g.Experts, g.Width, matrixSpec{"ffn_gate_exps", g.FeedForward}, matrixSpec{"ffn_up_exps", g.FeedForward})
	m.down = l.stack(g.Experts, g.FeedForward, matrixSpec{"ffn_down_exps", g.Width})
	return m
}

func (m *mixture) forward(p *pass, x backend.Matrix, _ backend.Resource) {
	in := p.normed(x, m.norm)
	common := p.multiply(p.projected, in, m.common)
	choices, shares := p.choices.RowRange(0, x.Rows), p.shares.RowRange(0, x.Rows)
	p.Route(choices, shares, common.ColRange(2*p.SharedExpert, p.Experts))
	hidden := p.multiplyExperts(p.expertHidden, in, m.gateUp, choices)
	outputs := p.multiplyExperts(p.expertOutputs, gated(hidden), m.down, choices)

	var shared, sharedGate backend.Matrix
	if p.SharedExpert > 0 {
		shared = p.multiply(p.mixed, gated(common.ColRange(0, 2*p.SharedExpert)), m.sharedDown)
		sharedGate = common.ColRange(2*p.SharedExpert+p.Experts, 1)
	}
	p.Mix(x, outputs, shares, shared, sharedGate)
}
