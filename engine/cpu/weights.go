package cpu

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// weights are parts repacked into panels: groups of outputs, interleaved so that
// each output is one lane of a vector.
type weights struct {
	*allocation
	parts                    []part
	inputs, outputs, experts int
}

type part struct {
	// layout is nil for floats, which have an element instead.
	layout  *matrix.Layout
	element matrix.Element
	// first is the column of the product that the part starts at.
	first, outputs int
	// Each expert has panels panels of lanes outputs, the last filled up with zeros.
	panels, lanes, panelBytes int
	data                      []byte
	// scales has one factor for each expert.
	scales, bias []float32
}

func (p *part) panel(expert, i int) []byte {
	return p.data[(expert*p.panels+i)*p.panelBytes:][:p.panelBytes]
}

// NewWeights implements backend.Linear.
func (b *Backend) NewWeights(parts ...backend.Part) backend.Weights {
	w := &weights{}
	size := 0
	for _, source := range parts {
		if err := b.addPart(w, source); err != nil {
			b.fail(fmt.Errorf("tensor %q: %w", source.Name, err))
			break
		}
		size += w.partBytes(len(w.parts) - 1)
	}
	w.allocation = b.allocate(size)
	for i, at := 0, 0; i < len(parts) && b.err == nil; i++ {
		w.parts[i].data = w.bytes[at:]
		at += w.partBytes(i)
		b.fail(b.load(&w.parts[i], w.experts, parts[i].Tensor))
	}
	return w
}

func (w *weights) partBytes(i int) int {
	return round.Up(w.experts*w.parts[i].panels*w.parts[i].panelBytes, cacheLine)
}

func (b *Backend) addPart(w *weights, source backend.Part) error {
	inputs, experts := int(source.Cols()), 1
	if len(source.Shape) == 3 {
		experts = int(source.Shape[0])
	}
	if len(w.parts) == 0 {
		w.inputs, w.experts = inputs, experts
	}
	p := part{first: w.outputs, outputs: int(source.RowCount()) / max(experts, 1), bias: slices.Clone(source.Bias)}
	switch {
	case !codec.CanDecode(source.Type):
		return fmt.Errorf("%s: %w", source.Type, codec.ErrUnsupported)
	case inputs == 0 || inputs%max(matrix.RunValues, int(source.Type.BlockValues())) != 0:
		return fmt.Errorf("rows of %d values are not whole blocks of %s and a multiple of %d", inputs, source.Type, matrix.RunValues)
	case inputs != w.inputs || experts != w.experts:
		return fmt.Errorf("shape %v does not go with %d inputs and %d experts", source.Shape, w.inputs, w.experts)
	case len(source.Scale) > 1 && len(source.Scale) != experts, len(p.bias) > 0 && len(p.bias) != p.outputs:
		return errors.New("its scale or bias has the wrong length")
	}
	factor := b.chooseLayout(&p, source.Type, inputs)
	p.panels = round.Blocks(p.outputs, p.lanes)
	p.scales = slices.Repeat([]float32{factor}, experts)
	for i := 0; len(source.Scale) > 0 && i < experts; i++ {
		p.scales[i] *= source.Scale[i%len(source.Scale)]
	}
	w.parts, w.outputs = append(w.parts, p), w.outputs+p.outputs
	return nil
}

// chooseLayout returns the factor that products in that layout still need.
func (b *Backend) chooseLayout(p *part, typ tensor.Type, inputs int) (factor float32) {
	format, err := codec.FormatOf(typ)
	if err != nil {
		p.element = map[tensor.Type]matrix.Element{tensor.BF16: matrix.BrainPairs, tensor.F16: matrix.Half, tensor.F8E4M3: matrix.Half}[typ]
		p.lanes = b.kernels.FloatPanel
		p.panelBytes = p.element.Lines(inputs) * p.element.LineBytes(p.lanes)
		return 1
	}
	form := matrix.Form{Levels: format.Levels, GroupValues: format.GroupValues, HasMin: format.HasMin}
	const doubledLevels = 0.5
	factor = 1
	switch {
	case typ == tensor.NVFP4:
		form.Scales, factor = matrix.E4M3Scales, doubledLevels
	case typ == tensor.MXFP4:
		form.Scales, factor = matrix.E8M0Scales, doubledLevels
	case format.Groups() > 1:
		form.Scales = matrix.NestedScales
	}
	p.layout, p.lanes = b.kernels.NewLayout(form), b.kernels.BlockPanel
	p.panelBytes = p.layout.PanelBytes(inputs)
	return factor * p.layout.Factor
}

// load reads and repacks a part, some panels to a job.
func (b *Backend) load(p *part, experts int, source tensor.Tensor) error {
	const jobRows = 64
	rowBytes, jobs := int(source.RowBytes()), round.Blocks(p.outputs, jobRows)
	var failure error
	var once sync.Once
	b.pool.run(experts*jobs, func(w *worker, job int) {
		expert, first := job/jobs, job%jobs*jobRows
		rows := min(jobRows, p.outputs-first)
		stored := w.bytes.take(rows * rowBytes)
		err := source.Rows.ReadRows(int64(expert*p.outputs+first), int64(rows), stored)
		for row := 0; row < rows && err == nil; row += p.lanes {
			panelRows := stored[row*rowBytes : min(row+p.lanes, rows)*rowBytes]
			err = b.repack(w, p, p.panel(expert, (first+row)/p.lanes), source, panelRows)
		}
		if err != nil {
			once.Do(func() { failure = err })
		}
	})
	return failure
}

func (b *Backend) repack(w *worker, p *part, panel []byte, source tensor.Tensor, stored []byte) error {
	cols, rows := int(source.Cols()), len(stored)/int(source.RowBytes())
	switch {
	case p.layout != nil:
		return repackBlocks(p.layout, panel, source, stored)
	case p.element != matrix.Half:
		words := p.element.Lines(cols)
		b.kernels.Transpose(matrix.View[uint32](panel), p.lanes, matrix.View[uint32](stored), words, rows, words)
		return nil
	}
	halves := matrix.View[uint16](stored)
	if source.Type != tensor.F16 {
		values := w.floats[0].take(rows * cols)
		if err := codec.Decode(source.Type, stored, values); err != nil {
			return err
		}
		halves = w.halves.take(len(values))
		b.kernels.ToHalf(halves, values)
	}
	lines := matrix.View[uint16](panel)
	for start := 0; start < cols; start += matrix.RunValues {
		for row := range rows {
			scatter(lines[start*p.lanes+row:], p.lanes, halves[row*cols+start:][:matrix.RunValues])
		}
	}
	return nil
}

func scatter(dst []uint16, stride int, src []uint16) {
	for i, v := range src {
		dst[i*stride] = v
	}
}

func repackBlocks(layout *matrix.Layout, panel []byte, source tensor.Tensor, stored []byte) error {
	format, err := codec.FormatOf(source.Type)
	if err != nil {
		return err
	}
	cols, rowBytes := int(source.Cols()), int(source.RowBytes())
	blockValues, blockBytes := int(source.Type.BlockValues()), int(source.Type.BlockBytes())
	var unpacked codec.Block
	block := matrix.Block{GroupScales: unpacked.GroupScales[:], GroupMins: unpacked.GroupMins[:], Codes: unpacked.Codes[:blockValues]}
	for col, start := 0, 0; col < cols; col, start = col+blockValues, start+blockBytes {
		for lane, at := 0, start; at < len(stored); lane, at = lane+1, at+rowBytes {
			format.Unpack(stored[at:], &unpacked)
			block.Scale, block.Min = unpacked.Scale, unpacked.Min
			layout.Put(panel, lane, col, &block)
		}
	}
	return nil
}
