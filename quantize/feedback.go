package quantize

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/quantize/solver"
	"github.com/ingot-build/ingot/tensor"
)

// FeedbackStep ends the origin step of a tensor that was rounded with error feedback.
// Such a tensor can be checked against its source, but not derived from it alone.
const FeedbackStep = " (error feedback)"

// A Store keeps rounded tensors until they are written out.
type Store interface {
	io.ReaderAt
	io.WriterAt
}

// A FileStore is the Store at a path. It needs no closing.
type FileStore string

// ReadAt implements io.ReaderAt.
func (s FileStore) ReadAt(p []byte, offset int64) (int, error) {
	return s.with((*os.File).ReadAt, p, offset)
}

// WriteAt implements io.WriterAt.
func (s FileStore) WriteAt(p []byte, offset int64) (int, error) {
	return s.with((*os.File).WriteAt, p, offset)
}

func (s FileStore) with(access func(*os.File, []byte, int64) (int, error), p []byte, offset int64) (int, error) {
	file, err := os.OpenFile(string(s), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return 0, err
	}
	n, err := access(file, p, offset)
	return n, errors.Join(err, file.Close())
}

// Feedback encodes a plan's tensors with the solver, one at a time.
type Feedback struct {
	plan  *Plan
	store Store
	end   int64
}

// Feedback starts to round the plan's tensors into store. Each that is done replaces
// its plainly encoded form in the plan's model.
func (p *Plan) Feedback(store Store) *Feedback {
	return &Feedback{plan: p, store: store}
}

// GroupValues returns the number of columns that share a scale in the named tensor,
// or 0 unless the plan encodes it in blocks.
func (f *Feedback) GroupValues(name string) int {
	if e := f.plan.encoders[name]; e != nil {
		if format, err := codec.FormatOf(e.typ); err == nil {
			return format.GroupValues
		}
	}
	return 0
}

// Round rounds one expert of the named tensor, or a plain matrix as expert 0, with a
// factor for GroupValues(name).
func (f *Feedback) Round(ctx context.Context, name string, expert int, factor *solver.Factor) error {
	e := f.plan.encoders[name]
	if e.stored == nil {
		e.stored = &stored{encoder: e, store: f.store, offset: f.end}
		f.end += e.typ.Bytes(e.source.Values())
	}
	if err := e.stored.round(ctx, int64(expert), factor); err != nil {
		return err
	}
	if e.stored.experts++; e.stored.experts < Experts(e.source.Tensor) {
		return nil
	}
	weight := e.source.Derive(e.typ.String()+FeedbackStep, e.stored)
	weight.Type = e.typ
	tensors := f.plan.Model.Tensors
	tensors[slices.IndexFunc(tensors, func(t tensor.Tensor) bool { return t.Name == name })] = weight
	return nil
}

// stored is the rows of a tensor that is encoded ahead of time.
type stored struct {
	encoder *encoder
	store   Store
	offset  int64
	// experts counts those that are done.
	experts int64
}

func (s *stored) at(row int64) int64 { return s.encoder.typ.Bytes(row * s.encoder.source.Cols()) }

func (s *stored) round(ctx context.Context, expert int64, factor *solver.Factor) error {
	// Pieces bound the memory that an output head takes.
	const pieceValues = 1 << 26
	source := s.encoder.source
	rows := source.ExpertRows()
	piece := min(max(pieceValues/source.Cols(), 1), rows)
	if factor.Coupled() {
		piece = rows
	}
	weights := make([]float32, piece*source.Cols())
	for first := int64(0); first < rows; first += piece {
		if err := s.roundPiece(ctx, expert*rows+first, weights[:min(piece, rows-first)*source.Cols()], factor); err != nil {
			return err
		}
	}
	return nil
}

// roundPiece fills weights with the rows from first on, and stores them rounded.
func (s *stored) roundPiece(ctx context.Context, first int64, weights []float32, factor *solver.Factor) error {
	e := s.encoder
	cols, rows := e.source.Cols(), int64(len(weights))/e.source.Cols()
	format, err := codec.FormatOf(e.typ)
	if err != nil {
		return err
	}
	opts, err := e.options(first / e.source.ExpertRows())
	if err != nil {
		return err
	}
	err = e.eachSlab(ctx, rows, func(at, n int64) error {
		slab := weights[at*cols:][:n*cols]
		if err := e.source.Read(first+at, slab); err != nil {
			return err
		}
		return Locate(e.source.Tensor, first+at, checkFinite(slab))
	})
	if err != nil {
		return err
	}
	rounded, err := factor.Round(ctx, weights, solver.GridOf(format, opts.TensorScale))
	if err != nil {
		return err
	}
	return e.eachSlab(ctx, rows, func(at, n int64) error {
		_, err := s.store.WriteAt(pack(format, rounded, at*cols, n*cols), s.offset+s.at(first+at))
		return err
	})
}

func (s *stored) ReadRows(first, n int64, dst []byte) error {
	_, err := s.store.ReadAt(dst[:s.at(n)], s.offset+s.at(first))
	return err
}

// MeasureRows is ReadRows, and sums the squares of the rows' errors and values.
func (s *stored) MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error) {
	if err := s.ReadRows(first, n, dst); err != nil {
		return 0, 0, err
	}
	e := s.encoder
	err = e.eachRun(first, n, func(row, count int64) error {
		opts, err := e.options(row / e.source.ExpertRows())
		if err != nil {
			return err
		}
		want, got := make([]float32, count*e.source.Cols()), make([]float32, count*e.source.Cols())
		if err := e.source.Read(row, want); err != nil {
			return err
		}
		err = codec.Decode(e.typ, dst[s.at(row-first):], got)
		scale := cmp.Or(opts.TensorScale, 1)
		for i, x := range want {
			missed := float64(float32(got[i]*scale) - x)
			squaredError += float64(missed * missed)
			squaredNorm += float64(float64(x) * float64(x))
		}
		return err
	})
	return squaredError, squaredNorm, err
}
