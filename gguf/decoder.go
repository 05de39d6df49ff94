package gguf

import (
	"fmt"
	"io"
	"unsafe"

	"github.com/ingot-build/ingot/tensor"
)

// A decoder walks a header. After its first error every method returns zero
// values, so callers check err once.
type decoder struct {
	file tensor.File
	// window holds the bytes from offset on that have been read already. Strings
	// are cut from it, so a vocabulary costs a few allocations, not one a token.
	window string
	offset int64
	err    error
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), ErrMalformed)
		d.window = ""
	}
}

func (d *decoder) take(n int64) string {
	if n > int64(len(d.window)) && !d.refill(n) {
		return ""
	}
	taken := d.window[:n]
	d.window, d.offset = d.window[n:], d.offset+n
	return taken
}

// refill doubles its reach each time, which keeps a remote header to a few requests.
func (d *decoder) refill(need int64) bool {
	if d.offset+need > maxHeaderBytes {
		d.fail("the header is longer than %d bytes", maxHeaderBytes)
	}
	if d.err == nil && d.offset+need > d.file.Size() {
		d.err = fmt.Errorf("the header runs past byte %d: %w", d.file.Size(), ErrTruncated)
	}
	if d.err != nil {
		return false
	}
	data := make([]byte, min(max(need, min(d.offset, 4<<20), 64<<10), d.file.Size()-d.offset))
	kept := int64(copy(data, d.window))
	_, d.err = io.ReadFull(io.NewSectionReader(d.file, d.offset+kept, int64(len(data))), data[kept:])
	d.window = unsafe.String(unsafe.SliceData(data), len(data))
	return d.err == nil
}

func littleEndian(s string) (value uint64) {
	for i := range len(s) {
		value |= uint64(s[i]) << (8 * i)
	}
	return value
}

func (d *decoder) uint(bytes int64) uint64 { return littleEndian(d.take(bytes)) }

func (d *decoder) count(what string, limit uint64) int {
	n := d.uint(8)
	if n > limit {
		d.fail("it declares %d %s, above the limit of %d", n, what, limit)
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	return d.take(int64(d.count("bytes of text", maxHeaderBytes)))
}
