package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// A checkpoint holds the weights, AdamW's moments and the report so far: all that
// a resumed run needs to end in the same bytes as an unbroken one.
const (
	checkpointName = "checkpoint.safetensors"
	reportKey      = "report"
)

var checkpointTensors = []string{"values", "mean", "variance"}

func (t *trainer) checkpointed() []backend.Matrix {
	return []backend.Matrix{t.parameters.all.value, t.mean, t.variance}
}

func (t *trainer) saveCheckpoint() error {
	report, err := json.Marshal(t.result)
	if err != nil {
		return err
	}
	var tensors []tensor.Tensor
	for i, m := range t.checkpointed() {
		rows := tensor.RowsFunc(func(first, n int64, dst []byte) error {
			values := make([]float32, int(n)*m.Cols)
			t.device.Download(values, m.RowRange(int(first), int(n)))
			_, err := codec.Encode(tensor.F32, values, int64(m.Cols), dst, codec.Options{})
			return errors.Join(t.device.Err(), err)
		})
		tensors = append(tensors, tensor.Tensor{Name: checkpointTensors[i], Type: tensor.F32, Shape: []int64{int64(m.Rows), int64(m.Cols)}, Rows: rows})
	}
	file, err := atomicfile.Create(filepath.Join(t.Dir, checkpointName))
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := safetensors.Write(file, tensors, map[string]string{reportKey: string(report)}); err != nil {
		return err
	}
	return file.Commit()
}

// loadCheckpoint reports whether there was one.
func (t *trainer) loadCheckpoint(ctx context.Context) (found bool, err error) {
	// Windows cannot replace a file that is open, so this one is closed at once.
	dir := tensor.NewDir(t.Dir)
	defer func() { err = errors.Join(err, dir.Close()) }()
	file, err := dir.Open(checkpointName)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := t.restore(ctx, file); err != nil {
		return false, fmt.Errorf("%s cannot be resumed (remove it to start again): %w", file.Name(), err)
	}
	return true, nil
}

func (t *trainer) restore(ctx context.Context, file tensor.File) error {
	tensors, metadata, err := safetensors.Read(file)
	if err != nil {
		return err
	}
	saved := &tensor.Model{Tensors: tensors}
	for i, m := range t.checkpointed() {
		stored, ok := saved.Tensor(checkpointTensors[i])
		if !ok || stored.RowCount() != int64(m.Rows) || stored.Cols() != int64(m.Cols) {
			return errors.New("it is of another head")
		}
		if err := uploadTensor(ctx, t.device, m, saved, stored.Name); err != nil {
			return err
		}
	}
	return json.Unmarshal([]byte(metadata[reportKey]), &t.result)
}
