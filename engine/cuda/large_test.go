package cuda_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/internal/fixture"
	gpu "github.com/ingot-build/ingot/kernels/cuda"
	"github.com/ingot-build/ingot/tensor"
)

// These tests need sizes that fill a GPU, which the shared table cannot afford.

func eachKernelSet(t *testing.T, test func(t *testing.T, b *cuda.Backend)) {
	for name, portable := range kernelSets {
		t.Run(name, func(t *testing.T) { test(t, cuda.OpenForTest(t, portable)) })
	}
}

func download(t *testing.T, b backend.Backend, m backend.Matrix) []float32 {
	t.Helper()
	values := make([]float32, m.Rows*m.Cols)
	b.Download(values, m)
	fixture.Must(t, b.Err())
	return values
}

func wantSameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) || slices.Max(want) == slices.Min(want) {
		t.Fatalf("%s: got %d values, want %d that are not all equal", what, len(got), len(want))
	}
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("%s: value %d is %g, want %g", what, i, got[i], want[i])
			return
		}
	}
}

func TestLargeProductsDoNotDependOnTheBatch(t *testing.T) {
	const rows, inputs, outputs = 2200, 4096, 4200
	eachKernelSet(t, func(t *testing.T, b *cuda.Backend) {
		x := noiseMatrix(b, rows, inputs)
		for _, typ := range []tensor.Type{tensor.NVFP4, tensor.IQ4XS, tensor.Q3K, tensor.Q4K, tensor.Q5K, tensor.Q6K, tensor.Q8_0, tensor.BF16} {
			w := pooledWeights(t, b, typ, outputs, inputs)
			inBatchesOf := func(size int) []float32 {
				dst := noiseMatrix(b, rows, outputs)
				for first := 0; first < rows; first += size {
					n := min(size, rows-first)
					b.MatMulAdd(dst.RowRange(first, n), backend.Input{X: x.RowRange(first, n)}, w)
				}
				return download(t, b, dst)
			}
			want := inBatchesOf(rows)
			for _, size := range []int{7, 40} {
				wantSameBits(t, fmt.Sprintf("%v in batches of %d", typ, size), inBatchesOf(size), want)
			}
		}
	})
}

func TestLargeModelsDoNotDependOnTheBatch(t *testing.T) {
	for _, geometry := range []string{"0.8b", "qwen35moe", "qwen3"} {
		t.Run(geometry, func(t *testing.T) {
			eachKernelSet(t, func(t *testing.T, b *cuda.Backend) {
				e, err := engine.LoadOn(t.Context(), []backend.Backend{b}, syntheticModel(t, geometry, "nvfp4"), engine.Options{})
				fixture.Must(t, err)
				requests := slices.Concat(randomRequests(1, min(2500, e.Context-20), 12, e.Vocabulary), randomRequests(200, 30, 4, e.Vocabulary))
				firstLogits := func(job engine.Job) (all []float32) {
					job.Logits = func(request int, logits []float32) {
						if request == 0 {
							all = append(all, logits...)
						}
					}
					fixture.Must(t, e.Generate(t.Context(), job))
					return all
				}
				want := firstLogits(engine.Job{Requests: requests[:1]})
				for _, rows := range []int{5, 100} {
					wantSameBits(t, fmt.Sprintf("in chunks of %d", rows), firstLogits(engine.Job{Requests: requests[:1], PromptRows: rows}), want)
				}
				wantSameBits(t, "among others", firstLogits(engine.Job{Requests: requests, PromptRows: 4096}), want)
			})
		})
	}
}

func TestTooLargeAnAllocationNamesBothSizes(t *testing.T) {
	b := cuda.OpenForTest(t, false)
	b.Upload(b.NewMatrix(1<<20, 1<<20).RowRange(0, 1).ColRange(0, 1), []float32{1})
	if err := b.Err(); !errors.Is(err, gpu.ErrOutOfMemory) || !strings.Contains(err.Error(), "4.0 TiB") || !strings.Contains(err.Error(), "iB free") {
		t.Errorf("got %v, want an error with the size and the free memory", err)
	}
}

func TestMissingGPUsAreAnError(t *testing.T) {
	count, err := cuda.Count()
	want := "there is no GPU"
	if count == 0 {
		if want = "--device cpu"; !errors.Is(err, gpu.ErrUnavailable) {
			t.Errorf("Count failed with %v, want ErrUnavailable", err)
		}
	}
	if _, err := cuda.New(count); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error that says %q", err, want)
	}
}

// Single tokens leave their updates in a log, which every kind of span must replay.
func TestDeltaNetDoesNotDependOnChunks(t *testing.T) {
	chunks := []int{1, 1, 1, 40, 1, 1, 1, 1, 1, 1, 1, 1, 3, 1, 1, 17, 16, 1}
	config, total := deltaNet9B, 90
	config.KeyHeads, config.ValueHeads = 1, 2
	b := cuda.OpenForTest(t, false)
	x, layer := noiseMatrix(b, total, 772), b.NewDeltaNet(config, 2)
	run := func(chunks ...int) []float32 {
		dst, position, slot := b.NewMatrix(total, 256), 0, int32(0)
		for i, rows := range chunks {
			next := int32(i / 14) // One step moves to another slot.
			b.SetBatch([]backend.Span{{Position: position, Rows: rows, Load: slot, Store: []int32{next}}})
			b.DeltaNet(dst.RowRange(position, rows), x.RowRange(position, rows), layer)
			position, slot = position+rows, next
		}
		return download(t, b, dst)
	}
	wantSameBits(t, "in chunks", run(chunks...), run(total))
}
