package convert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A Stored is a weight in a checkpoint's layout, as floats under full names.
type Stored struct {
	Weight
	// Parts is the one tensor, or for a stack a matrix for each expert.
	Parts []tensor.Tensor
	// FourBit marks a weight whose floats were expanded from INT4 or NVFP4.
	FourBit bool
}

// Floats returns the weights of the trunk and of any head without converting them.
// Matrices have the given type: packed ones are expanded, and fused experts cut apart.
// dropped names the stored tensors that no weight needs.
func (c *Checkpoint) Floats(typ tensor.Type) (all []Stored, dropped []string, err error) {
	stored, weights := c.Part(Trunk), c.Config.TrunkWeights()
	if head := c.Part(Head); head != nil {
		stored, weights = append(stored, head...), append(weights, c.Config.HeadWeights()...)
	}
	m := newMapper(c.Config, nil, stored)
	if err := m.convert(weights); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", c.Folder.Name(), err)
	}
	for _, w := range weights {
		if pieces, which := m.find(w); pieces != nil {
			all = append(all, Stored{w, w.floats(pieces, which, typ), slices.ContainsFunc(pieces, piece.isFourBit)})
		}
	}
	return all, m.dropped, nil
}

func (w Weight) floats(pieces []piece, which int64, typ tensor.Type) (parts []tensor.Tensor) {
	for _, p := range pieces {
		switch {
		case p.packed != nil:
			parts = append(parts, p.packed.expand(typ))
		case len(w.Shape) > 1:
			parts = append(parts, cast(p.Tensor, typ))
		default:
			parts = append(parts, p.Tensor)
		}
	}
	wrapper := strings.TrimSuffix(pieces[0].Name, ShortName(pieces[0].Name))
	if !w.IsStack() {
		parts[0].Name = wrapper + w.Name
		return parts
	}
	if fused := parts[0]; len(fused.Shape) == len(w.Shape) {
		parts = parts[:0]
		for expert := range w.Shape[0] {
			parts = append(parts, expertOf(fused, expert, max(which, 0)*w.Shape[1], w.Shape[1]))
		}
	}
	for expert := range parts {
		parts[expert].Name = wrapper + w.Expert(int64(expert))
	}
	return parts
}

// expertOf cuts rows of one expert from a fused stack. Where the stack is stored
// plainly, the origin narrows to them, so that they are read in file order.
func expertOf(fused tensor.Tensor, expert, first, rows int64) tensor.Tensor {
	first += expert * fused.Shape[1]
	t := rowRange(fused, first, rows)
	if len(t.Origin.Spans) == 1 {
		t.Origin.Spans = slices.Clone(t.Origin.Spans)
		span := &t.Origin.Spans[0]
		rowBytes := span.Size / fused.RowCount()
		span.Offset, span.Size = span.Offset+first*rowBytes, rows*rowBytes
	}
	return t
}

// SourceRow is the checkpoint's row that conversion puts at row i of a matrix.
func (w Weight) SourceRow(i int64) int64 { return sourceOf(w.rows, i) }

// SourceColumn is the same for columns.
func (w Weight) SourceColumn(i int64) int64 { return sourceOf(w.columns, i) }

func sourceOf(o *order, i int64) int64 {
	if o == nil {
		return i
	}
	return o.of(i)
}
