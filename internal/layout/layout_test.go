package layout_test

import (
	"io"
	"testing"
	"testing/iotest"

	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/tensor"
)

func TestAnyRangeReadsAsTheWrittenFile(t *testing.T) {
	const want = "head\x00abcdefghijkl\x00\x00mno\x00"
	file := &layout.File{Header: []byte("head"), Offsets: []int64{5, 17, 19}, Size: int64(len(want)), Tensors: []tensor.Tensor{
		tensor.InMemory("a", tensor.U8, []int64{4, 3}, []byte("abcdefghijkl")),
		tensor.InMemory("empty", tensor.U8, []int64{2, 0}, nil),
		tensor.InMemory("b", tensor.U8, []int64{3}, []byte("mno")),
	}}
	for start := range len(want) {
		for end := start; end <= len(want); end++ {
			if err := iotest.TestReader(io.NewSectionReader(file, int64(start), int64(end-start)), []byte(want[start:end])); err != nil {
				t.Fatalf("bytes %d to %d: %v", start, end, err)
			}
		}
	}
}
