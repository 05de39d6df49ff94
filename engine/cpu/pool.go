package cpu

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/kernels/matrix"
)

// patience is how long a thread polls before it sleeps. It spans the gaps between
// the operations of a forward pass, and is about what waking a thread costs.
const patience = 60 * time.Microsecond

// A worker is one thread's working space.
type worker struct {
	floats [5]buffer[float32]
	ids    buffer[int32]
	halves buffer[uint16]
	bytes  buffer[byte]
}

// rows returns working space i as a matrix whose rows fall in different cache sets.
func (w *worker) rows(i, rows, cols int) matrix.Rows {
	return matrix.Rows{Values: w.floats[i].take(rows * (cols + rowPadding)), Stride: cols + rowPadding}
}

// A pool runs numbered jobs. The caller works too, and never waits for a thread
// that holds no job, so a busy machine slows it no more than it must.
type pool struct {
	workers []worker
	current atomic.Pointer[task]
	// sleepers counts the threads that wait for wake.
	sleepers atomic.Int32
	mutex    sync.Mutex
	wake     *sync.Cond
}

// A task gives each thread a range of consecutive jobs, so that it streams through
// memory. A thread that runs out takes from the others' ranges.
type task struct {
	job        func(w *worker, i int)
	ranges     []jobRange
	unfinished atomic.Int64
	done       chan struct{}
}

type jobRange struct {
	next atomic.Int64
	end  int64
	_    [cacheLine - 16]byte
}

// closing is the task that ends the threads.
var closing = new(task)

func newPool(threads int) *pool {
	p := &pool{workers: make([]worker, threads)}
	p.wake = sync.NewCond(&p.mutex)
	for id := 1; id < threads; id++ {
		go p.serve(id)
	}
	return p
}

func (p *pool) close() { p.publish(closing) }

// run calls job for 0 to n-1.
func (p *pool) run(n int, job func(w *worker, i int)) {
	threads := len(p.workers)
	if n <= 1 || threads == 1 {
		for i := range n {
			job(&p.workers[0], i)
		}
		return
	}
	t := &task{job: job, ranges: make([]jobRange, threads), done: make(chan struct{})}
	t.unfinished.Store(int64(n))
	for id := range t.ranges {
		t.ranges[id].next.Store(int64(id * n / threads))
		t.ranges[id].end = int64((id + 1) * n / threads)
	}
	p.publish(t)
	t.work(&p.workers[0], 0)
	if !poll(func() bool { return t.unfinished.Load() == 0 }) {
		<-t.done
	}
}

// runRows calls job for each of rows rows of cols values, in jobs that are large
// enough to be worth sharing.
func (p *pool) runRows(rows, cols int, job func(w *worker, row int)) {
	const jobValues = 8192
	step := round.Blocks(jobValues, max(cols, 1))
	p.run(round.Blocks(rows, step), func(w *worker, i int) {
		for row := i * step; row < min((i+1)*step, rows); row++ {
			job(w, row)
		}
	})
}

func (p *pool) publish(t *task) {
	p.current.Store(t)
	if p.sleepers.Load() > 0 {
		p.mutex.Lock()
		p.wake.Broadcast()
		p.mutex.Unlock()
	}
}

func (p *pool) serve(id int) {
	var last *task
	isNew := func() bool { return p.current.Load() != last }
	for {
		if !poll(isNew) {
			p.mutex.Lock()
			p.sleepers.Add(1)
			for !isNew() {
				p.wake.Wait()
			}
			p.sleepers.Add(-1)
			p.mutex.Unlock()
		}
		if last = p.current.Load(); last == closing {
			return
		}
		last.work(&p.workers[id], id)
	}
}

func (t *task) work(w *worker, id int) {
	var finished int64
	for offset := range t.ranges {
		r := &t.ranges[(id+offset)%len(t.ranges)]
		for r.next.Load() < r.end {
			if i := r.next.Add(1) - 1; i < r.end {
				t.job(w, int(i))
				finished++
			}
		}
	}
	if finished > 0 && t.unfinished.Add(-finished) == 0 {
		close(t.done)
	}
}

// poll reports whether ready became true within patience.
func poll(ready func() bool) bool {
	for start := time.Now(); !ready(); {
		if time.Since(start) > patience {
			return false
		}
	}
	return true
}
