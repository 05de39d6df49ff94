package gguf

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/tensor"
)

const (
	splitNumberKey  = "split.no"
	splitCountKey   = "split.count"
	splitTensorsKey = "split.tensors.count"
)

var splitSuffix = regexp.MustCompile(`(?i)-\d{5}-of-\d{5}(\.gguf)$`)

// SplitName is the name of part i (from 0) of count, for a model that would be
// called name as one file.
func SplitName(name string, i, count int) string {
	return strings.TrimSuffix(name, ".gguf") + splitNumber(i, count) + ".gguf"
}

func splitNumber(i, count int) string { return fmt.Sprintf("-%05d-of-%05d", i+1, count) }

func deleteSplitKeys(model *tensor.Model) {
	for _, key := range []string{splitNumberKey, splitCountKey, splitTensorsKey} {
		model.Metadata.Delete(key)
	}
}

// Open reads the model in one of a folder's files. When that file is any one
// part of a split model, the result is the whole model, without the split keys.
func Open(folder tensor.Folder, name string) (*tensor.Model, error) {
	named, err := openPart(folder, name)
	if err != nil {
		return nil, err
	}
	if count, _ := named.Metadata.Int(splitCountKey); count > 1 {
		if named, err = join(folder, name, count); err != nil {
			return nil, fmt.Errorf("%s is one of %d split files: %w", name, count, err)
		}
	}
	deleteSplitKeys(named)
	return named, nil
}

func openPart(folder tensor.Folder, name string) (*tensor.Model, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	return ReadPart(file)
}

func join(folder tensor.Folder, name string, count int) (*tensor.Model, error) {
	if !splitSuffix.MatchString(name) {
		return nil, fmt.Errorf("give them back names that end like %s.gguf", splitNumber(0, count))
	}
	whole := &tensor.Model{}
	for i := range count {
		partName := splitSuffix.ReplaceAllString(name, splitNumber(i, count)+"$1")
		part, err := openPart(folder, partName)
		if err != nil {
			return nil, err
		}
		if number, _ := part.Metadata.Int(splitNumberKey); number != i {
			return nil, fmt.Errorf("%s holds part %d", partName, number+1)
		}
		if i == 0 {
			whole.Metadata = part.Metadata
		}
		whole.Tensors = append(whole.Tensors, part.Tensors...)
	}
	if want, _ := whole.Metadata.Int(splitTensorsKey); want != len(whole.Tensors) {
		return nil, fmt.Errorf("they hold %d tensors, not %d; they may come from different releases", len(whole.Tensors), want)
	}
	return whole, checkUnique(whole.Tensors)
}

// Split cuts a model into llama.cpp's split files of at most maxBytes each,
// header included. Tensors are never cut, so one that cannot fit is an error. A
// model that fits in one file is returned as it is.
func Split(model *tensor.Model, maxBytes int64) ([]*tensor.Model, error) {
	whole, err := Plan(model)
	if err != nil || whole.Size <= maxBytes {
		return []*tensor.Model{model}, err
	}
	align, _ := alignment(model.Metadata)
	var parts []*tensor.Model
	for rest := model.Tensors; len(rest) > 0 || parts == nil; {
		part := emptyPart(model, len(parts))
		empty, err := Plan(part)
		if err != nil {
			return nil, err
		}
		if empty.Size > maxBytes {
			return nil, fmt.Errorf("the metadata alone is %d bytes; raise the split size of %d", empty.Size, maxBytes)
		}
		n := fitting(rest, maxBytes-empty.Size, align)
		if n == 0 && parts != nil {
			return nil, fmt.Errorf("tensor %q of %d bytes does not fit in a file of %d; raise the split size", rest[0].Name, rest[0].Bytes(), maxBytes)
		}
		part.Tensors, rest = rest[:n:n], rest[n:]
		parts = append(parts, part)
	}
	if len(parts) > math.MaxUint16 {
		return nil, fmt.Errorf("%d split files are too many; raise the split size", len(parts))
	}
	for _, part := range parts {
		part.Metadata.Set(splitCountKey, uint16(len(parts)))
	}
	return parts, nil
}

// emptyPart starts part number i. Only the first carries the model's metadata.
func emptyPart(model *tensor.Model, i int) *tensor.Model {
	part := &tensor.Model{}
	if i == 0 {
		part.Metadata = model.Clone().Metadata
	} else if align, ok := tensor.Lookup[uint32](model.Metadata, alignmentKey); ok {
		part.Metadata.Set(alignmentKey, align)
	}
	part.Metadata.Set(splitNumberKey, uint16(i))
	part.Metadata.Set(splitCountKey, uint16(0))
	part.Metadata.Set(splitTensorsKey, int32(len(model.Tensors)))
	return part
}

// fitting counts the leading tensors whose descriptions and data fit in room.
func fitting(tensors []tensor.Tensor, room, align int64) int {
	var infos, data int64
	for i, t := range tensors {
		infos += int64(len(appendTensorInfo(nil, t, 0)))
		data += round.Up(t.Bytes(), align)
		if round.Up(infos, align)+data > room {
			return i
		}
	}
	return len(tensors)
}
