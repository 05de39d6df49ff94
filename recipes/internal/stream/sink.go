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
	jobs     []*job
	grown    *sync.Cond
	trailers []trailer
	// front is the number of jobs that all trailers have passed.
	front int
}

// A trailer takes the digest of an output's file, those of its tensors, or both.
type trailer struct{ file, tensors bool }

func (t trailer) write(file, tensor hash.Hash, data []byte) {
	switch {
	case !t.tensors:
		file.Write(data)
	case !t.file:
		tensor.Write(data)
	default:
		digest.WriteBoth(file, tensor, data)
	}
}

func (p *pass) newSink(output *Output) (*sink, error) {
	s := &sink{Output: output, grown: p.newCond(), trailers: []trailer{{file: true}, {tensors: true}}}
	// One trailer does less work, and two finish sooner where cores are to spare.
	if digest.Paired && p.threads <= 4 {
		s.trailers = []trailer{{file: true, tensors: true}}
	}
	for i, t := range output.Layout.Tensors {
		s.cut(i)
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

// trail hashes an output's bytes in file order as they are made.
func (p *pass) trail(ctx context.Context, s *sink, t trailer) error {
	defer p.occupy()()
	file := digest.New()
	end := int64(len(s.Layout.Header))
	if t.file {
		file.Write(s.Layout.Header)
	}
	jobs := s.jobs
	for i, planned := range s.Layout.Tensors {
		file.Write(make([]byte, s.Layout.Offsets[i]-end))
		end = s.Layout.Offsets[i] + planned.Bytes()
		own := digest.New()
		var squaredError, squaredNorm float64
		for ; len(jobs) > 0 && jobs[0].tensor == i; jobs = jobs[1:] {
			if err := p.withResult(ctx, jobs[0], func(data []byte) { t.write(file, own, data) }); err != nil {
				return err
			}
			squaredError += jobs[0].squaredError
			squaredNorm += jobs[0].squaredNorm
		}
		if t.tensors {
			s.Tensors = append(s.Tensors, Receipt{digest.Hex(own), relativeRMS(squaredError, squaredNorm)})
		}
	}
	if t.file {
		file.Write(make([]byte, s.Layout.Size-end))
		s.SHA256 = digest.Hex(file)
	}
	return nil
}

// readBack stays a few jobs ahead of the trailers, and reads the results that were not kept.
func (p *pass) readBack(ctx context.Context, s *sink) error {
	const ahead = 4
	defer p.occupy()()
	for _, j := range s.jobs {
		if err := p.pause(ctx, s.grown, func() bool { return j.done && (j.kept || j.number < s.front+ahead) }); err != nil {
			return err
		}
		if j.kept {
			continue
		}
		j.data = p.buffers.get(j.size())
		if _, err := s.Target.ReadAt(j.data, j.offset()); err != nil {
			return err
		}
		p.mu.Lock()
		j.kept = true
		p.held += j.size()
		s.grown.Broadcast()
		p.mu.Unlock()
	}
	return nil
}

// withResult waits for a job and calls use with its bytes.
func (p *pass) withResult(ctx context.Context, j *job, use func(data []byte)) error {
	s := j.sink
	if err := p.pause(ctx, s.grown, func() bool { return j.done && j.kept }); err != nil {
		return err
	}
	use(j.data)
	p.mu.Lock()
	defer p.mu.Unlock()
	if j.trailers++; j.trailers == len(s.trailers) {
		p.buffers.put(j.data)
		j.data = nil
		p.held -= j.size()
		s.front++
		s.grown.Broadcast()
		if s.Target == nil {
			p.admit.Broadcast()
		}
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
