package graft

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A KeyChange is a metadata key whose values differ. A missing value is nil.
type KeyChange struct {
	Key  string
	A, B any
}

// DiffMetadata lists the keys that differ: a's in order, then those that only b has.
func DiffMetadata(a, b tensor.Metadata) (changes []KeyChange) {
	for _, entry := range a {
		if other, _ := tensor.Lookup[any](b, entry.Key); !reflect.DeepEqual(entry.Value, other) {
			changes = append(changes, KeyChange{entry.Key, entry.Value, other})
		}
	}
	for _, entry := range b {
		if _, shared := tensor.Lookup[any](a, entry.Key); !shared {
			changes = append(changes, KeyChange{entry.Key, nil, entry.Value})
		}
	}
	return changes
}

// A TensorDiff says how far b's tensor lies from a's, with tensor scales applied.
type TensorDiff struct {
	Name  string      `json:"name"`
	TypeA tensor.Type `json:"type_a"`
	TypeB tensor.Type `json:"type_b"`
	// Identical tensors have the same type, bytes and tensor scale.
	Identical bool `json:"identical"`
	// Unmeasured gives the reason when tensors differ and the errors are unknown.
	Unmeasured string `json:"unmeasured,omitempty"`
	// RelativeError is the RMS difference over a's RMS value, or 1 if only a is all zeros.
	RelativeError float64 `json:"relative_error"`
	MaxError      float64 `json:"max_error"`
}

// DiffTensors measures each tensor that both models hold in the same shape. It
// reads them once or twice, on all cores, and reports a's bytes to done as it goes.
func DiffTensors(ctx context.Context, a, b *tensor.Model, done func(bytes int64)) ([]TensorDiff, error) {
	diffs := []TensorDiff{}
	for _, t := range a.Tensors {
		if other, shared := b.Tensor(t.Name); shared && tensor.SameShape(t.Shape, other.Shape) {
			diff, err := diffTensor(ctx, a, b, t.Name)
			if err != nil {
				return nil, err
			}
			diffs = append(diffs, diff)
		}
		done(t.Bytes())
	}
	return diffs, nil
}

func diffTensor(ctx context.Context, modelA, modelB *tensor.Model, name string) (diff TensorDiff, err error) {
	a, _ := quantize.SourceOf(modelA, name)
	b, _ := quantize.SourceOf(modelB, name)
	diff = TensorDiff{Name: name, TypeA: a.Type, TypeB: b.Type}
	scaleA, _ := modelA.Tensor(tensor.ScaleName(name))
	scaleB, _ := modelB.Tensor(tensor.ScaleName(name))
	if diff.Identical, err = sameBytes(ctx, scaleA, scaleB); diff.Identical {
		diff.Identical, err = sameBytes(ctx, a.Tensor, b.Tensor)
	}
	if err != nil || diff.Identical {
		return diff, err
	}
	if !codec.CanDecode(a.Type) || !codec.CanDecode(b.Type) || a.Cols() != b.Cols() || min(a.Values(), scaleA.Values(), scaleB.Values()) == 0 {
		diff.Unmeasured = "ingot cannot decode them"
		return diff, nil
	}
	total, err := measure(ctx, a, b)
	switch {
	case math.IsNaN(total.SquaredError) || math.IsInf(total.SquaredError, 0):
		diff.Unmeasured = "they hold NaN or infinity"
	case total.SquaredNorm == 0 && total.SquaredError > 0:
		diff.RelativeError, diff.MaxError = 1, total.largest
	default:
		diff.RelativeError, diff.MaxError = total.RelativeError(), total.largest
	}
	return diff, err
}

// pieceValues keeps both sides of a piece in a core's cache.
const pieceValues = 1 << 16

// inPieces calls job for runs of rows that never span two experts.
func inPieces(ctx context.Context, t tensor.Tensor, job func(first, n int64) error) error {
	experts := quantize.Experts(t)
	expertRows, rows := t.RowCount()/experts, max(pieceValues/t.Cols(), 1)
	each := (expertRows + rows - 1) / rows
	return parallel.For(ctx, int(each*experts), func(i int) error {
		at := int64(i) % each * rows
		return job(int64(i)/each*expertRows+at, min(rows, expertRows-at))
	})
}

var errDiffers = errors.New("the bytes differ")

// sameBytes also takes the zero Tensor, which equals only itself.
func sameBytes(ctx context.Context, a, b tensor.Tensor) (bool, error) {
	switch {
	case a.Rows == nil || b.Rows == nil:
		return a.Rows == nil && b.Rows == nil, nil
	case a.Type != b.Type || a.Values() != b.Values():
		return false, nil
	case a.Values() == 0:
		return true, nil
	case a.Cols() != b.Cols():
		ours, errA := a.ReadAll()
		theirs, errB := b.ReadAll()
		return bytes.Equal(ours, theirs), cmp.Or(errA, errB)
	}
	err := inPieces(ctx, a, func(first, n int64) error {
		return a.WithRows(first, n, func(ours []byte) error {
			return b.WithRows(first, n, func(theirs []byte) error {
				if !bytes.Equal(ours, theirs) {
					return errDiffers
				}
				return nil
			})
		})
	})
	if errors.Is(err, errDiffers) {
		return false, nil
	}
	return err == nil, err
}

type distance struct {
	codec.Stats
	largest float64
}

func measure(ctx context.Context, a, b quantize.Source) (total distance, err error) {
	var mu sync.Mutex
	pieces := map[int64]distance{}
	err = inPieces(ctx, a.Tensor, func(first, n int64) error {
		return scratch.With(2*n*a.Cols(), func(both []float32) error {
			ours, theirs := both[:len(both)/2], both[len(both)/2:]
			err := cmp.Or(a.Read(first, ours), b.Read(first, theirs))
			piece := distanceOf(ours, theirs)
			mu.Lock()
			defer mu.Unlock()
			pieces[first] = piece
			return err
		})
	})
	// Adding in order makes the sums independent of the number of cores.
	for _, first := range slices.Sorted(maps.Keys(pieces)) {
		total.Add(pieces[first].Stats)
		total.largest = max(total.largest, pieces[first].largest)
	}
	return total, err
}

func distanceOf(a, b []float32) distance {
	var squaredError, squaredNorm float64
	var largest uint32 // The bits of a magnitude order as the magnitude does.
	for i, value := range a {
		gap := b[i] - value
		largest = max(largest, math.Float32bits(gap)&^(1<<31))
		squaredError += float64(gap) * float64(gap)
		squaredNorm += float64(value) * float64(value)
	}
	return distance{codec.Stats{SquaredError: squaredError, SquaredNorm: squaredNorm}, float64(math.Float32frombits(largest))}
}
