package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// An Embedding looks tokens up. The table stays in its file: a step reads so few
// of its rows that device memory is better spent on sequences.
type Embedding struct {
	table  tensor.Tensor
	values []float32
}

// NewEmbedding finds model's embedding table.
func NewEmbedding(model *tensor.Model, g *Geometry) (*Embedding, error) {
	l := loader{model: model, block: -1}
	table, _ := l.find(embeddingName, g.Vocabulary, g.Width)
	return &Embedding{table: table}, l.err
}

// Read fills dst with the embeddings of tokens, back to back.
func (e *Embedding) Read(ctx context.Context, dst []float32, tokens []int32) error {
	const tokensPerJob = 32
	width := int(e.table.Cols())
	return parallel.For(ctx, round.Blocks(len(tokens), tokensPerJob), func(job int) error {
		some := tokens[job*tokensPerJob : min((job+1)*tokensPerJob, len(tokens))]
		return codec.ReadRows(e.table.Gather(some), 0, int64(len(some)), dst[job*tokensPerJob*width:][:len(some)*width])
	})
}

// lookup is Read into a device's matrix.
func (e *Embedding) lookup(ctx context.Context, device backend.Backend, dst backend.Matrix, tokens []int32) error {
	e.values = slices.Grow(e.values[:0], dst.Rows*dst.Cols)[:dst.Rows*dst.Cols]
	err := e.Read(ctx, e.values, tokens)
	device.Upload(dst, e.values)
	return err
}

func (g *Geometry) checkTokens(tokens []int32) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= g.Vocabulary {
			return fmt.Errorf("token %d is outside the vocabulary of %d: use this model's own tokenizer", token, g.Vocabulary)
		}
	}
	return nil
}

// OutputName is the name, without ".weight", of the matrix that gives logits.
func OutputName(model *tensor.Model) string {
	if _, untied := model.Tensor("output.weight"); untied {
		return "output"
	}
	return "token_embd"
}

// An Output is a final norm and the matrix that turns its result into logits.
type Output struct {
	norm   backend.Matrix
	matrix projection
	resources
}

func loadOutput(device backend.Backend, g *Geometry, model *tensor.Model) (*Output, error) {
	l := &loader{device: device, model: model, block: -1}
	o := l.output(g)
	o.resources = l.owned
	return o, l.finish()
}

func (l *loader) output(g *Geometry) *Output {
	return &Output{norm: l.norm("output_norm", g.Width), matrix: l.projection(g.Width, matrixSpec{OutputName(l.model), g.Vocabulary})}
}

// logits puts the logits of hidden's rows into buffer and returns that view of it.
func (o *Output) logits(p *pass, buffer, hidden backend.Matrix) backend.Matrix {
	return p.multiply(buffer, p.normed(hidden, o.norm), o.matrix)
}
