package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// A Stream takes fixed sequences through a model one layer at a time and keeps
// only their hidden states, so memory follows the largest layer. Streams on one
// device can share layers, and a layer may come from any model of the same
// geometry, such as a quantized twin.
type Stream struct {
	// Hidden holds the sequences' rows back to back.
	Hidden backend.Matrix
	// Chunks cover those rows in order. Equal sequences give equal chunks.
	Chunks []Chunk

	pass         *pass
	sequences    [][]int32
	embedding    *Embedding
	pages, slots int
	// joined is room for one chunk of the head's input.
	joined backend.Matrix
}

// A Chunk is the rows that run together: whole sequences, or part of a long one.
type Chunk struct {
	First, Rows int
	spans       []backend.Span
}

// NewStream embeds sequences with model's table.
func NewStream(ctx context.Context, device backend.Backend, model *tensor.Model, sequences [][]int32) (*Stream, error) {
	g, err := ReadGeometry(model)
	if err != nil {
		return nil, err
	}
	s := &Stream{sequences: sequences}
	if s.embedding, err = NewEmbedding(model, &g); err != nil {
		return nil, err
	}
	var tokens []int32
	for i, sequence := range sequences {
		if len(sequence) > g.Context {
			return nil, fmt.Errorf("sequence %d has %d tokens, and the model's context is %d: shorten it", i+1, len(sequence), g.Context)
		}
		tokens = append(tokens, sequence...)
	}
	if len(tokens) == 0 {
		return nil, errors.New("there are no tokens to run: give some text")
	}
	if err := g.checkTokens(tokens); err != nil {
		return nil, err
	}
	rows := min(len(tokens), limitsOf(device).promptRows)
	s.cut(rows)
	s.pass, s.Hidden, s.joined = newPass(device, &g, rows), device.NewMatrix(len(tokens), g.Width), device.NewMatrix(rows, g.Width)
	for i, c := range s.Chunks {
		if err := s.embedding.lookup(ctx, device, s.rows(i), tokens[c.First:][:c.Rows]); err != nil {
			s.Free()
			return nil, err
		}
	}
	return s, nil
}

// cut packs the sequences into chunks of at most rows rows. Each chunk numbers
// its pages and slots from 0, and a long sequence goes on first in the next.
func (s *Stream) cut(rows int) {
	var open Chunk
	pages := 0
	flush := func() {
		if open.Rows > 0 {
			s.Chunks = append(s.Chunks, open)
			open = Chunk{First: open.First + open.Rows}
		}
	}
	for _, sequence := range s.sequences {
		if open.Rows+len(sequence) > rows || open.Rows == 0 {
			flush()
			pages = 0
		}
		slot := int32(len(open.spans))
		span := backend.Span{Load: slot, Store: []int32{slot}}
		for range pagesFor(len(sequence)) {
			span.Pages, pages = append(span.Pages, int32(pages)), pages+1
		}
		s.pages, s.slots = max(s.pages, pages), max(s.slots, int(slot)+1)
		for ; span.Position < len(sequence); span.Position += span.Rows {
			if span.Position > 0 {
				flush()
			}
			span.Rows = min(rows, len(sequence)-span.Position)
			open.spans, open.Rows = append(open.spans, span), open.Rows+span.Rows
		}
	}
	flush()
}

// Geometry is that of the stream's model.
func (s *Stream) Geometry() *Geometry { return s.pass.Geometry }

// Free frees the stream's memory, but not the layers that it loaded.
func (s *Stream) Free() {
	s.pass.free()
	s.Hidden.Free()
	s.joined.Free()
}

func (s *Stream) rows(chunk int) backend.Matrix {
	return s.Hidden.RowRange(s.Chunks[chunk].First, s.Chunks[chunk].Rows)
}

// Load loads one of model's layers. The caller frees it.
func (s *Stream) Load(model *tensor.Model, id LayerID) (*Layer, error) {
	return loadLayer(s.pass.Backend, s.pass.Geometry, model, id)
}

// Advance takes a chunk through a layer. A layer's chunks go in order, from 0.
// observe, if set, sees the input of each product.
func (s *Stream) Advance(layer *Layer, chunk int, observe func(Activation)) {
	if _, ready := s.pass.states[layer]; !ready {
		s.pass.freeStates()
		s.pass.addState(layer, s.pages, s.slots)
	}
	s.pass.observe = observe
	s.pass.SetBatch(s.Chunks[chunk].spans)
	s.pass.run(s.rows(chunk), layer)
}

// Through loads each of model's listed layers in turn and takes every chunk
// through it. done, if set, is called after each layer.
func (s *Stream) Through(ctx context.Context, model *tensor.Model, ids []LayerID, observe func(Activation), done func()) error {
	for _, id := range ids {
		layer, err := s.Load(model, id)
		if err != nil {
			return err
		}
		for chunk := 0; chunk < len(s.Chunks) && ctx.Err() == nil; chunk++ {
			s.Advance(layer, chunk, observe)
		}
		layer.Free()
		if err := errors.Join(ctx.Err(), s.pass.Err()); err != nil {
			return err
		}
		if done != nil {
			done()
		}
	}
	return nil
}

// LoadOutput loads model's final norm and output matrix. The caller frees them.
func (s *Stream) LoadOutput(model *tensor.Model) (*Output, error) {
	return loadOutput(s.pass.Backend, s.pass.Geometry, model)
}

// Logits fills dst with the logits of as many rows of Hidden, from first on.
func (s *Stream) Logits(dst backend.Matrix, output *Output, first int) {
	s.pass.MatMul(dst, s.pass.normed(s.Hidden.RowRange(first, dst.Rows), output.norm), output.matrix.weights)
}

// ObserveOutput shows observe each chunk's input to model's output matrix,
// without loading that matrix.
func (s *Stream) ObserveOutput(model *tensor.Model, observe func(Activation)) error {
	l := &loader{device: s.pass.Backend, model: model, block: -1}
	norm := l.norm("output_norm", s.pass.Width)
	if err := l.finish(); err != nil {
		return err
	}
	defer l.owned.Free()
	s.pass.observe = observe
	for chunk := range s.Chunks {
		s.pass.show(s.pass.normed(s.rows(chunk), norm), Activation{Weights: []string{OutputName(model) + ".weight"}})
	}
	return s.pass.Err()
}

// EnterHead turns the trunk's last hidden states into the inputs of model's MTP
// block, whose layers can then follow. Row i joins its state with the token of
// row i+1; a sequence's last row, which has none, repeats its own.
func (s *Stream) EnterHead(ctx context.Context, model *tensor.Model, convention Convention, observe func(Activation)) error {
	convention, err := convention.For(model)
	if err != nil {
		return err
	}
	p := s.pass
	l := &loader{device: p.Backend, model: model, block: p.Blocks}
	join := loadJoin(l, p.Geometry)
	l.block = -1
	finalNorm := l.norm("output_norm", p.Width)
	if err := l.finish(); err != nil {
		return err
	}
	defer l.owned.Free()

	var next []int32
	for _, sequence := range s.sequences {
		if len(sequence) > 0 {
			next = append(append(next, sequence[1:]...), sequence[len(sequence)-1])
		}
	}
	p.observe = observe
	for i, c := range s.Chunks {
		x := s.joined.RowRange(0, c.Rows)
		if err := s.embedding.lookup(ctx, p.Backend, x, next[c.First:][:c.Rows]); err != nil {
			return err
		}
		join.forward(p, x, s.rows(i), finalNorm, convention)
		p.Copy(s.rows(i), nil, x, nil)
	}
	return p.Err()
}
