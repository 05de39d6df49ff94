package manifest

import (
	"context"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/tensor"
)

const (
	scanChunkBytes = 1 << 20
	scanChunks     = 8
)

// A scan is what one pass over a file found.
type scan struct {
	size   int64
	sha256 string
	// listed is set when the digest is the Hub's and no byte was read.
	listed bool
	// tensors has a digest for each receipt that lies wholly in the file.
	tensors []string
	// dirt is the offset of the first padding byte that is not zero, or 0.
	dirt int64
	err  error
}

// scanFile reads a file once. Its own digest runs on the same buffers as its
// tensors' digests: on a second core, or paired with them on this one. The
// receipts must be in order and not overlap.
func scanFile(ctx context.Context, file tensor.File, receipts []Tensor, paired bool, progress func(int64)) scan {
	whole, parts := digest.New(), &tensorHasher{receipts: receipts, sum: digest.New()}
	free, filled := make(chan []byte, scanChunks), make(chan []byte, scanChunks)
	var trailer sync.WaitGroup
	if paired || file.Size() <= scanChunkBytes {
		parts.whole, filled = whole, free
	} else {
		trailer.Go(func() {
			for chunk := range filled {
				whole.Write(chunk)
				free <- chunk
			}
		})
	}
	var err error
	for offset, made := int64(0), 0; offset < file.Size() && err == nil; offset += scanChunkBytes {
		size := min(scanChunkBytes, file.Size()-offset)
		if len(free) == 0 && made < scanChunks {
			free <- make([]byte, size)
			made++
		}
		chunk := (<-free)[:size]
		if _, err = io.ReadFull(io.NewSectionReader(file, offset, size), chunk); err != nil {
			err = fmt.Errorf("reading from byte %d on: %w", offset, err)
			break
		}
		parts.add(chunk)
		filled <- chunk
		progress(size)
		err = ctx.Err()
	}
	close(filled)
	trailer.Wait()
	return scan{size: file.Size(), sha256: digest.Hex(whole), tensors: parts.digests, dirt: parts.dirt, err: err}
}

// A tensorHasher cuts a file's bytes into header, tensors and padding.
type tensorHasher struct {
	receipts []Tensor
	// whole, if set, gets every byte too.
	sum, whole hash.Hash
	offset     int64
	digests    []string
	dirt       int64
}

func (h *tensorHasher) add(data []byte) {
	for len(h.digests) < len(h.receipts) {
		t := h.receipts[len(h.digests)]
		data = h.skip(data, t.Offset-h.offset)
		n := min(int64(len(data)), t.Offset+t.Size-h.offset)
		if h.whole != nil {
			digest.WriteBoth(h.sum, h.whole, data[:n])
		} else {
			h.sum.Write(data[:n])
		}
		data, h.offset = data[n:], h.offset+n
		if h.offset < t.Offset+t.Size {
			return
		}
		h.digests = append(h.digests, digest.Hex(h.sum))
		h.sum.Reset()
	}
	h.skip(data, int64(len(data)))
}

// skip passes over up to n bytes that belong to no tensor.
func (h *tensorHasher) skip(data []byte, n int64) []byte {
	n = max(0, min(n, int64(len(data))))
	if len(h.digests) > 0 && h.dirt == 0 {
		if i := slices.IndexFunc(data[:n], func(b byte) bool { return b != 0 }); i >= 0 {
			h.dirt = h.offset + int64(i)
		}
	}
	if h.whole != nil {
		h.whole.Write(data[:n])
	}
	h.offset += n
	return data[n:]
}
