package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/tensor"
)

// Plan lays out a model's file without reading a tensor.
func Plan(model *tensor.Model) (*layout.File, error) {
	align, err := alignment(model.Metadata)
	if err != nil {
		return nil, err
	}
	if err := checkUnique(model.Tensors); err != nil {
		return nil, err
	}
	header := binary.LittleEndian.AppendUint32([]byte(magic), version)
	header = binary.LittleEndian.AppendUint64(header, uint64(len(model.Tensors)))
	header = binary.LittleEndian.AppendUint64(header, uint64(len(model.Metadata)))
	for _, entry := range model.Metadata {
		if header, err = appendValue(appendString(header, entry.Key), entry.Value); err != nil {
			return nil, fmt.Errorf("metadata key %q: %w", entry.Key, err)
		}
	}
	file := &layout.File{Tensors: model.Tensors}
	for _, t := range model.Tensors {
		if err := checkTensor(t); err != nil {
			return nil, err
		}
		if len(t.Name) > maxNameBytes {
			return nil, fmt.Errorf("tensor name %q is longer than GGUF's %d bytes", t.Name, maxNameBytes)
		}
		header = appendTensorInfo(header, t, file.Size)
		file.Offsets = append(file.Offsets, file.Size)
		file.Size += round.Up(t.Bytes(), align)
	}
	start := round.Up(int64(len(header)), align)
	file.Header = append(header, make([]byte, start-int64(len(header)))...)
	for i := range file.Offsets {
		file.Offsets[i] += start
	}
	file.Size += start
	return file, nil
}

func appendTensorInfo(dst []byte, t tensor.Tensor, offset int64) []byte {
	dst = binary.LittleEndian.AppendUint32(appendString(dst, t.Name), uint32(len(t.Shape)))
	for _, size := range slices.Backward(t.Shape) {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(size))
	}
	dst = binary.LittleEndian.AppendUint32(dst, uint32(t.Type))
	return binary.LittleEndian.AppendUint64(dst, uint64(offset))
}

// Write writes a model's file from start to end, on one goroutine.
func Write(w io.Writer, model *tensor.Model) error {
	file, err := Plan(model)
	if err != nil {
		return err
	}
	_, err = file.WriteTo(w)
	return err
}
