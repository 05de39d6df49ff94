// Package scratch lends buffers to the jobs that stream rows.
package scratch

import (
	"sync"
	"unsafe"
)

// mostKept is far above a job's needs. A whole matrix's buffer is not kept alive.
const mostKept = 16 << 20

// Words align a buffer for every element type.
var pool = sync.Pool{New: func() any { return new([]uint64) }}

// With lends use n elements that hold anything, until it returns.
func With[T byte | float32](n int64, use func([]T) error) error {
	size := n * int64(unsafe.Sizeof(T(0)))
	if size > mostKept {
		return use(make([]T, n))
	}
	buffer := pool.Get().(*[]uint64)
	defer pool.Put(buffer)
	if words := size/8 + 1; int64(len(*buffer)) < words {
		*buffer = make([]uint64, words)
	}
	return use(unsafe.Slice((*T)(unsafe.Pointer(&(*buffer)[0])), n))
}
