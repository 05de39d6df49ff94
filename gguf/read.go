// Package gguf reads and lays out GGUF files, whole or split.
package gguf

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/tensor"
)

const (
	magic            = "GGUF"
	version          = 3
	defaultAlignment = 32
	alignmentKey     = "general.alignment"
)

// The limits lie far above real files: the largest known headers are about
// 20 MB, with 500,000 merges and a few thousand tensors.
const (
	maxHeaderBytes = 256 << 20
	maxArrayLength = 1 << 24
	maxEntries     = 1 << 16
	maxTensors     = 1 << 20
	maxAlignment   = 1 << 20
	maxAxes        = 4
	maxNameBytes   = 63
	maxValues      = 1 << 48
)

// The ways in which a file can be wrong.
var (
	ErrNotGGUF   = errors.New("not a GGUF file")
	ErrTruncated = errors.New("the file is cut short; download or copy it again")
	ErrMalformed = errors.New("the GGUF header is damaged")
)

// Read reads the header of a whole model's file. Its tensors read from file on
// demand. For a file that may be one part of several, use Open.
func Read(file tensor.File) (*tensor.Model, error) {
	model, err := ReadPart(file)
	if err != nil {
		return nil, err
	}
	if count, _ := model.Metadata.Int(splitCountKey); count > 1 {
		return nil, fmt.Errorf("%s is one of %d split files; keep them in one folder under their own names", file.Name(), count)
	}
	deleteSplitKeys(model)
	return model, nil
}

// ReadPart is Read for one file of a split model, taken alone and with its split keys.
func ReadPart(file tensor.File) (*tensor.Model, error) {
	model, err := (&decoder{file: file}).model()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return model, nil
}

func (d *decoder) model() (*tensor.Model, error) {
	if err := d.preamble(); err != nil {
		return nil, err
	}
	tensors, entries := d.count("tensors", maxTensors), d.count("metadata keys", maxEntries)
	model := &tensor.Model{Metadata: d.metadata(entries)}
	infos := d.tensorInfos(tensors)
	if d.err != nil {
		return nil, d.err
	}
	align, err := alignment(model.Metadata)
	if err != nil {
		return nil, err
	}
	start := round.Up(d.offset, align)
	next := start
	for _, info := range infos {
		if err := checkTensor(info.Tensor); err != nil {
			return nil, err
		}
		if info.offset != uint64(next-start) {
			return nil, fmt.Errorf("tensor %q starts at %d, not %d: %w", info.Name, info.offset, next-start, ErrMalformed)
		}
		end := next + info.Bytes()
		if end > d.file.Size() {
			return nil, fmt.Errorf("tensor %q ends at byte %d of %d: %w", info.Name, end, d.file.Size(), ErrTruncated)
		}
		model.Tensors = append(model.Tensors, tensor.Stored(info.Name, info.Type, info.Shape, d.file, next))
		next = round.Up(end, align)
	}
	return model, checkUnique(model.Tensors)
}

func (d *decoder) preamble() error {
	start := d.take(min(d.file.Size(), 8))
	switch {
	case d.err != nil:
		return d.err
	case start == "version ":
		return fmt.Errorf("%w but a git-lfs pointer; run git lfs pull", ErrNotGGUF)
	case !strings.HasPrefix(start, magic):
		return ErrNotGGUF
	case len(start) < 8:
		return ErrTruncated
	}
	switch v := uint32(littleEndian(start[4:])); {
	case v == 2 || v == version:
		return nil
	case bits.ReverseBytes32(v) == version:
		return errors.New("the file is big-endian; use the little-endian release")
	default:
		return fmt.Errorf("GGUF version %d is not supported, only 2 and 3", v)
	}
}

func (d *decoder) metadata(entries int) (metadata tensor.Metadata) {
	seen := map[string]bool{}
	for i := 0; i < entries && d.err == nil; i++ {
		key := d.string()
		if seen[key] {
			d.fail("key %q appears twice", key)
		}
		seen[key] = true
		metadata = append(metadata, tensor.Entry{Key: key, Value: d.value()})
	}
	return metadata
}

type tensorInfo struct {
	tensor.Tensor
	offset uint64
}

func (d *decoder) tensorInfos(count int) (infos []tensorInfo) {
	for i := 0; i < count && d.err == nil; i++ {
		info := tensorInfo{Tensor: tensor.Tensor{Name: d.string()}}
		axes := d.uint(4)
		if axes > maxAxes {
			d.fail("tensor %q has %d axes", info.Name, axes)
			break
		}
		for range axes {
			info.Shape = append(info.Shape, int64(d.uint(8)))
		}
		slices.Reverse(info.Shape)
		info.Type, info.offset = tensor.Type(d.uint(4)), d.uint(8)
		infos = append(infos, info)
	}
	return infos
}

// checkTensor applies the rules that llama.cpp's reader has for one tensor.
func checkTensor(t tensor.Tensor) error {
	values := int64(1)
	for _, size := range t.Shape {
		if size < 0 || max(size, 1) > maxValues/values {
			return fmt.Errorf("tensor %q has the impossible shape %v: %w", t.Name, t.Shape, ErrMalformed)
		}
		values *= max(size, 1)
	}
	switch {
	case !t.Type.InGGUF():
		return fmt.Errorf("tensor %q is %v, which is not a known GGUF type", t.Name, t.Type)
	case len(t.Shape) > maxAxes:
		return fmt.Errorf("tensor %q has %d axes; GGUF allows %d", t.Name, len(t.Shape), maxAxes)
	case t.Cols()%t.Type.BlockValues() != 0:
		return fmt.Errorf("tensor %q has rows of %d values, which %v's blocks of %d do not divide", t.Name, t.Cols(), t.Type, t.Type.BlockValues())
	}
	return nil
}

func checkUnique(tensors []tensor.Tensor) error {
	seen := make(map[string]bool, len(tensors))
	for _, t := range tensors {
		if seen[t.Name] {
			return fmt.Errorf("tensor %q appears twice", t.Name)
		}
		seen[t.Name] = true
	}
	return nil
}

func alignment(metadata tensor.Metadata) (int64, error) {
	value, set := tensor.Lookup[any](metadata, alignmentKey)
	if !set {
		return defaultAlignment, nil
	}
	align, _ := value.(uint32)
	if bits.OnesCount32(align) != 1 || align > maxAlignment {
		return 0, fmt.Errorf("%s must be a uint32 power of two up to %d", alignmentKey, maxAlignment)
	}
	return int64(align), nil
}
