package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/round"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// The sizes of forms.cuh.
const (
	tileRows     = 16
	bandTiles    = 8
	bandRows     = tileRows * bandTiles
	stepCols     = 128
	rowInfoBytes = 12
)

// A form is a layout of weights on the GPU, with the file whose kernels read it.
type form struct {
	file string
	formLayout
}

// formLayout is repack.cu's Form. words is the size of 64 weights, in 4 bytes.
type formLayout struct{ family, bits, groups, offsets, words int32 }

const (
	float4Family = iota
	integerFamily
	tableFamily
	denseFamily
)

var (
	fp4Form  = &form{"matmul_fp4", formLayout{float4Family, 4, 2, 0, 9}}
	iq4Form  = &form{"matmul_iq4", formLayout{tableFamily, 4, 1, 0, 9}}
	int3Form = &form{"matmul_int3", formLayout{integerFamily, 3, 2, 1, 10}}
	int4Form = &form{"matmul_int4", formLayout{integerFamily, 4, 1, 1, 10}}
	int5Form = &form{"matmul_int5", formLayout{integerFamily, 5, 1, 1, 12}}
	int6Form = &form{"matmul_int6", formLayout{integerFamily, 6, 2, 0, 14}}
	int8Form = &form{"matmul_int8", formLayout{integerFamily, 8, 1, 0, 17}}
	halfForm = &form{"matmul_f16", formLayout{denseFamily, 16, 0, 0, 32}}

	forms = map[tensor.Type]*form{
		tensor.NVFP4: fp4Form, tensor.MXFP4: fp4Form,
		tensor.IQ4NL: iq4Form, tensor.IQ4XS: iq4Form,
		tensor.Q2K: int3Form, tensor.Q3K: int3Form,
		tensor.Q4_0: int4Form, tensor.Q4_1: int4Form, tensor.Q4K: int4Form,
		tensor.Q5_0: int5Form, tensor.Q5_1: int5Form, tensor.Q5K: int5Form,
		tensor.Q6K: int6Form, tensor.Q8_0: int8Form,
		tensor.F32: halfForm, tensor.F16: halfForm, tensor.BF16: halfForm,
	}
)

// stepBytes is the size of one step of one band.
func (f *form) stepBytes() int { return bandTiles * int(f.words) * 128 }

// weights are matrices that take the same input, or stacks of them.
type weights struct {
	*buffer
	matrices, steps int
	segments        []*segment
	// following is what came after these weights the last time, and so worth prefetching.
	following *weights
}

// A segment holds all parts of one form, each padded to whole tiles. One launch multiplies by it.
type segment struct {
	*form
	tiles       int
	data, infos gpu.Pointer
}

func (s *segment) bands() int { return round.Blocks(s.tiles, bandTiles) }

// A placement says where a part goes: its first tile, and its first output column.
type placement struct {
	backend.Part
	*segment
	rows, firstTile, firstColumn int
}

// NewWeights loads matrices that take the same input as one.
func (b *Backend) NewWeights(parts ...backend.Part) backend.Weights {
	w := &weights{matrices: 1, steps: round.Blocks(int(parts[0].Cols()), stepCols)}
	if len(parts[0].Shape) > 2 {
		w.matrices = int(parts[0].Shape[0])
		b.device.Prepare("experts")
	}
	placements, err := w.place(parts)
	b.fail(err)
	size := 0
	for _, s := range w.segments {
		b.device.Prepare(s.file)
		bands := w.matrices * s.bands()
		s.data = gpu.Pointer(size)
		s.infos = s.data.Add(bands * w.steps * s.stepBytes())
		size = int(s.infos) + bands*bandRows*rowInfoBytes
	}
	w.buffer = b.allocate(size)
	for _, s := range w.segments {
		s.data, s.infos = s.data+w.address, s.infos+w.address
	}
	for _, p := range placements {
		b.load(w, p)
	}
	// Kernels read weights without waiting for the kernel before them.
	b.fail(b.Err())
	return w
}

func (w *weights) place(parts []backend.Part) (placements []placement, err error) {
	column := 0
	for _, part := range parts {
		if forms[part.Type] == nil {
			if !codec.CanDecode(part.Type) {
				return nil, fmt.Errorf("tensor %s has type %v, which the engine cannot run: quantize the model to another", part.Name, part.Type)
			}
			part.Tensor = decoded(part.Tensor)
		}
		f := forms[part.Type]
		i := slices.IndexFunc(w.segments, func(s *segment) bool { return s.form == f })
		if i < 0 {
			i, w.segments = len(w.segments), append(w.segments, &segment{form: f})
		}
		s, rows := w.segments[i], int(part.RowCount())/w.matrices
		placements = append(placements, placement{part, s, rows, s.tiles, column})
		s.tiles, column = s.tiles+round.Blocks(rows, tileRows), column+rows
	}
	return placements, nil
}

// decoded returns t as F32.
func decoded(t tensor.Tensor) tensor.Tensor {
	floats := t
	floats.Type, floats.Rows = tensor.F32, tensor.RowsFunc(func(first, n int64, dst []byte) error {
		values := make([]float32, n*t.Cols())
		err := codec.ReadRows(t, first, n, values)
		copy(dst, gpu.Bytes(values))
		return err
	})
	return floats
}

// repackSource and repackTarget are repack.cu's Source and Target.
type (
	repackSource struct {
		data                               gpu.Pointer
		typ, blockValues, blockBytes, cols int32
	}
	repackTarget struct {
		weights, infos, scales, biases                      gpu.Pointer
		steps, matrixTiles                                  int32
		firstMatrix, firstTile, firstRow, firstColumn, rows int32
	}
)

// load streams a part to the GPU as it is stored, and repacks it there.
func (b *Backend) load(w *weights, p placement) {
	scales := p.Scale
	if len(scales) < w.matrices {
		scales = slices.Repeat(append(slices.Clip(scales), 1)[:1], w.matrices)
	}
	lists := b.putLists(gpu.Bytes(scales), gpu.Bytes(p.Bias))
	const maxGridY = 65535
	fit := max(stagingBytes/int(p.RowBytes())/tileRows, 1) * tileRows
	runRows, runMatrices := min(fit, p.rows), min(max(fit/max(p.rows, 1), 1), maxGridY)
	for matrix := 0; matrix < w.matrices; matrix += runMatrices {
		for row := 0; row < p.rows && b.err == nil; row += runRows {
			rows, matrices := min(runRows, p.rows-row), min(runMatrices, w.matrices-matrix)
			data := b.stage(p.Slice(int64(matrix*p.rows+row), int64(matrices*rows)))
			b.launch("repack.repack", gpu.Grid{X: round.Blocks(rows, tileRows), Y: matrices, Threads: 256},
				repackSource{data, int32(p.Type), int32(p.Type.BlockValues()), int32(p.Type.BlockBytes()), int32(p.Cols())},
				p.formLayout,
				repackTarget{
					p.data, p.infos, lists[0], lists[1], int32(w.steps), int32(p.bands() * bandTiles),
					int32(matrix), int32(p.firstTile + row/tileRows), int32(row), int32(p.firstColumn), int32(rows),
				})
		}
	}
}

// stage reads all of t, and returns where the next kernel finds it.
func (b *Backend) stage(t tensor.Tensor) gpu.Pointer {
	rowBytes := int(t.RowBytes())
	dst := b.reserve(&b.transfer, int(t.Bytes()))
	b.putPinned(dst, int(t.RowCount()), rowBytes, func(first int, rows []byte) error {
		return t.Rows.ReadRows(int64(first), int64(len(rows)/rowBytes), rows)
	})
	return dst
}

// WeightBytes is the GPU memory that a tensor takes, but for a little padding.
func WeightBytes(t tensor.Tensor) int64 {
	f := cmp.Or(forms[t.Type], halfForm)
	return t.RowCount() * int64(round.Blocks(int(t.Cols()), stepCols)*f.stepBytes()/bandRows+rowInfoBytes)
}
