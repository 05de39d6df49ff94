package stream

import (
	"context"
	"hash"
	"math"
	"strconv"
	"sync"

	"github.com/ingot-build/ingot/internal/digest"
)

// A sink is an output with its jobs in file order.
type sink struct {
	*Output
	jobs  []*job
	grown *sync.Cond
}

func (p *pass) newSink(output *Output) (*sink, error) {
	s := &sink{Output: output, grown: p.newCond()}
	for i, t := range output.Layout.Tensors {
		s.jobs = append(s.jobs, cut(s, i)...)
		p.total += t.Bytes()
	}
	if output.Target == nil {
		return s, nil
	}
	if err := output.Target.Truncate(output.Layout.Size); err != nil {
		return nil, err
	}
	_, err := output.Target.WriteAt(output.Layout.Header, 0)
	return s, err
}

// trail waits for a job and hashes its result, as it was stored.
func (p *pass) trail(ctx context.Context, j *job, h hash.Hash) error {
	if err := p.await(ctx, j.sink.grown, func() bool { return j.done }); err != nil {
		return err
	}
	if j.sink.Target != nil {
		data := p.buffers.get(j.size())
		defer p.buffers.put(data)
		_, err := j.sink.Target.ReadAt(data, j.offset())
		h.Write(data)
		return err
	}
	h.Write(j.data)
	p.mu.Lock()
	defer p.mu.Unlock()
	if j.trailers++; j.trailers == 2 {
		p.buffers.put(j.data)
		j.data = nil
		p.held -= j.size()
		p.admit.Broadcast()
	}
	return nil
}

func (p *pass) hashFile(ctx context.Context, s *sink) error {
	h := digest.New()
	h.Write(s.Layout.Header)
	end := int64(len(s.Layout.Header))
	for _, j := range s.jobs {
		h.Write(make([]byte, j.offset()-end))
		if err := p.trail(ctx, j, h); err != nil {
			return err
		}
		end = j.offset() + j.size()
	}
	h.Write(make([]byte, s.Layout.Size-end))
	s.SHA256 = digest.Hex(h)
	return nil
}

func (p *pass) hashTensors(ctx context.Context, s *sink) error {
	jobs := s.jobs
	for i := range s.Layout.Tensors {
		h := digest.New()
		var squaredError, squaredNorm float64
		for ; len(jobs) > 0 && jobs[0].tensor == i; jobs = jobs[1:] {
			if err := p.trail(ctx, jobs[0], h); err != nil {
				return err
			}
			squaredError += jobs[0].squaredError
			squaredNorm += jobs[0].squaredNorm
		}
		s.Tensors = append(s.Tensors, Receipt{digest.Hex(h), relativeRMS(squaredError, squaredNorm)})
	}
	return nil
}

// relativeRMS keeps four digits, which every way of summing agrees on.
func relativeRMS(squaredError, squaredNorm float64) float64 {
	rms := math.Sqrt(squaredError / squaredNorm)
	if math.IsNaN(rms) || math.IsInf(rms, 0) {
		return 0
	}
	rms, _ = strconv.ParseFloat(strconv.FormatFloat(rms, 'e', 3, 64), 64)
	return rms
}
