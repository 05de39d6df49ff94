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
	probeTokens    = 256
	// probeCalibration is the most sequences that the probes are rounded against.
	probeCalibration = 16
	embeddingName    = "token_embd.weight"
)

// Sensitivities measures the divergence that each of a budget's matrices causes when it
// is rounded with error feedback. store holds the rounded matrices.
func (r Run) Sensitivities(ctx context.Context, budget *quantize.Budget, store quantize.Store) (map[string]quantize.Sensitivity, error) {
	plan, names, err := budget.Probe()
	if err != nil {
		return nil, err
	}
	held := probeSequences
	if experts, _ := r.Model.Metadata.Int(r.Model.Key("expert_count")); experts > 0 {
		// A token meets few experts, and one that is routed elsewhere weighs a lot.
		held *= 2
	}
	if len(r.Sequences) < 3 {
		return nil, errors.New("choosing types needs at least three sequences of calibration text: give more of it")
	}
	cut := max(len(r.Sequences)-held, len(r.Sequences)/2)
	rounding, measuring := r, r
	rounding.Sequences, measuring.Sequences = r.Sequences[:min(cut, probeCalibration)], nil
	for _, sequence := range r.Sequences[cut:] {
		measuring.Sequences = append(measuring.Sequences, sequence[:min(len(sequence), probeTokens)])
	}
	if err := rounding.Round(ctx, plan.Feedback(store)); err != nil {
		return nil, err
	}
	return measuring.measure(ctx, plan.Model, names)
}

// A probe is the hidden states of the model with one layer rounded, or one matrix that
// is in no layer. Each costs half a forward pass, so a layer's matrices share one.
type probe struct {
	hidden backend.Matrix
	// shares holds each matrix's part in the probe's divergence.
	shares map[string]quantize.Sensitivity
}

// A prober takes all probes through each layer while it is loaded.
type prober struct {
	Run
	rounded *tensor.Model
	stream  *engine.Stream
	probes  []*probe
	host    hostCopy
}

// modelWith returns the run's model with the named matrices rounded.
func (w *prober) modelWith(names ...string) *tensor.Model {
	model := w.Model.Clone()
	for _, name := range names {
		t, _ := w.rounded.Tensor(name)
		model.Tensors = append(slices.DeleteFunc(model.Tensors, func(t tensor.Tensor) bool {
			return t.Name == name || t.Name == tensor.ScaleName(name)
		}), t)
	}
	return model
}

// with runs f while the stream works on other hidden states.
func (w *prober) with(hidden backend.Matrix, f func() error) error {
	own := w.stream.Hidden
	defer func() { w.stream.Hidden = own }()
	w.stream.Hidden = hidden
	return f()
}

// fork starts a probe from a copy of hidden.
func (w *prober) fork(hidden backend.Matrix, shares map[string]quantize.Sensitivity) *probe {
	p := &probe{w.Device.NewMatrix(hidden.Rows, hidden.Cols), shares}
	w.Device.Copy(p.hidden, nil, hidden, nil)
	w.probes = append(w.probes, p)
	return p
}

func (r Run) measure(ctx context.Context, rounded *tensor.Model, names []string) (_ map[string]quantize.Sensitivity, err error) {
	w := &prober{Run: r, rounded: rounded}
	if w.stream, err = r.newStream(ctx, r.Model); err != nil {
		return nil, err
	}
	defer w.stream.Free()
	defer func() {
		for _, p := range w.probes {
			p.hidden.Free()
		}
	}()
	if slices.Contains(names, embeddingName) {
		embedded, err := r.newStream(ctx, w.modelWith(embeddingName))
		if err != nil {
			return nil, err
		}
		w.fork(embedded.Hidden, map[string]quantize.Sensitivity{embeddingName: {Probe: 1}})
		embedded.Free()
	}
	trunk := engine.BlockLayers(0, w.stream.Geometry().Blocks)
	done := r.counter(len(trunk))
	for _, id := range trunk {
		inLayer := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			block, rest := tensor.BlockOf(name)
			return block != id.Block || strings.HasPrefix(rest, "ffn_") != id.FeedForward
		})
		if err := w.layer(ctx, id, inLayer); err != nil {
			return nil, err
		}
		done()
	}
	if output := engine.OutputName(r.Model) + ".weight"; slices.Contains(names, output) {
		if output != embeddingName {
			w.fork(w.stream.Hidden, map[string]quantize.Sensitivity{output: {Probe: 1}})
		}
		if err := w.probeOutputInputs(output); err != nil {
			return nil, err
		}
	}
	return w.score(ctx)
}

// layer takes every probe through a layer, and starts one for the layer's matrices.
func (w *prober) layer(ctx context.Context, id engine.LayerID, names []string) error {
	started := w.probes
	var own *probe
	if len(names) > 0 {
		own = w.fork(w.stream.Hidden, nil)
	}
	// Sequences are shorter than any chunk, so no chunk needs another's history.
	err := w.eachChunk(ctx, w.stream, w.Model, id, func(layer *engine.Layer, chunk int) {
		w.stream.Advance(layer, chunk, nil)
		for _, p := range started {
			_ = w.with(p.hidden, func() error { w.stream.Advance(layer, chunk, nil); return nil })
		}
	})
	if own == nil || err != nil {
		return err
	}
	if own.shares, err = w.shareOut(ctx, id, own.hidden, names); err != nil {
		return err
	}
	return w.through(ctx, own.hidden, w.modelWith(names...), id, nil)
}

func (w *prober) through(ctx context.Context, hidden backend.Matrix, model *tensor.Model, id engine.LayerID, observe func(engine.Activation)) error {
	return w.with(hidden, func() error { return w.stream.Through(ctx, model, []engine.LayerID{id}, observe, nil) })
}

// score shares out each probe's mean divergence.
func (w *prober) score(ctx context.Context) (map[string]quantize.Sensitivity, error) {
	original, err := newHead(w.Device, w.stream, w.Model)
	if err != nil {
		return nil, err
	}
	defer original.free()
	// The first tokens have too little context to be typical.
	var scored []Stretch
	for i, sequence := range w.Sequences {
		scored = append(scored, Stretch{i, len(sequence) / 4, len(sequence)})
	}
	batches, tokens := w.batches(scored), 0
	references := make([][]float32, len(batches))
	for i, b := range batches {
		references[i], tokens = slices.Clone(original.logits(b)), tokens+len(b.next)
	}
	sensitivities := map[string]quantize.Sensitivity{}
	for _, p := range w.probes {
		h := original
		if output := engine.OutputName(w.Model) + ".weight"; p.shares[output].Probe > 0 {
			if h, err = newHead(w.Device, w.stream, w.modelWith(output)); err != nil {
				return nil, err
			}
			defer h.free()
		}
		var divergence float64
		for i, b := range batches {
			err := w.with(p.hidden, func() error {
				scores, err := compareRows(ctx, references[i], h.logits(b), b.next)
				for _, s := range scores {
					divergence += s.kl / float64(tokens)
				}
				return errors.Join(w.Device.Err(), err)
			})
			if err != nil {
				return nil, err
			}
		}
		for name, share := range p.shares {
			sum := sensitivities[name]
			sensitivities[name] = quantize.Sensitivity{Probe: sum.Probe + divergence*share.Probe, Inputs: sum.Inputs + divergence*share.Inputs}
		}
	}
	return sensitivities, nil
}
