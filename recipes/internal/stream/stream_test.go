package stream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/tensor"
)

// A countedFile counts the bytes that are read from it.
type countedFile struct {
	tensor.File
	content []byte
	read    atomic.Int64
}

func (f *countedFile) ReadAt(dst []byte, offset int64) (int, error) {
	f.read.Add(int64(len(dst)))
	return f.File.ReadAt(dst, offset)
}

func randomInput(seed byte, size int64) (*Input, *countedFile) {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	file := &countedFile{File: tensor.NewFile(fmt.Sprint("shard ", seed), content), content: content}
	return &Input{Source: NewSource(file)}, file
}

// carve cuts a file into matrices and stacks of random shapes, with gaps between them.
func carve(random *rand.Rand, file tensor.File) (tensors []tensor.Tensor) {
	for offset := int64(0); ; {
		shape := []int64{random.Int64N(1500), 1 + random.Int64N(1200)}
		if random.IntN(4) == 0 {
			shape = []int64{3, 1 + shape[0]/3, shape[1]}
		}
		offset += random.Int64N(100_000)
		t := tensor.Stored(fmt.Sprint(file.Name(), offset), tensor.U8, shape, file, offset)
		if offset += t.Bytes(); offset > file.Size() {
			return tensors
		}
		tensors = append(tensors, t)
	}
}

func shuffledLayout(random *rand.Rand, tensors []tensor.Tensor) *layout.File {
	file := &layout.File{Header: []byte("header"), Size: 6}
	for _, i := range random.Perm(len(tensors)) {
		file.Size += random.Int64N(32)
		file.Tensors, file.Offsets = append(file.Tensors, tensors[i]), append(file.Offsets, file.Size)
		file.Size += tensors[i].Bytes()
	}
	file.Size += 7
	return file
}

func newTarget(t *testing.T) *os.File {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, file.Close()) })
	return file
}

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func quiet(int64, int64) {}

func useThreads(t *testing.T, threads int) {
	previous := runtime.GOMAXPROCS(threads)
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
}

// checkOutput compares an output with the layout's own sequential bytes.
func checkOutput(t *testing.T, output *Output) {
	t.Helper()
	var want bytes.Buffer
	_, err := output.Layout.WriteTo(&want)
	fixture.Must(t, err)
	var receipts []Receipt
	for i, planned := range output.Layout.Tensors {
		receipts = append(receipts, Receipt{SHA256: sum(want.Bytes()[output.Layout.Offsets[i]:][:planned.Bytes()])})
	}
	if diff := cmp.Diff(receipts, output.Tensors); diff != "" || output.SHA256 != sum(want.Bytes()) {
		t.Errorf("file digest %s, want %s; tensors (-want +got):\n%s", output.SHA256, sum(want.Bytes()), diff)
	}
	if file, stored := output.Target.(*os.File); stored {
		if got, err := os.ReadFile(file.Name()); err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Errorf("the stored file differs from its layout (%v)", err)
		}
	}
}

func TestLadderReadsEachSourceOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 16} {
		t.Run(fmt.Sprint(threads, " threads"), func(t *testing.T) {
			useThreads(t, threads)
			random := rand.New(rand.NewPCG(uint64(threads), 0))
			var inputs []*Input
			var files []*countedFile
			var tensors []tensor.Tensor
			for i, size := range []int64{2*lead + 12345, 3 << 20, 1 << 20, 100, 0} {
				input, file := randomInput(byte(i), size)
				inputs, files = append(inputs, input), append(files, file)
				tensors = append(tensors, carve(random, input.Source)...)
			}
			// Most of the long file is left out, so the window must pass over gaps.
			tensors = append(tensors[:3:3], tensors[len(tensors)-12:]...)
			outputs := []*Output{
				{Layout: shuffledLayout(random, tensors), Target: newTarget(t)},
				{Layout: shuffledLayout(random, tensors[2:]), Target: newTarget(t)},
			}
			fixture.Must(t, Run(t.Context(), inputs, outputs, quiet))
			for i, file := range files {
				if read := file.read.Load(); read != file.Size() || inputs[i].SHA256 != sum(file.content) {
					t.Errorf("%s: read %d of %d bytes, digest %s", file.Name(), read, file.Size(), inputs[i].SHA256)
				}
			}
			for _, output := range outputs {
				checkOutput(t, output)
			}
		})
	}
}

func TestUnstoredOutputLargerThanItsMemory(t *testing.T) {
	useThreads(t, 4)
	random := rand.New(rand.NewPCG(1, 0))
	input, _ := randomInput(0, 8<<20)
	var tensors []tensor.Tensor
	for range maxHeld/input.Size() + 2 {
		tensors = append(tensors, carve(random, input.Source)...)
	}
	output := &Output{Layout: shuffledLayout(random, tensors)}
	fixture.Must(t, Run(t.Context(), []*Input{input}, []*Output{output}, quiet))
	checkOutput(t, output)
}

// zeros is a file that takes no memory.
type zeros struct {
	tensor.File
	size int64
}

func (z zeros) Size() int64 { return z.size }

func (zeros) ReadAt(dst []byte, _ int64) (int, error) {
	clear(dst)
	return len(dst), nil
}

func TestGiantTensorSlidesThroughTheWindow(t *testing.T) {
	input := &Input{Source: NewSource(zeros{size: 4 * maxMatrix}), SHA256: "known"}
	stored := tensor.Stored("embedding", tensor.U8, []int64{input.Size() >> 20, 1 << 20}, input.Source, 0)
	narrow := stored
	narrow.Shape = []int64{stored.RowCount(), jobValues / 4}
	row := make([]byte, stored.RowBytes())
	narrow.Rows = tensor.RowsFunc(func(first, n int64, _ []byte) (err error) {
		for i := range n {
			err = errors.Join(err, stored.Rows.ReadRows(first+i, 1, row))
		}
		return err
	})
	useThreads(t, 1)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	output := &Output{Layout: &layout.File{Tensors: []tensor.Tensor{narrow}, Offsets: []int64{0}, Size: narrow.Bytes()}, Target: discard{}}
	fixture.Must(t, Run(t.Context(), []*Input{input}, []*Output{output}, quiet))
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 3*lead {
		t.Errorf("allocated %d bytes for a source of %d", after.TotalAlloc-before.TotalAlloc, input.Size())
	}
}

// discard is a target that keeps nothing, and fails its writes with err.
type discard struct {
	zeros
	err error
}

func (discard) Truncate(int64) error { return nil }
func (discard) Sync() error          { return nil }

func (d discard) WriteAt(data []byte, offset int64) (int, error) {
	if offset == 0 {
		return len(data), nil
	}
	return len(data), d.err
}

// lossy rows report an error of a hundredth of each value.
type lossy struct{ tensor.RowReader }

func (l lossy) MeasureRows(first, n int64, dst []byte) (squaredError, squaredNorm float64, err error) {
	weight := float64(n * (first + 1))
	return weight * 1e-4, weight, l.ReadRows(first, n, dst)
}

func TestErrorsAreSummedOverJobs(t *testing.T) {
	weights := tensor.InMemory("w", tensor.U8, []int64{3000, 1000}, make([]byte, 3_000_000))
	weights.Rows = lossy{weights.Rows}
	output := &Output{Layout: shuffledLayout(rand.New(rand.NewPCG(0, 0)), []tensor.Tensor{weights})}
	fixture.Must(t, Run(t.Context(), nil, []*Output{output}, quiet))
	if got := output.Tensors[0].Error; got != 0.01 {
		t.Errorf("error %v, want 0.01", got)
	}
}

func TestFailuresEndThePass(t *testing.T) {
	errRows := errors.New("bad rows")
	for name, c := range map[string]struct {
		rows   func(cancel func()) error
		target Target
		want   error
	}{
		"rows":      {func(func()) error { return errRows }, discard{}, errRows},
		"unstored":  {func(func()) error { return errRows }, nil, errRows},
		"full disk": {func(func()) error { return nil }, discard{err: syscall.ENOSPC}, syscall.ENOSPC},
		"cancelled": {func(cancel func()) error { cancel(); return nil }, discard{}, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			random := rand.New(rand.NewPCG(2, 0))
			input := &Input{Source: NewSource(zeros{File: tensor.NewFile("zeros", nil), size: 4 * lead})}
			tensors := carve(random, input.Source)
			tensors[1].Rows = tensor.RowsFunc(func(int64, int64, []byte) error { return c.rows(cancel) })
			output := &Output{Layout: shuffledLayout(random, tensors), Target: c.target}
			if err := Run(ctx, []*Input{input}, []*Output{output}, quiet); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}
