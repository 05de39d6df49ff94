package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/tensor"
)

const (
	blockBytes = 512 << 10
	// lead is how far the digest and the workers may each get ahead of the other.
	lead = 24 << 20
)

// A Source is a file whose reads go through a window while a pass walks it.
type Source struct {
	tensor.File
	lane atomic.Pointer[lane]
}

// NewSource wraps a file before tensors are planned on it.
func NewSource(file tensor.File) *Source { return &Source{File: file} }

// ReadAt implements io.ReaderAt.
func (s *Source) ReadAt(dst []byte, offset int64) (n int, err error) {
	l := s.lane.Load()
	for l != nil && n < len(dst) && offset >= 0 && offset < s.Size() {
		b := l.acquire(offset/blockBytes, false)
		if b == nil {
			break
		}
		copied := 0
		if err = b.err; err == nil {
			copied = copy(dst[n:], b.data[offset%blockBytes:])
		}
		l.release(b)
		if err != nil {
			return n, err
		}
		n, offset = n+copied, offset+int64(copied)
	}
	if n == len(dst) {
		return n, nil
	}
	rest, err := s.File.ReadAt(dst[n:], offset)
	return n + rest, err
}

// A block is read once, by whoever needs it first.
type block struct {
	load sync.Once
	data []byte
	err  error
	// users counts the readers, and the window itself while the block is in it.
	users int
}

// A lane is one source file with the jobs that read it, in file order.
type lane struct {
	pass  *pass
	input *Input
	jobs  []*job
	// The jobs before low are done, and those before next have started.
	low, next int

	// The window holds blocks from number floor on that start before horizon.
	blocks         map[int64]*block
	floor, horizon int64
	// hashed is the number of bytes that need no more hashing.
	hashed int64
	moved  *sync.Cond
}

// hasRoom reports whether there is a next job that would not make the window too long.
func (l *lane) hasRoom() bool {
	return l.next < len(l.jobs) && (l.input == nil || l.jobs[l.next].start <= l.floor*blockBytes+lead)
}

// start takes the next job and stretches the window over it.
func (l *lane) start() *job {
	j := l.jobs[l.next]
	l.next++
	if l.input != nil && j.end > l.horizon {
		l.horizon = j.end
		l.moved.Broadcast()
	}
	return j
}

// needed is the first byte that an unfinished job reads.
func (l *lane) needed() int64 {
	if l.low == len(l.jobs) {
		return l.input.Size()
	}
	return l.jobs[l.low].start
}

// slide drops the blocks that are hashed and used.
func (l *lane) slide() {
	for l.low < l.next && l.jobs[l.low].done {
		l.low++
		l.moved.Broadcast()
	}
	stalled := !l.hasRoom()
	l.dropBefore(min(l.hashed, l.needed()) / blockBytes)
	if stalled && l.hasRoom() {
		l.pass.admit.Broadcast()
	}
}

func (l *lane) dropBefore(floor int64) {
	for ; l.floor < floor; l.floor++ {
		if b := l.blocks[l.floor]; b != nil {
			delete(l.blocks, l.floor)
			l.unuse(b)
		}
	}
}

func (l *lane) unuse(b *block) {
	if b.users--; b.users == 0 {
		l.pass.blocks.put(b.data)
	}
}

// acquire returns a loaded block, or nil if it lies outside the window.
func (l *lane) acquire(number int64, stretch bool) *block {
	start := number * blockBytes
	l.pass.mu.Lock()
	b := l.blocks[number]
	if b == nil && number >= l.floor && (stretch || start < l.horizon) {
		b = &block{users: 1}
		l.blocks[number] = b
	}
	if b != nil {
		b.users++
	}
	l.pass.mu.Unlock()
	if b != nil {
		b.load.Do(func() {
			b.data = l.pass.blocks.get(blockBytes)[:min(blockBytes, l.input.Size()-start)]
			b.err = readFull(l.input.File, b.data, start)
		})
	}
	return b
}

func (l *lane) release(b *block) {
	l.pass.mu.Lock()
	defer l.pass.mu.Unlock()
	l.unuse(b)
}

func readFull(file tensor.File, dst []byte, offset int64) error {
	n, err := file.ReadAt(dst, offset)
	switch {
	case n == len(dst):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%s became shorter while it was read: build again when it is complete", file.Name())
	}
	return fmt.Errorf("reading %s: %w", file.Name(), err)
}

// walk opens a lane to the workers, hashes its file beside them, and closes it.
func (p *pass) walk(ctx context.Context, l *lane) error {
	l.input.lane.Store(l)
	defer l.input.lane.Store(nil)
	p.mu.Lock()
	if l.input.SHA256 != "" {
		l.hashed = l.input.Size()
	}
	l.slide()
	p.active = append(p.active, l)
	p.admit.Broadcast()
	p.mu.Unlock()

	if l.input.SHA256 == "" {
		if err := l.hash(ctx); err != nil {
			return err
		}
	}
	err := p.await(ctx, l.moved, func() bool { return l.low == len(l.jobs) })
	p.mu.Lock()
	defer p.mu.Unlock()
	l.dropBefore(l.input.Size()/blockBytes + 1)
	p.active = slices.DeleteFunc(p.active, func(other *lane) bool { return other == l })
	return err
}

func (l *lane) hash(ctx context.Context) error {
	defer l.pass.occupy()()
	h := digest.New()
	for l.hashed < l.input.Size() {
		err := l.pass.pause(ctx, l.moved, func() bool { return l.hashed < max(l.horizon, l.needed())+lead })
		if err != nil {
			return err
		}
		b := l.acquire(l.hashed/blockBytes, true)
		if b.err != nil {
			return b.err
		}
		h.Write(b.data)
		l.pass.mu.Lock()
		l.hashed += int64(len(b.data))
		l.unuse(b)
		l.slide()
		l.pass.mu.Unlock()
	}
	l.input.SHA256 = digest.Hex(h)
	return nil
}

// hashAlone hashes an input that has no lane.
func (p *pass) hashAlone(ctx context.Context, input *Input) error {
	defer p.occupy()()
	h := digest.New()
	buffer := p.blocks.get(blockBytes)
	defer p.blocks.put(buffer)
	for offset := int64(0); offset < input.Size(); offset += blockBytes {
		data := buffer[:min(blockBytes, input.Size()-offset)]
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := readFull(input.File, data, offset); err != nil {
			return err
		}
		h.Write(data)
		p.mu.Lock()
		p.advance(int64(len(data)))
		p.mu.Unlock()
	}
	input.SHA256 = digest.Hex(h)
	return nil
}
