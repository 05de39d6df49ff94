// Package round rounds sizes, which are never negative, up to whole blocks.
package round

// Blocks is the number of blocks of the given size that hold n.
func Blocks[T int | int64](n, size T) T { return (n + size - 1) / size }

// Up is the least multiple of size that holds n.
func Up[T int | int64](n, size T) T { return Blocks(n, size) * size }
