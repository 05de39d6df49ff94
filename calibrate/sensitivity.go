package calibrate

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

const (
	// The last probeSequences sequences, cut to probeTokens, are held out for measuring.
	probeSequences = 2
	probeTokens    = 128
	// probeCalibration is the most sequences that the probes are rounded against.
	probeCalibration = 16
	embeddingName    = "token_embd.weight"
)

// ChooseTypes measures the divergence that each matrix causes when it alone is rounded
// with error feedback, and spends the budget accordingly. store holds the probes.
func (r Run) ChooseTypes(ctx context.Context, budget *quantize.Budget, store quantize.Store) (opts quantize.Options, err error) {
	plan, names, err := budget.Probe()
	if err != nil {
		return opts, err
	}
	held := probeSequences
	if experts, _ := r.Model.Metadata.Int(r.Model.Key("expert_count")); experts > 0 {
		// A token meets few experts, and one that is routed elsewhere weighs a lot.
		held = max(held, min(4*held, len(r.Sequences)/2))
	}
	cut := len(r.Sequences) - held
	if cut < 1 {
		return opts, errors.New("choosing types needs at least three sequences of calibration text: give more of it")
	}
	rounding, measuring := r, r
	rounding.Sequences, measuring.Sequences = r.Sequences[:min(cut, probeCalibration)], nil
	for _, sequence := range r.Sequences[cut:] {
		measuring.Sequences = append(measuring.Sequences, sequence[:min(len(sequence), probeTokens)])
	}
	if err := rounding.Round(ctx, plan.Feedback(store)); err != nil {
		return opts, err
	}
	divergences, err := measuring.measure(ctx, plan.Model, names)
	if err != nil {
		return opts, err
	}
	return budget.Choose(ctx, divergences)
}

// A probe is the hidden states of the model with a few matrices rounded.
type probe struct {
	names  []string
	hidden backend.Matrix
}

// partners are probed together, since each probe costs half a forward pass. Their
// products are multiplied with each other, or are small.
var partners = strings.NewReplacer("attn_k.", "attn_q.", "ffn_up", "ffn_gate", "ssm_alpha", "ssm_beta")

func newProbes(names []string) (probes []*probe) {
	for _, name := range names {
		i := slices.IndexFunc(probes, func(p *probe) bool { return partners.Replace(p.names[0]) == partners.Replace(name) })
		if i < 0 {
			i, probes = len(probes), append(probes, &probe{})
		}
		probes[i].names = append(probes[i].names, name)
	}
	return probes
}

// in reports whether the probe's matrices belong to the layer.
func (p *probe) in(id engine.LayerID) bool {
	block, rest := tensor.BlockOf(p.names[0])
	return block == id.Block && strings.HasPrefix(rest, "ffn_") == id.FeedForward
}

// A prober takes all probes through each layer while it is loaded.
type prober struct {
	Run
	rounded *tensor.Model
	stream  *engine.Stream
	probes  []*probe
}

// modelOf returns the run's model with p's matrices rounded.
func (w *prober) modelOf(p *probe) *tensor.Model {
	model := w.Model.Clone()
	for _, name := range p.names {
		t, _ := w.rounded.Tensor(name)
		model.Tensors = append(slices.DeleteFunc(model.Tensors, func(t tensor.Tensor) bool {
			return t.Name == name || t.Name == tensor.ScaleName(name)
		}), t)
	}
	return model
}

// with runs f while the stream works on p's hidden states.
func (w *prober) with(p *probe, f func()) {
	w.stream.Hidden, p.hidden = p.hidden, w.stream.Hidden
	f()
	w.stream.Hidden, p.hidden = p.hidden, w.stream.Hidden
}

// fork starts p from a copy of hidden.
func (w *prober) fork(p *probe, hidden backend.Matrix) {
	p.hidden = w.Device.NewMatrix(hidden.Rows, hidden.Cols)
	w.Device.Copy(p.hidden, nil, hidden, nil)
}

func (r Run) measure(ctx context.Context, rounded *tensor.Model, names []string) (divergences map[string]float64, err error) {
	w := &prober{Run: r, rounded: rounded, probes: newProbes(names)}
	if w.stream, err = r.newStream(ctx, r.Model); err != nil {
		return nil, err
	}
	defer w.stream.Free()
	defer func() {
		for _, p := range w.probes {
			p.hidden.Free()
		}
	}()
	if i := slices.IndexFunc(w.probes, func(p *probe) bool { return p.names[0] == embeddingName }); i >= 0 {
		embedded, err := r.newStream(ctx, w.modelOf(w.probes[i]))
		if err != nil {
			return nil, err
		}
		w.fork(w.probes[i], embedded.Hidden)
		embedded.Free()
	}
	trunk := engine.BlockLayers(0, w.stream.Geometry().Blocks)
	done := r.counter(len(trunk))
	for _, id := range trunk {
		if err := w.layer(ctx, id); err != nil {
			return nil, err
		}
		done()
	}
	return w.score(ctx)
}

func (w *prober) layer(ctx context.Context, id engine.LayerID) (err error) {
	var started []*probe
	for _, p := range w.probes {
		if !p.hidden.Empty() {
			started = append(started, p)
		} else if p.in(id) {
			w.fork(p, w.stream.Hidden)
			if w.with(p, func() { err = w.stream.Through(ctx, w.modelOf(p), []engine.LayerID{id}, nil, nil) }); err != nil {
				return err
			}
		}
	}
	// Sequences are shorter than any chunk, so no chunk needs another's history.
	return w.eachChunk(ctx, w.stream, w.Model, id, func(layer *engine.Layer, chunk int) {
		w.stream.Advance(layer, chunk, nil)
		for _, p := range started {
			w.with(p, func() { w.stream.Advance(layer, chunk, nil) })
		}
	})
}

// score gives each matrix of a probe an equal share of its mean divergence.
func (w *prober) score(ctx context.Context) (map[string]float64, error) {
	original, err := newHead(w.Device, w.stream, w.Model)
	if err != nil {
		return nil, err
	}
	defer original.free()
	// The first tokens have too little context to be typical.
	var scored []Stretch
	for i, sequence := range w.Sequences {
		scored = append(scored, Stretch{i, len(sequence) / 8, len(sequence)})
	}
	batches, tokens := w.batches(scored), 0
	references := make([][]float32, len(batches))
	for i, b := range batches {
		references[i], tokens = slices.Clone(original.logits(b)), tokens+len(b.next)
	}
	divergences := map[string]float64{}
	for _, p := range w.probes {
		h := original
		if p.names[0] == engine.OutputName(w.Model)+".weight" {
			if h, err = newHead(w.Device, w.stream, w.modelOf(p)); err != nil {
				return nil, err
			}
			defer h.free()
		}
		if p.hidden.Empty() {
			w.fork(p, w.stream.Hidden)
		}
		for i, b := range batches {
			var scores []score
			w.with(p, func() { scores, err = compareRows(ctx, references[i], h.logits(b), b.next) })
			if err := errors.Join(w.Device.Err(), err); err != nil {
				return nil, err
			}
			for _, s := range scores {
				for _, name := range p.names {
					divergences[name] += s.kl / float64(tokens*len(p.names))
				}
			}
		}
	}
	return divergences, nil
}
