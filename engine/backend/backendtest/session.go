package backendtest

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A session is one run of a case. Every run draws the same random inputs.
type session struct {
	backend.Backend
	random *rand.Rand
	// split is the batch size, or 0 for one batch.
	split     int
	results   []float32
	framed    []backend.Matrix
	resources []backend.Resource
	err       error
}

func newSession(b backend.Backend, split int) *session {
	return &session{Backend: b, random: rand.New(rand.NewPCG(1, 2)), split: split}
}

// Each matrix is a view with a frame around it, which must stay as it is.
const (
	frameCols  = 32
	frameValue = 12345
)

func (s *session) finish() ([]float32, error) {
	for i, m := range s.framed {
		all := s.download(m)
		for row := 1; row < m.Rows-1; row++ {
			fill(all[row*m.Cols+frameCols:][:m.Cols-2*frameCols], frameValue)
		}
		if at := slices.IndexFunc(all, func(v float32) bool { return v != frameValue }); at >= 0 {
			s.fail(fmt.Errorf("row %d, column %d lies outside matrix %d (%d×%d) and was set to %g",
				at/m.Cols-1, at%m.Cols-frameCols, i, m.Rows-2, m.Cols-2*frameCols, all[at]))
		}
	}
	for _, resource := range s.resources {
		resource.Free()
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	return s.results, s.err
}

func (s *session) fail(err error) { s.err = errors.Join(s.err, err) }

func fill(x []float32, value float32) {
	for i := range x {
		x[i] = value
	}
}

// own frees a resource when the session ends.
func (s *session) own(resource backend.Resource) backend.Resource {
	s.resources = append(s.resources, resource)
	return resource
}

// matrix uploads values as a strided view. The stride is a multiple of 32.
func (s *session) matrix(cols int, values []float32) backend.Matrix {
	rows := len(values) / cols
	whole := s.NewMatrix(rows+2, (cols+31)/32*32+2*frameCols)
	s.own(whole.Memory)
	s.Upload(whole, slices.Repeat([]float32{frameValue}, whole.Rows*whole.Cols))
	s.framed = append(s.framed, whole.ColRange(0, cols+2*frameCols))
	m := whole.RowRange(1, rows).ColRange(frameCols, cols)
	s.Upload(m, values)
	return m
}

func (s *session) noise(rows, cols int) backend.Matrix {
	return s.matrix(cols, s.normal(rows*cols, 0, 1))
}

func (s *session) normal(n int, mean, deviation float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = mean + deviation*float32(s.random.NormFloat64())
	}
	return values
}

func (s *session) download(m backend.Matrix) []float32 {
	values := make([]float32, m.Rows*m.Cols)
	s.Download(values, m)
	return values
}

// report adds a matrix to the results.
func (s *session) report(m backend.Matrix) { s.results = append(s.results, s.download(m)...) }

// batches yields the first row and the size of each batch.
func (s *session) batches(rows int) iter.Seq2[int, int] {
	size := s.split
	if size == 0 {
		size = rows
	}
	return func(yield func(first, n int) bool) {
		for first := 0; first < rows; first += size {
			if !yield(first, min(size, rows-first)) {
				return
			}
		}
	}
}

// part returns random weights with an RMS of about 1/16. Blocks have random bits,
// so they use every code and scale, and not just those that an encoder picks.
func (s *session) part(typ tensor.Type, shape ...int64) backend.Part {
	t := tensor.Tensor{Type: typ, Shape: shape}
	data := make([]byte, t.Bytes())
	if format, err := codec.FormatOf(typ); err == nil {
		for block := range slices.Chunk(data, int(typ.BlockBytes())) {
			s.randomBlock(format, block)
		}
	} else if _, err := codec.Encode(typ, s.normal(int(t.Values()), 0, 1.0/16), t.Cols(), data, codec.Options{}); err != nil {
		s.fail(err)
	}
	return backend.Part{Tensor: tensor.InMemory(typ.String(), typ, shape, data)}
}

func (s *session) randomBlock(format *codec.Format, dst []byte) {
	for i := range dst {
		dst[i] = byte(s.random.Uint32())
	}
	var block codec.Block
	format.Unpack(dst, &block)
	largest := int16(1)
	for g, scale := range block.GroupScales[:format.Groups()] {
		switch format.Type {
		case tensor.NVFP4:
			block.GroupScales[g] = scale & 31 // A quarter of these are subnormal.
		case tensor.MXFP4:
			block.GroupScales[g] = 120 + scale&3
		}
		largest = max(largest, scale, -scale)
	}
	span := float32(slices.Max(format.Levels)) - float32(slices.Min(format.Levels))
	block.Scale = (0.1 + 0.3*s.random.Float32()) / span / float32(largest)
	if !format.HasMin && s.random.IntN(2) == 0 {
		block.Scale = -block.Scale
	}
	if block.Min = block.Scale * span / 2; format.Groups() == 1 {
		block.Min = -block.Min
	}
	format.Pack(&block, dst)
}
