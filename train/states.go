package train

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// The trunk's last hidden states are computed once and kept in a file, a row for
// each token. They overflow F16.
const (
	statesName = "states.bf16"
	statesType = tensor.BF16
)

// waveValues bounds the hidden states that are on the device at once. Every wave
// loads the trunk's layers again.
const waveValues = 1 << 30

func (t *trainer) openStates(ctx context.Context, sequences []sequence) error {
	rows := 0
	for i := range sequences {
		sequences[i].firstState, rows = rows, rows+len(sequences[i].tokens)
	}
	file, err := t.dir.Open(statesName)
	if errors.Is(err, fs.ErrNotExist) {
		if err := t.writeStates(ctx, sequences); err != nil {
			return err
		}
		file, err = t.dir.Open(statesName)
	}
	if err != nil {
		return err
	}
	t.states = tensor.Stored("states", statesType, []int64{int64(rows), int64(t.Width)}, file, 0)
	if file.Size() != t.states.Bytes() {
		return fmt.Errorf("%s has %d bytes, not %d: remove %s and train again", file.Name(), file.Size(), t.states.Bytes(), t.Dir)
	}
	return nil
}

func (t *trainer) writeStates(ctx context.Context, sequences []sequence) error {
	if err := os.MkdirAll(t.Dir, 0o755); err != nil {
		return err
	}
	file, err := atomicfile.Create(filepath.Join(t.Dir, statesName))
	if err != nil {
		return err
	}
	defer file.Discard()
	waves := pack(sequences, waveValues/t.Width, func(s sequence) int { return len(s.whole) })
	progress := Progress{Phase: Reading, Total: len(waves) * 2 * t.Blocks}
	for _, wave := range waves {
		layerDone := func() {
			progress.Done++
			t.report(progress)
		}
		if err := t.writeWave(ctx, file, wave, layerDone); err != nil {
			return err
		}
	}
	return file.Commit()
}

func (t *trainer) writeWave(ctx context.Context, file *atomicfile.File, wave []sequence, layerDone func()) error {
	wholes := make([][]int32, len(wave))
	for i, s := range wave {
		wholes[i] = s.whole
	}
	stream, err := engine.NewStream(ctx, t.device, t.Trunk, wholes)
	if err != nil {
		return err
	}
	defer stream.Free()
	if err := stream.Through(ctx, t.Trunk, engine.BlockLayers(0, t.Blocks), nil, layerDone); err != nil {
		return err
	}
	values, data := make([]float32, window*t.Width), make([]byte, statesType.Bytes(int64(window*t.Width)))
	end := 0
	for _, s := range wave {
		end += len(s.whole)
		some := values[:len(s.tokens)*t.Width]
		t.device.Download(some, stream.Hidden.RowRange(end-len(s.tokens), len(s.tokens)))
		if _, err := codec.Encode(statesType, some, int64(t.Width), data, codec.Options{}); err != nil {
			return fmt.Errorf("%w: %w", engine.ErrNotFinite, err)
		}
		if _, err := file.Write(data[:statesType.Bytes(int64(len(some)))]); err != nil {
			return err
		}
	}
	return t.device.Err()
}

// readBatch lays a batch out and reads its inputs into buffer, which it may replace.
func (t *trainer) readBatch(ctx context.Context, sequences []sequence, buffer []float32) (*batch, error) {
	b := newBatch(sequences, t.Depth, t.groupRows)
	starts := make([]int, len(sequences)+1)
	for i, s := range sequences {
		starts[i+1] = starts[i] + len(s.tokens)*t.Width
	}
	embeddings := starts[len(sequences)]
	size := embeddings + len(b.own)*t.Width
	b.inputs = slices.Grow(buffer[:0], size)[:size]
	err := parallel.For(ctx, len(sequences), func(i int) error {
		s := sequences[i]
		return codec.ReadRows(t.states, int64(s.firstState), int64(len(s.tokens)), b.inputs[starts[i]:starts[i+1]])
	})
	if err != nil {
		return nil, err
	}
	return b, t.frozen.embedding.Read(ctx, b.inputs[embeddings:], b.own)
}

// batches yields a batch for each run, and reads the next while one is in use.
func (t *trainer) batches(ctx context.Context, runs [][]sequence) iter.Seq2[*batch, error] {
	type outcome struct {
		*batch
		err error
	}
	return func(yield func(*batch, error) bool) {
		next := make(chan outcome, 1)
		start := func(i int, buffer []float32) {
			if i == len(runs) {
				close(next)
				return
			}
			go func() {
				b, err := t.readBatch(ctx, runs[i], buffer)
				next <- outcome{b, err}
			}()
		}
		start(0, nil)
		defer func() { <-next }()
		var spare []float32
		for i := range runs {
			current := <-next
			start(i+1, spare)
			if !yield(current.batch, current.err) {
				return
			}
			spare = current.inputs
		}
	}
}
