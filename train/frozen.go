package train

import (
	"context"
	"errors"
	"math"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// frozen is what training reads of the trunk and never changes.
type frozen struct {
	norm, output backend.Matrix
	// turns holds the rotary cosines and sines of each position.
	turns     backend.Matrix
	embedding *engine.Embedding
}

func (f *frozen) load(ctx context.Context, device backend.Backend, model *tensor.Model, g *engine.Geometry) (err error) {
	if f.embedding, err = engine.NewEmbedding(model, g); err != nil {
		return err
	}
	f.norm, f.output = device.NewMatrix(1, g.Width), device.NewMatrix(g.Vocabulary, g.Width)

	frequencies := g.Attention.Frequencies
	f.turns = device.NewMatrix(window+MaxDepth, 2*len(frequencies))
	turns := make([]float32, f.turns.Rows*f.turns.Cols)
	for position := range f.turns.Rows {
		row := turns[position*f.turns.Cols:]
		for i, frequency := range frequencies {
			sin, cos := math.Sincos(float64(position) * float64(frequency))
			row[i], row[len(frequencies)+i] = float32(cos), float32(sin)
		}
	}
	device.Upload(f.turns, turns)
	return errors.Join(
		uploadTensor(ctx, device, f.norm, model, "output_norm.weight"),
		uploadTensor(ctx, device, f.output, model, engine.OutputName(model)+".weight"),
	)
}

func (f *frozen) free() {
	for _, m := range []backend.Matrix{f.norm, f.output, f.turns} {
		m.Free()
	}
}
