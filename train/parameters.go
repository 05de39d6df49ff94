package train

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A parameter is a weight and its gradient. A stack of experts is one tall matrix.
type parameter struct{ value, gradient backend.Matrix }

func (p parameter) rows(first, n int) parameter {
	return parameter{p.value.RowRange(first, n), p.gradient.RowRange(first, n)}
}

func (p parameter) cols(first, n int) parameter {
	return parameter{p.value.ColRange(first, n), p.gradient.ColRange(first, n)}
}

// parameters are all of a head's weights in one allocation, so that the optimizer
// takes one call.
type parameters struct {
	all     parameter
	tensors []tensor.Tensor
	// byName is keyed by names within the block, without ".weight".
	byName map[string]parameter
}

const parameterRowValues = 4096

// frozenInHead are copies of the trunk's tables that some files keep in the block.
var frozenInHead = []string{"nextn.embed_tokens", "nextn.shared_head_head"}

func parameterName(t tensor.Tensor) string {
	_, rest := tensor.BlockOf(t.Name)
	return strings.TrimSuffix(rest, ".weight")
}

// trainable lists the weights of model's block, and counts the values that they take.
func trainable(model *tensor.Model, block int) (tensors []tensor.Tensor, values int) {
	for _, t := range model.Tensors {
		if in, _ := tensor.BlockOf(t.Name); in == block && strings.HasSuffix(t.Name, ".weight") && !slices.Contains(frozenInHead, parameterName(t)) {
			tensors, values = append(tensors, t), values+round.Up(int(t.Values()), parameterRowValues)
		}
	}
	return tensors, values
}

func newParameters(device backend.Backend, tensors []tensor.Tensor, values int) *parameters {
	rows := values / parameterRowValues
	all := parameter{device.NewMatrix(rows, parameterRowValues), device.NewMatrix(rows, parameterRowValues)}
	return &parameters{all: all, tensors: tensors, byName: map[string]parameter{}}
}

func (p *parameters) load(ctx context.Context, device backend.Backend, model *tensor.Model) error {
	row := 0
	for _, t := range p.tensors {
		at := p.all.rows(row, 1)
		shaped := func(m backend.Matrix) backend.Matrix { return m.Reshape(int(t.RowCount()), int(t.Cols())) }
		p.byName[parameterName(t)] = parameter{shaped(at.value), shaped(at.gradient)}
		if err := uploadTensor(ctx, device, shaped(at.value), model, t.Name); err != nil {
			return err
		}
		row += round.Blocks(int(t.Values()), parameterRowValues)
	}
	return nil
}

func (p *parameters) free() {
	p.all.value.Free()
	p.all.gradient.Free()
}

// uploadTensor decodes one of model's tensors into dst, with its tensor scale.
func uploadTensor(ctx context.Context, device backend.Backend, dst backend.Matrix, model *tensor.Model, name string) error {
	const jobValues, jobsAtOnce = 1 << 18, 64
	source, _ := quantize.SourceOf(model, name)
	jobRows, expertRows := max(jobValues/dst.Cols, 1), int(source.ExpertRows())
	values := make([]float32, min(expertRows, jobRows*jobsAtOnce)*dst.Cols)
	for first, n := 0, 0; first < dst.Rows; first += n {
		n = min(jobRows*jobsAtOnce, expertRows-first%expertRows)
		err := parallel.For(ctx, round.Blocks(n, jobRows), func(job int) error {
			at := job * jobRows
			return source.Read(int64(first+at), values[at*dst.Cols:min(at+jobRows, n)*dst.Cols])
		})
		if err != nil {
			return err
		}
		device.Upload(dst.RowRange(first, n), values[:n*dst.Cols])
	}
	return device.Err()
}

// download returns m's values as a tensor of the given type and shape.
func download(device backend.Backend, m backend.Matrix, name string, typ tensor.Type, shape []int64) (tensor.Tensor, error) {
	values := make([]float32, m.Rows*m.Cols)
	device.Download(values, m)
	if err := device.Err(); err != nil {
		return tensor.Tensor{}, err
	}
	data := make([]byte, typ.Bytes(int64(len(values))))
	if _, err := codec.Encode(typ, values, int64(m.Cols), data, codec.Options{}); err != nil {
		return tensor.Tensor{}, fmt.Errorf("tensor %s: %w", name, err)
	}
	return tensor.InMemory(name, typ, shape, data), nil
}

// into returns model with the present values in place of its head's weights.
func (p *parameters) into(device backend.Backend, model *tensor.Model) (*tensor.Model, error) {
	trained := model.Clone()
	for _, old := range p.tensors {
		t, err := download(device, p.byName[parameterName(old)].value, old.Name, tensor.F32, old.Shape)
		if err != nil {
			return nil, err
		}
		trained.Tensors = slices.DeleteFunc(trained.Tensors, func(other tensor.Tensor) bool {
			return other.Name == old.Name || other.Name == tensor.ScaleName(old.Name)
		})
		trained.Tensors = append(trained.Tensors, t)
	}
	return trained, nil
}
