// Package parallel spreads numbered jobs over goroutines.
package parallel

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// For calls job(0) to job(n-1), starting them in order on up to GOMAXPROCS
// goroutines. It stops at the first error, or when ctx ends.
func For(ctx context.Context, n int, job func(i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(n, runtime.GOMAXPROCS(0)) {
		group.Go(func() error {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := job(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Ranges is For over the runs of at most step items that make up 0 to total-1.
func Ranges[N int | int64](ctx context.Context, total, step N, job func(first, n N) error) error {
	return For(ctx, int((total+step-1)/step), func(i int) error {
		return job(N(i)*step, min(step, total-N(i)*step))
	})
}
