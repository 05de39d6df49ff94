package export

import (
	"encoding/binary"
	"math"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A matrix is one quantized Linear. It is written as two tensors, codes and scales,
// that come from one encoding.
type matrix struct {
	source tensor.Tensor
	scheme scheme
	// tensorScale is NVFP4's; matrices that vLLM fuses share it.
	tensorScale func() (float32, error)
	// encode makes a slab. Calibrating replaces it by a read of what was rounded.
	encode func(first, n int64) (*slab, error)
	// step ends the origin of the matrix's tensors.
	step string

	mu sync.Mutex
	// pending holds the slabs of which a half is still to be read.
	pending map[int64]*pendingSlab
}

func newMatrix(source tensor.Tensor, s scheme) *matrix {
	m := &matrix{source: source, scheme: s, pending: map[int64]*pendingSlab{}}
	m.encode = m.search
	return m
}

func (m *matrix) integers() codec.Integers {
	return codec.Integers{Bits: m.scheme.bits, GroupValues: m.scheme.group, ScaleType: m.source.Type}
}

// layout returns the type and the row length of a half.
func (m *matrix) layout(half int) (tensor.Type, int64) {
	cols := m.source.Cols()
	switch {
	case half == scalesHalf && m.scheme.nvfp4:
		return tensor.F8E4M3, cols / int64(m.scheme.group)
	case half == scalesHalf:
		return m.source.Type, cols / int64(m.scheme.group)
	case m.scheme.nvfp4:
		return tensor.U8, cols / 2
	}
	return tensor.I32, cols * int64(m.scheme.bits) / 32
}

func (m *matrix) rowBytes(half int) int64 {
	typ, cols := m.layout(half)
	return typ.Bytes(cols)
}

// search encodes rows with the codecs' search for scales.
func (m *matrix) search(first, n int64) (*slab, error) {
	s, cols := m.newSlab(n), m.source.Cols()
	err := m.source.WithRows(first, n, func(rows []byte) (err error) {
		if !m.scheme.nvfp4 {
			s.Stats, err = m.integers().Transcode(m.source.Type, rows, cols, s.halves[codesHalf], s.halves[scalesHalf], nil)
			return err
		}
		var options codec.Options
		if options.TensorScale, err = m.tensorScale(); err != nil {
			return err
		}
		blocks := make([]byte, tensor.NVFP4.Bytes(n*cols))
		if s.Stats, err = codec.Transcode(tensor.NVFP4, m.source.Type, rows, cols, blocks, options); err != nil {
			return err
		}
		return m.splitBlocks(s, blocks)
	})
	return s, quantize.Locate(m.source, first, err)
}

// splitBlocks moves GGUF's NVFP4 blocks into a slab.
func (m *matrix) splitBlocks(s *slab, blocks []byte) error {
	format, err := codec.FormatOf(tensor.NVFP4)
	if err != nil {
		return err
	}
	var b codec.Block
	values, size := int(tensor.NVFP4.BlockValues()), int(tensor.NVFP4.BlockBytes())
	for i := range len(blocks) / size {
		format.Unpack(blocks[i*size:], &b)
		m.integers().Pack(b.Codes[:values], s.halves[codesHalf][i*values/2:])
		for group, scale := range b.GroupScales[:format.Groups()] {
			s.halves[scalesHalf][i*format.Groups()+group] = byte(scale)
		}
	}
	return nil
}

// codeRows is the half whose receipt carries the error.
type codeRows struct{ *matrix }

func (r codeRows) ReadRows(first, n int64, dst []byte) error {
	_, err := r.read(codesHalf, first, n, dst)
	return err
}

func (r codeRows) MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error) {
	stats, err := r.read(codesHalf, first, n, dst)
	return stats.SquaredError, stats.SquaredNorm, err
}

// tensors lists what takes the place of the matrix's weight.
func (m *matrix) tensors() []tensor.Tensor {
	derive := func(suffix string, typ tensor.Type, shape []int64, rows tensor.RowReader) tensor.Tensor {
		t := m.source.Derive(strings.ToUpper(m.scheme.String())+m.step, rows)
		t.Name, t.Type, t.Shape = t.Name+suffix, typ, shape
		return t
	}
	half := func(suffix string, half int, rows tensor.RowReader) tensor.Tensor {
		typ, cols := m.layout(half)
		return derive(suffix, typ, []int64{m.source.RowCount(), cols}, rows)
	}
	last := derive("_shape", tensor.I64, []int64{2}, tensor.RowsFunc(func(_, _ int64, dst []byte) error {
		_, err := binary.Encode(dst, binary.LittleEndian, m.source.Shape)
		return err
	}))
	if m.scheme.nvfp4 {
		last = derive("_global_scale", tensor.F32, []int64{1}, tensor.RowsFunc(func(_, _ int64, dst []byte) error {
			scale, err := m.tensorScale()
			binary.LittleEndian.PutUint32(dst, math.Float32bits(1/scale))
			return err
		}))
	}
	return []tensor.Tensor{
		half("_packed", codesHalf, codeRows{m}),
		half("_scale", scalesHalf, tensor.RowsFunc(func(first, n int64, dst []byte) error {
			_, err := m.read(scalesHalf, first, n, dst)
			return err
		})),
		last,
	}
}

// shareTensorScale gives matrices the one tensor scale that suits them all.
func shareTensorScale(matrices []*matrix) {
	find := sync.OnceValues(func() (float32, error) {
		var largest float32
		for _, m := range matrices {
			found, err := quantize.AbsMax(m.source, 0, m.source.RowCount())
			if err != nil {
				return 0, err
			}
			largest = max(largest, found)
		}
		return codec.TensorScale(largest), nil
	})
	for _, m := range matrices {
		m.tensorScale = find
	}
}
