package hub

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/digest"
)

// Fetch downloads the files that the cache lacks, side by side, and checks
// them against the listing's digests. progress is told of each piece's size,
// possibly from several goroutines.
func (s *Snapshot) Fetch(ctx context.Context, names []string, progress func(bytes int64)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for _, name := range names {
		group.Go(func() error {
			f, err := s.file(name)
			if err != nil {
				return err
			}
			return f.fetch(ctx, progress)
		})
	}
	return group.Wait()
}

// fetch brings the file into the cache and reads from there from now on.
func (f *file) fetch(ctx context.Context, progress func(int64)) error {
	s := f.snapshot
	if s.Path(f.name) != s.cachePath("snapshots", s.Commit, f.name) {
		if err := f.store(ctx, progress); err != nil {
			return fmt.Errorf("downloading %s: %w", f.Name(), err)
		}
	}
	local, err := os.Open(s.Path(f.name))
	if err != nil {
		return err
	}
	// Small files get edited through their links. Large ones are hashed by whoever reads them whole.
	if f.entry.SHA256 == "" && f.entry.GitID != "" {
		sum := f.entry.newHash()
		if _, err = io.Copy(sum, local); err == nil && digest.Hex(sum) != f.entry.GitID {
			err = changedInCache(local.Name())
		}
	}
	if err == nil && f.local.CompareAndSwap(nil, local) {
		return nil
	}
	return errors.Join(err, local.Close())
}

func changedInCache(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return fmt.Errorf("%s was changed in the cache: delete it to download it again, or copy the model to a folder to keep the change", path)
}

// store holds the lock that huggingface_hub takes for the same blob.
func (f *file) store(ctx context.Context, progress func(int64)) (err error) {
	s := f.snapshot
	if s.client.offline && s.Path(f.name) == "" {
		return ErrOffline
	}
	blob := s.cachePath("blobs", f.entry.etag())
	lock := flock.New(filepath.Join(s.client.cache, ".locks", s.Repo.cacheName(), f.entry.etag()+".lock"), flock.SetPermissions(0o664))
	if err := errors.Join(os.MkdirAll(filepath.Dir(blob), 0o777), os.MkdirAll(filepath.Dir(lock.Path()), 0o777)); err != nil {
		return fmt.Errorf("%w: set HF_HUB_CACHE to a folder that can be written", err)
	}
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	switch s.Path(f.name) {
	case "":
		for _, path := range []string{s.cachePath("snapshots", s.Commit, f.name), blob} {
			if _, err := os.Stat(path); err == nil {
				return changedInCache(path)
			}
		}
		if err := f.download(ctx, blob, progress); err != nil {
			return err
		}
	case blob:
	default:
		return nil
	}
	return s.link(f.name, blob)
}

// A partial is the start of a file, with the digest of what it holds so far.
type partial struct {
	*os.File
	entry    Entry
	sum      hash.Hash
	size     int64
	progress func(int64)
}

// newHash starts the digest by which the Hub lists a file: SHA-256, or git's SHA-1.
func (e Entry) newHash() hash.Hash {
	if e.SHA256 != "" {
		return digest.New()
	}
	sum := sha1.New()
	_, _ = fmt.Fprintf(sum, "blob %d\x00", e.Size)
	return sum
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.File.Write(data)
	p.sum.Write(data[:n])
	p.size += int64(n)
	p.progress(int64(n))
	return n, err
}

func (p *partial) restart() error {
	p.progress(-p.size)
	p.sum, p.size = p.entry.newHash(), 0
	_, err := p.Seek(0, io.SeekStart)
	return errors.Join(err, p.Truncate(0))
}

func (p *partial) complete() bool {
	return p.size == p.entry.Size && digest.Hex(p.sum) == p.entry.etag()
}

// download goes on from what an earlier attempt left. The blob gets its name
// only once its digest is right.
func (f *file) download(ctx context.Context, blob string, progress func(int64)) error {
	out, err := os.OpenFile(blob+".ingot.incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	p := &partial{File: out, entry: f.entry, sum: f.entry.newHash(), progress: progress}
	if err = errors.Join(f.fill(ctx, p), out.Sync(), out.Close()); err == nil {
		return os.Rename(out.Name(), blob)
	}
	if errors.Is(err, ErrDigest) || p.size == 0 {
		return errors.Join(err, os.Remove(out.Name()))
	}
	return err
}

func (f *file) fill(ctx context.Context, p *partial) (err error) {
	if p.size, err = io.Copy(p.sum, p.File); err != nil {
		return err
	}
	p.progress(p.size)
	for {
		resumed := p.size > 0
		if err = f.appendChunks(ctx, p); errors.Is(err, errNoRanges) {
			err = f.appendWhole(ctx, p)
		}
		if err != nil || p.complete() {
			return err
		}
		if !resumed {
			return fmt.Errorf("%w %s: try again, and check any proxy or mirror", ErrDigest, f.entry.etag())
		}
		if err := p.restart(); err != nil {
			return err
		}
	}
}

// appendChunks requests ranges in parallel and writes them in order, so the
// partial file is always a prefix and is hashed as it grows.
func (f *file) appendChunks(ctx context.Context, p *partial) error {
	c := f.snapshot.client
	group, ctx := errgroup.WithContext(ctx)
	previous := make(chan struct{})
	close(previous)
	for offset := p.size; offset < f.Size() && ctx.Err() == nil; offset += c.chunkBytes {
		c.slots <- struct{}{}
		turn, done := previous, make(chan struct{})
		previous = done
		group.Go(func() error {
			defer func() { <-c.slots }()
			chunk := make([]byte, min(c.chunkBytes, f.Size()-offset))
			if err := f.readRange(ctx, chunk, offset); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-turn:
			}
			_, err := p.Write(chunk)
			if err == nil {
				close(done)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || p.size >= f.Size() {
		return err
	}
	return ctx.Err()
}

func (f *file) appendWhole(ctx context.Context, p *partial) error {
	c := f.snapshot.client
	return c.retry(ctx, func() error {
		return c.send(ctx, f.request(), func(reply *http.Response) error {
			if err := p.restart(); err != nil {
				return err
			}
			// Hiding ReadFrom keeps the bytes going through the digest.
			_, err := io.Copy(struct{ io.Writer }{p}, io.LimitReader(reply.Body, f.Size()))
			return err
		})
	})
}
