package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	minReadAhead = 128 << 10
	maxReadAhead = 4 << 20
)

var errNoRanges = errors.New("the server ignores Range")

// A file is read from the cache once it is there, and by ranges until then.
type file struct {
	snapshot *Snapshot
	name     string
	entry    Entry
	url      string

	local atomic.Pointer[os.File]
	// signed is where url last redirected to. Using it spares the Hub's rate limit.
	signed atomic.Pointer[string]

	// ahead holds the bytes from aheadAt on, for the small reads that parse a header.
	mu      sync.Mutex
	ahead   []byte
	aheadAt int64
}

func (f *file) Name() string { return f.snapshot.Name() + ":" + f.name }

func (f *file) Size() int64 { return f.entry.Size }

// holdsWeights reports whether parts of the file are of use without the rest.
func (f *file) holdsWeights() bool {
	name := strings.ToLower(f.name)
	return strings.HasSuffix(name, ".safetensors") || strings.HasSuffix(name, ".gguf") || f.entry.Size > 64<<20
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	if local := f.local.Load(); local != nil {
		return local.ReadAt(p, offset)
	}
	if offset < 0 || offset >= f.Size() {
		return 0, io.EOF
	}
	if f.snapshot.Path(f.name) == "" && f.holdsWeights() {
		n := int(min(int64(len(p)), f.Size()-offset))
		switch err := f.readRemote(p[:n], offset); {
		case err == nil && n < len(p):
			return n, io.EOF
		case err == nil:
			return n, nil
		case !errors.Is(err, errNoRanges):
			return 0, fmt.Errorf("%s: %w", f.Name(), err)
		}
	}
	if err := f.fetch(f.snapshot.ctx, func(int64) {}); err != nil {
		return 0, err
	}
	return f.ReadAt(p, offset)
}

// readRemote reads ahead, twice as far each time, while reads run on from the
// start of the file. Scattered reads, such as sampled rows, get their own bytes only.
func (f *file) readRemote(p []byte, offset int64) error {
	f.mu.Lock()
	if offset == 0 && f.aheadAt > 0 {
		f.ahead, f.aheadAt = nil, 0
	}
	if end := f.aheadAt + int64(len(f.ahead)); offset < f.aheadAt || offset > end || len(p) > maxReadAhead {
		f.mu.Unlock()
		return f.readRange(f.snapshot.ctx, p, offset)
	}
	defer f.mu.Unlock()
	n := copy(p, f.ahead[offset-f.aheadAt:])
	if p, offset = p[n:], offset+int64(n); len(p) == 0 {
		return nil
	}
	size := min(max(minReadAhead, 2*len(f.ahead), len(p)), maxReadAhead)
	ahead := make([]byte, min(int64(size), f.Size()-offset))
	if err := f.readRange(f.snapshot.ctx, ahead, offset); err != nil {
		return err
	}
	f.ahead, f.aheadAt = ahead, offset
	copy(p, ahead)
	return nil
}

// readRange fills p, going on from where a cut reply ended.
func (f *file) readRange(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		err := f.snapshot.client.retry(ctx, func() error {
			n, err := f.requestRange(ctx, p, offset)
			if p, offset = p[n:], offset+int64(n); n > 0 {
				return nil // progress earns a fresh set of attempts
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *file) request() request {
	return request{method: http.MethodGet, url: f.url, header: http.Header{"Accept-Encoding": {"identity"}}, timeout: f.snapshot.client.fileTimeout}
}

func (f *file) requestRange(ctx context.Context, p []byte, offset int64) (n int, err error) {
	r := f.request()
	r.header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1))
	signed := f.signed.Load()
	if signed != nil {
		r.url = *signed
	}
	err = f.snapshot.client.send(ctx, r, func(reply *http.Response) (err error) {
		if reply.StatusCode != http.StatusPartialContent && int64(len(p)) != f.Size() {
			return errNoRanges
		}
		if got := reply.Header.Get("Content-Range"); got != "" && !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", offset)) {
			return fmt.Errorf("asked for the bytes from %d on and got %q", offset, got)
		}
		if location := reply.Request.URL.String(); location != r.url {
			f.signed.Store(&location)
		}
		if n, err = io.ReadFull(reply.Body, p); err != nil {
			return networkError(ctx, fmt.Errorf("the reply was cut short: %w", err))
		}
		return nil
	})
	// A signed address expires, so after any failure the Hub is asked for a new one.
	if err != nil && signed != nil {
		f.signed.CompareAndSwap(signed, nil)
		if n == 0 {
			return f.requestRange(ctx, p, offset)
		}
	}
	return n, err
}
