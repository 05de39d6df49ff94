package stream

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

const (
	// jobValues keeps a job's source, floats and result near the level 2 cache.
	jobValues = 512 << 10
	// maxMatrix is the largest stored matrix that a window holds whole. A larger
	// one, such as an embedding, slides through it.
	maxMatrix = 192 << 20
	// maxVector is the largest vector that is read apart from its file's walk, as
	// headers are. A norm at the end of a source would hold up the output's digest.
	maxVector = 64 << 10
	// maxHeld bounds the results that wait in memory for their trailers, and
	// nearJobs how far ahead of them those of a stored output may be.
	maxHeld  = 32 << 20
	nearJobs = 64
)

// A job is a range of one tensor's rows. Jobs follow from the shape alone, which
// makes the sums of their errors the same at any thread count.
type job struct {
	sink *sink
	// number and tensor are the places of the job and its tensor in the sink.
	number, tensor int
	first, n       int64
	// start and end bound what the job is expected to read of its lane's file.
	start, end int64

	done                      bool
	squaredError, squaredNorm float64
	// data is the result while kept is set: from the start, or once it is read back.
	kept     bool
	data     []byte
	trailers int
}

func (j *job) rows() tensor.Tensor { return j.sink.Layout.Tensors[j.tensor] }
func (j *job) size() int64         { return j.n * j.rows().RowBytes() }
func (j *job) offset() int64       { return j.sink.Layout.Offsets[j.tensor] + j.first*j.rows().RowBytes() }

// matrixRows is the number of rows of each matrix of a stack, such as an expert.
func matrixRows(t tensor.Tensor) int64 {
	if len(t.Shape) == 3 && t.Shape[1]*t.Cols() >= 1<<12 {
		return t.Shape[1]
	}
	return t.RowCount()
}

// cut adds the jobs of one tensor. None crosses from one matrix into the next.
func (s *sink) cut(index int) {
	t := s.Layout.Tensors[index]
	if t.Bytes() == 0 {
		return
	}
	step, matrix := max(jobValues/t.Cols(), 1), matrixRows(t)
	for first := int64(0); first < t.RowCount(); {
		n := min(step, matrix-first%matrix)
		s.jobs = append(s.jobs, &job{sink: s, number: len(s.jobs), tensor: index, first: first, n: n})
		first += n
	}
}

// locate guesses from the tensor's origin what the job reads. A wrong guess costs
// a second read and nothing else.
func (j *job) locate() tensor.File {
	t := j.rows()
	spans, rows := t.Origin.Spans, matrixRows(t)
	if len(spans) == 0 || len(t.Shape) == 1 && len(spans) == 1 && spans[0].Size <= maxVector && t.Values() > 1 {
		return nil
	}
	matrix, matrices := j.first/rows, t.RowCount()/rows
	if each := int64(len(spans)) / matrices; each*matrices == int64(len(spans)) {
		spans, matrix, matrices = spans[matrix*each:][:each], 0, 1
	}
	span := spans[0]
	for _, other := range spans {
		if other.Size >= span.Size {
			span = other
		}
	}
	size := span.Size / matrices
	j.start = span.Offset + matrix*size
	j.end = j.start + size
	if size > maxMatrix {
		j.start += j.first % rows * (size / rows)
		j.end = j.start + j.n*(size/rows)
	}
	if j.end-j.start > maxMatrix {
		j.start = j.end // a summary of the span, such as a scale, follows its rows
	}
	return span.File
}

// assign deals the jobs to the lanes of their files, and returns the lanes in the
// order in which the outputs need them, with the unhashed inputs that have none.
func (p *pass) assign(inputs []*Input, sinks []*sink) (lanes []*lane, unread []*Input) {
	loose := &lane{}
	byFile := map[tensor.File]*lane{}
	for _, input := range inputs {
		byFile[input.Source] = &lane{input: input, pass: p, moved: p.newCond(), blocks: map[int64]*block{}}
	}
	for _, s := range sinks {
		for _, j := range s.jobs {
			l := byFile[j.locate()]
			// What is not stored must be made in the order in which it is hashed.
			if l == nil || s.Target == nil {
				l = loose
			} else if len(l.jobs) == 0 {
				lanes = append(lanes, l)
			}
			l.jobs = append(l.jobs, j)
			p.unstarted++
		}
	}
	for _, l := range lanes {
		slices.SortStableFunc(l.jobs, func(a, b *job) int { return cmp.Compare(a.start, b.start) })
	}
	for _, input := range inputs {
		if input.SHA256 == "" && len(byFile[input.Source].jobs) == 0 {
			unread = append(unread, input)
			p.total += input.Size()
		}
	}
	p.active = []*lane{loose}
	return lanes, unread
}

// take returns the next job of the next lane that has room for one.
func (p *pass) take() (*lane, *job) {
	if p.busy >= p.threads {
		return nil, nil
	}
	for range p.active {
		p.turn = (p.turn + 1) % len(p.active)
		l := p.active[p.turn]
		if !l.hasRoom() || l.jobs[l.next].sink.Target == nil && p.held > maxHeld {
			continue
		}
		j := l.start()
		// A result that is hashed soon stays in memory, and need not be read back.
		if j.kept = j.sink.Target == nil || j.number < j.sink.front+nearJobs && p.held < maxHeld; j.kept {
			p.held += j.size()
		}
		p.busy++
		if p.unstarted--; p.unstarted == 0 {
			p.admit.Broadcast()
		}
		return l, j
	}
	return nil, nil
}

func (p *pass) work(ctx context.Context) error {
	for {
		var l *lane
		var j *job
		err := p.await(ctx, p.admit, func() bool {
			l, j = p.take()
			return j != nil || p.unstarted == 0
		})
		if err != nil || j == nil {
			return err
		}
		if err := p.do(j); err != nil {
			return err
		}
		p.mu.Lock()
		j.done = true
		p.busy--
		j.sink.grown.Broadcast()
		if l.input != nil {
			l.slide()
		}
		p.advance(j.size())
		p.mu.Unlock()
		// A digest that this job woke goes first, while the bytes are still in cache.
		runtime.Gosched()
	}
}

func (p *pass) do(j *job) (err error) {
	data := p.buffers.get(j.size())
	if measurer, ok := j.rows().Rows.(Measurer); ok {
		j.squaredError, j.squaredNorm, err = measurer.MeasureRows(j.first, j.n, data)
	} else {
		err = j.rows().Rows.ReadRows(j.first, j.n, data)
	}
	if err != nil {
		return err
	}
	if j.sink.Target != nil {
		_, err = j.sink.Target.WriteAt(data, j.offset())
	}
	if j.kept {
		j.data = data
	} else {
		p.buffers.put(data)
	}
	return err
}
