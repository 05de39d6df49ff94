// Package stream writes planned files in one pass over their sources.
//
// Sources are walked side by side, each in file order through a window of
// blocks that its digest and all of its readers share. Workers take jobs of a
// few hundred thousand values, write them at their planned offsets, and trailers
// hash each output and its tensors as a prefix completes.
package stream

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/layout"
)

// An Input is a file that the outputs' tensors read. Run fills in an empty SHA256.
type Input struct {
	*Source
	SHA256 string
}

// A Target holds an output. It starts empty.
type Target interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
	Sync() error
}

// An Output is a file to make. Run fills in SHA256 and Tensors.
type Output struct {
	Layout *layout.File
	// Target is nil for an output that is hashed and never stored.
	Target Target

	SHA256  string
	Tensors []Receipt
}

// A Receipt describes the bytes of one tensor.
type Receipt struct {
	SHA256 string
	// Error is the relative RMS error to four digits, if the rows are a Measurer.
	Error float64
}

// A Measurer is a tensor.RowReader that encodes. MeasureRows is ReadRows that
// also sums the squares of the errors and of the original values.
type Measurer interface {
	MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error)
}

// A pass is one Run. Its mutex guards every lane, window and job state.
type pass struct {
	mu sync.Mutex
	// admit wakes the workers; conds lists it and all others that a failure must wake.
	admit   *sync.Cond
	conds   []*sync.Cond
	stopped bool

	// busy counts the goroutines that compute. Digests are serial, so they always
	// run, and workers get the threads that are left.
	busy, threads int

	active    []*lane
	turn      int
	unstarted int
	// held counts the bytes of results that wait in memory for their trailers.
	held int64

	blocks, buffers bufferPool
	progress        func(done, total int64)
	done, total     int64
}

// Run makes the outputs and hashes the inputs. Neither bytes nor receipts depend
// on the number of threads. progress is called by one goroutine at a time.
func Run(ctx context.Context, inputs []*Input, outputs []*Output, progress func(done, total int64)) error {
	threads := runtime.GOMAXPROCS(0)
	p := &pass{progress: progress, threads: threads}
	p.admit = p.newCond()
	var sinks []*sink
	for _, output := range outputs {
		s, err := p.newSink(output)
		if err != nil {
			return err
		}
		sinks = append(sinks, s)
	}
	lanes, unread := p.assign(inputs, sinks)

	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, p.stop)()
	each(group, lanes, walkers(threads), func(l *lane) error { return p.walk(ctx, l) })
	each(group, unread, threads, func(in *Input) error { return p.hashAlone(ctx, in) })
	var workers sync.WaitGroup
	for range threads {
		workers.Add(1)
		group.Go(func() error {
			defer workers.Done()
			return p.work(ctx)
		})
	}
	written := make(chan struct{})
	group.Go(func() error { return flush(ctx, outputs, written) })
	for _, s := range sinks {
		group.Go(func() error { return p.readBack(ctx, s) })
		for _, t := range s.trailers {
			group.Go(func() error { return p.trail(ctx, s, t) })
		}
	}
	workers.Wait()
	close(written)
	return group.Wait()
}

// walkers is how many files are walked at once. Each holds about one matrix.
func walkers(threads int) int { return min(max(threads/2, 1), 6) }

// each runs do in group on all items in order, at most limit at a time.
func each[T any](group *errgroup.Group, items []T, limit int, do func(T) error) {
	queue := make(chan T, len(items))
	for _, item := range items {
		queue <- item
	}
	close(queue)
	for range limit {
		group.Go(func() error {
			for item := range queue {
				if err := do(item); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// flush lets the disk work while the cores do, so that little is left to sync.
func flush(ctx context.Context, outputs []*Output, written <-chan struct{}) error {
	outputs = slices.DeleteFunc(slices.Clone(outputs), func(o *Output) bool { return o.Target == nil })
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-written:
			last = true
		}
		for _, output := range outputs {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := output.Target.Sync(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pass) newCond() *sync.Cond {
	cond := sync.NewCond(&p.mu)
	p.conds = append(p.conds, cond)
	return cond
}

func (p *pass) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	for _, cond := range p.conds {
		cond.Broadcast()
	}
}

// await blocks until ready holds under the mutex, or the pass has failed.
func (p *pass) await(ctx context.Context, cond *sync.Cond, ready func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.stopped && !ready() {
		cond.Wait()
	}
	return ctx.Err()
}

// pause is await for a goroutine that counts as busy, which lends its thread meanwhile.
func (p *pass) pause(ctx context.Context, cond *sync.Cond, ready func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.stopped && !ready() {
		p.busy--
		p.admit.Signal()
		cond.Wait()
		p.busy++
	}
	return ctx.Err()
}

// occupy counts the calling goroutine as busy until it calls release.
func (p *pass) occupy() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.busy--
		p.admit.Signal()
	}
}

// advance reports progress. The caller holds the mutex.
func (p *pass) advance(bytes int64) {
	p.done += bytes
	p.progress(p.done, p.total)
}

// A bufferPool reuses the latest buffer first, which is the likeliest to be in cache.
type bufferPool struct {
	mu   sync.Mutex
	free [][]byte
}

func (b *bufferPool) get(size int64) []byte {
	b.mu.Lock()
	var buffer []byte
	if last := len(b.free) - 1; last >= 0 {
		buffer, b.free = b.free[last], b.free[:last]
	}
	b.mu.Unlock()
	if int64(cap(buffer)) < size {
		return make([]byte, size)
	}
	return buffer[:size]
}

func (b *bufferPool) put(buffer []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free = append(b.free, buffer)
}
