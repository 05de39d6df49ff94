package audit

import (
	"context"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

const (
	// rangeValues keeps a range's buffers in cache.
	rangeValues = 128 << 10
	// sampleReaders hides the latency of ranged requests.
	sampleReaders = 32
)

// Sampling chooses rows at random. The zero value chooses every row.
type Sampling struct {
	// Rows is the number of rows to take from each tensor.
	Rows int
	Seed uint64
}

// A rowRange is some rows of one expert, in the tensor with the given index.
type rowRange struct {
	tensor   int
	first, n int64
}

func (s Sampling) ranges(tensors []tensor.Tensor) (ranges []rowRange) {
	random := rand.New(rand.NewPCG(s.Seed, 0))
	for i, t := range tensors {
		rows := t.RowCount()
		if t.Values() == 0 {
			continue
		}
		if picks := int64(s.Rows); picks > 0 && picks < rows {
			// One row from each of equal stretches, so that none is taken twice.
			for pick := range picks {
				from, to := pick*rows/picks, (pick+1)*rows/picks
				ranges = append(ranges, rowRange{i, from + random.Int64N(to-from), 1})
			}
			continue
		}
		expertRows := rows / quantize.Experts(t)
		for first := int64(0); first < rows; {
			n := min(max(1, rangeValues/t.Cols()), expertRows-first%expertRows)
			ranges, first = append(ranges, rowRange{i, first, n}), first+n
		}
	}
	return ranges
}

func bytesOf(ranges []rowRange, tensors []tensor.Tensor) (total int64) {
	for _, r := range ranges {
		total += r.n * tensors[r.tensor].RowBytes()
	}
	return total
}

// each runs n jobs: on the cores for whole tensors, and many at once for samples.
func (s Sampling) each(ctx context.Context, n int, job func(i int) error) error {
	if s.Rows == 0 {
		return parallel.For(ctx, n, job)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(sampleReaders)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return job(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// compare gathers the evidence for each pair.
func (s Sampling) compare(ctx context.Context, pairs []pair, progress Progress) ([]evidence, error) {
	tensors := make([]tensor.Tensor, len(pairs))
	for i, p := range pairs {
		tensors[i] = p.stored.Tensor
	}
	ranges, sums := s.ranges(tensors), make([]evidence, len(pairs))
	count := progress.start("comparing", bytesOf(ranges, tensors))
	err := s.gather(ctx, pairs, ranges, sums, func(r rowRange) { count(r.n * tensors[r.tensor].RowBytes()) })
	if s.Rows == 0 || err != nil {
		return sums, err
	}
	// Error feedback may move a row far, to make up for rows that matter much more. Where
	// it can, a sample that looks foreign is judged with the rows around it.
	const neighbours = 256
	var wider []rowRange
	for _, r := range ranges {
		t := tensors[r.tensor]
		if _, name := tensor.BlockOf(t.Name); slices.Contains(coupledNames, name) && r.n == 1 && t.Type.IsQuantized() && sums[r.tensor].verdict(t.Type) == Foreign {
			first := r.first / neighbours * neighbours
			wider = append(wider, rowRange{r.tensor, first, min(neighbours, t.RowCount()-first)})
		}
	}
	return sums, s.gather(ctx, pairs, wider, sums, func(rowRange) {})
}

// coupledNames are the matrices whose errors calibration feeds from row to row.
var coupledNames = []string{"attn_q.weight", "attn_k.weight", "ffn_up.weight"}

// gather adds each range's evidence to its pair's sum.
func (s Sampling) gather(ctx context.Context, pairs []pair, ranges []rowRange, sums []evidence, done func(rowRange)) error {
	found := make([]evidence, len(ranges))
	err := s.each(ctx, len(ranges), func(i int) (err error) {
		r := ranges[i]
		found[i], err = pairs[r.tensor].compare(r.first, r.n)
		done(r)
		return err
	})
	for i, r := range ranges {
		sums[r.tensor].add(found[i])
	}
	return err
}
