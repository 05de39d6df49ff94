package quantize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// ErrQuantized refuses a source that has lost precision already.
var ErrQuantized = errors.New("quantizing it again adds a second error: start from the BF16 weights, or pass --allow-requantize (requantize: true in a recipe)")

// A Source is a matrix or a stack of experts, with the side tensor that multiplies it.
type Source struct {
	tensor.Tensor
	scaleCount int64
	scales     func() ([]float32, error)
}

// SourceOf finds a weight and its scale.
func SourceOf(model *tensor.Model, name string) (Source, bool) {
	t, found := model.Tensor(name)
	if scale, scaled := model.Tensor(tensor.ScaleName(name)); found && scaled {
		return newScaledSource(t, scale), true
	}
	return Source{Tensor: t}, found
}

func newScaledSource(t, scale tensor.Tensor) Source {
	t.Origin.Spans = slices.Concat(t.Origin.Spans, scale.Origin.Spans)
	return Source{t, scale.Values(), sync.OnceValues(func() ([]float32, error) { return codec.ReadAll(scale) })}
}

func (s Source) scaled() bool { return s.scales != nil }

// ExpertRows is the number of rows in each stacked matrix.
func (s Source) ExpertRows() int64 { return s.RowCount() / Experts(s.Tensor) }

// check says why s cannot be encoded as typ.
func (s Source) check(typ tensor.Type, requantize bool) error {
	switch {
	case !codec.CanDecode(s.Type):
		return fmt.Errorf("tensor %q is %s, which ingot cannot read: start from the BF16 weights", s.Name, s.Type)
	case s.scaled() && s.scaleCount != 1 && s.scaleCount != Experts(s.Tensor):
		return s.scaleMisfit()
	case requantize || !s.Type.IsQuantized() || !typ.IsQuantized():
		return nil
	case s.Type == typ:
		return fmt.Errorf("tensor %q is %s with a tensor scale that this file cannot keep; %w", s.Name, s.Type, ErrQuantized)
	}
	return fmt.Errorf("tensor %q is already %s; %w", s.Name, s.Type, ErrQuantized)
}

func (s Source) scaleMisfit() error {
	return fmt.Errorf("tensor %q has %d scales for %d matrices", s.Name, s.scaleCount, Experts(s.Tensor))
}

func (s Source) scale(expert int64) (float32, error) {
	switch {
	case !s.scaled():
		return 1, nil
	case s.scaleCount == 0:
		return 0, s.scaleMisfit()
	}
	scales, err := s.scales()
	if err != nil {
		return 0, err
	}
	return scales[expert%int64(len(scales))], nil
}

// Read fills dst with whole rows of one expert, from the stack's row first on.
func (s Source) Read(first int64, dst []float32) error {
	if err := codec.ReadRows(s.Tensor, first, int64(len(dst))/s.Cols(), dst); err != nil || !s.scaled() {
		return err
	}
	scale, err := s.scale(first / s.ExpertRows())
	for i := range dst {
		dst[i] *= scale
	}
	return err
}

// slabValues bounds the work of one codec call, so that its input stays in cache.
const slabValues = 1 << 18

// SlabRows is the number of t's rows to give to one codec call.
func SlabRows(t tensor.Tensor) int64 { return max(slabValues/t.Cols(), 1) }

// AbsMax returns the largest magnitude in n rows of t from row first on. It reads
// them on all cores, since every encoder of those rows waits for their tensor scale.
func AbsMax(t tensor.Tensor, first, n int64) (float32, error) {
	slab := SlabRows(t)
	largest := make([]float32, n/slab+1)
	err := parallel.Ranges(context.Background(), n, slab, func(at, count int64) error {
		return Locate(t, first+at, t.WithRows(first+at, count, func(stored []byte) (err error) {
			largest[at/slab], err = codec.AbsMax(t.Type, stored)
			return err
		}))
	})
	return slices.Max(largest), err
}

// Locate adds to a codec's complaint about the rows from first on where in t it is.
func Locate(t tensor.Tensor, first int64, err error) error {
	var bad *codec.ValueError
	if !errors.As(err, &bad) {
		return err
	}
	name := fmt.Sprintf("%q", t.Name)
	switch spans := t.Origin.Spans; {
	case len(spans) != 1:
	case spans[0].Tensor == t.Name:
		name += " in " + spans[0].File.Name()
	default:
		name = fmt.Sprintf("%s (%q in %s)", name, spans[0].Tensor, spans[0].File.Name())
	}
	return fmt.Errorf("tensor %s holds %g at row %d, column %d, which cannot be encoded: check the source's download, or the training run that made it",
		name, bad.Value, first+bad.Index/t.Cols(), bad.Index%t.Cols())
}

// Finite makes reading a float tensor fail on values that are not finite.
func Finite(t tensor.Tensor) tensor.Tensor {
	if !t.Type.IsFloat() {
		return t
	}
	source := t
	t.Rows = tensor.RowsFunc(func(first, n int64, dst []byte) error {
		if err := source.Rows.ReadRows(first, n, dst); err != nil {
			return err
		}
		_, err := codec.AbsMax(source.Type, dst[:n*source.RowBytes()])
		return Locate(source, first, err)
	})
	return t
}
