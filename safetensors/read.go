// Package safetensors reads and lays out safetensors files and sharded folders.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

const (
	// maxHeaderBytes is the format's own limit.
	maxHeaderBytes = 100_000_000
	maxAxes        = 8
	maxValues      = 1 << 48
	metadataKey    = "__metadata__"
)

// The ways in which a file can be wrong.
var (
	ErrNotSafetensors = errors.New("not a safetensors file")
	ErrTruncated      = errors.New("the file is cut short; download or copy it again")
	ErrMalformed      = errors.New("the safetensors header is damaged")
)

type entry struct {
	name    string
	Type    string  `json:"dtype"`
	Shape   []int64 `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// Read reads a file's header. The tensors come in file order and read from file
// on demand.
func Read(file tensor.File) (tensors []tensor.Tensor, metadata map[string]string, err error) {
	header, err := readHeader(file)
	var entries []entry
	if err == nil {
		entries, metadata, err = parseHeader(header)
	}
	if err == nil {
		tensors, err = place(entries, file, 8+int64(len(header)))
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return tensors, metadata, nil
}

func readHeader(file tensor.File) ([]byte, error) {
	var start [9]byte
	if file.Size() < int64(len(start)) {
		return nil, fmt.Errorf("it has only %d bytes: %w", file.Size(), ErrTruncated)
	}
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, file.Size()), start[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint64(start[:])
	switch {
	case string(start[:8]) == "version ":
		return nil, fmt.Errorf("%w but a git-lfs pointer; run git lfs pull", ErrNotSafetensors)
	case start[8] != '{':
		return nil, ErrNotSafetensors
	case size > maxHeaderBytes:
		return nil, fmt.Errorf("it declares a header of %d bytes, above the limit of %d: %w", size, maxHeaderBytes, ErrMalformed)
	case 8+int64(size) > file.Size():
		return nil, fmt.Errorf("the header ends at byte %d of %d: %w", 8+size, file.Size(), ErrTruncated)
	}
	header := make([]byte, size)
	_, err := io.ReadFull(io.NewSectionReader(file, 8, int64(size)), header)
	return header, err
}

// parseHeader walks the object key by key, because a map would hide a repeated name.
func parseHeader(header []byte) (entries []entry, metadata map[string]string, err error) {
	if !json.Valid(header) {
		return nil, nil, fmt.Errorf("it is not JSON: %w", ErrMalformed)
	}
	decoder := json.NewDecoder(bytes.NewReader(header))
	seen := map[string]bool{}
	for _, err = decoder.Token(); err == nil && decoder.More(); {
		token, _ := decoder.Token()
		name, _ := token.(string)
		switch {
		case seen[name]:
			err = fmt.Errorf("%q appears twice", name)
		case name == metadataKey:
			err = decoder.Decode(&metadata)
		default:
			entries = append(entries, entry{name: name})
			err = decoder.Decode(&entries[len(entries)-1])
		}
		seen[name] = true
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", err, ErrMalformed)
	}
	return entries, metadata, nil
}

// place checks that the entries tile the file from start to its end.
func place(entries []entry, file tensor.File, start int64) ([]tensor.Tensor, error) {
	slices.SortStableFunc(entries, func(a, b entry) int { return slices.Compare(a.Offsets, b.Offsets) })
	tensors := make([]tensor.Tensor, len(entries))
	next := start
	for i, e := range entries {
		typ, err := e.check()
		if err != nil {
			return nil, err
		}
		tensors[i] = tensor.Stored(e.name, typ, e.Shape, file, next)
		end := next + tensors[i].Bytes()
		if want := []int64{next - start, end - start}; !slices.Equal(e.Offsets, want) {
			return nil, fmt.Errorf("tensor %q lies at %v, not %v: %w", e.name, e.Offsets, want, ErrMalformed)
		}
		if end > file.Size() {
			return nil, fmt.Errorf("tensor %q ends at byte %d of %d: %w", e.name, end, file.Size(), ErrTruncated)
		}
		next = end
	}
	if next < file.Size() {
		return nil, fmt.Errorf("%d bytes follow the last tensor: %w", file.Size()-next, ErrMalformed)
	}
	return tensors, nil
}

func (e entry) check() (tensor.Type, error) {
	typ, err := tensor.ParseType(e.Type)
	if err != nil || typ.IsQuantized() {
		return 0, fmt.Errorf("tensor %q has the unsupported dtype %q", e.name, e.Type)
	}
	if len(e.Shape) > maxAxes {
		return 0, fmt.Errorf("tensor %q has %d axes: %w", e.name, len(e.Shape), ErrMalformed)
	}
	values := int64(1)
	for _, size := range e.Shape {
		if size < 0 || size > maxValues/values {
			return 0, fmt.Errorf("tensor %q has the impossible shape %v: %w", e.name, e.Shape, ErrMalformed)
		}
		values *= cmp.Or(size, 1)
	}
	return typ, nil
}
