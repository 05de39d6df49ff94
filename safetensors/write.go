package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/tensor"
)

// Plan lays out a file without reading a tensor. Wider types go first, which
// aligns every tensor for readers that map the file; otherwise order is kept.
func Plan(tensors []tensor.Tensor, metadata map[string]string) (*layout.File, error) {
	file := &layout.File{Tensors: slices.Clone(tensors)}
	slices.SortStableFunc(file.Tensors, func(a, b tensor.Tensor) int {
		return cmp.Compare(b.Type.BlockBytes(), a.Type.BlockBytes())
	})
	entries := map[string]any{}
	if len(metadata) > 0 {
		entries[metadataKey] = metadata
	}
	for _, t := range file.Tensors {
		e := entry{name: t.Name, Type: t.Type.String(), Shape: append([]int64{}, t.Shape...)}
		if _, err := e.check(); err != nil {
			return nil, err
		}
		if entries[t.Name] != nil {
			return nil, fmt.Errorf("tensor %q appears twice", t.Name)
		}
		e.Offsets = []int64{file.Size, file.Size + t.Bytes()}
		entries[t.Name] = e
		file.Offsets = append(file.Offsets, file.Size)
		file.Size += t.Bytes()
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return nil, err
	}
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...)
	file.Header = append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range file.Offsets {
		file.Offsets[i] += int64(len(file.Header))
	}
	file.Size += int64(len(file.Header))
	return file, nil
}

// Write writes one file from start to end, on one goroutine.
func Write(w io.Writer, tensors []tensor.Tensor, metadata map[string]string) error {
	file, err := Plan(tensors, metadata)
	if err != nil {
		return err
	}
	_, err = file.WriteTo(w)
	return err
}

// A Shard is one planned file of a checkpoint.
type Shard struct {
	Name string
	*layout.File
}

// PlanShards lays out one file for each group of tensors, named and marked as
// transformers expects, and returns the contents of IndexName with them.
func PlanShards(groups [][]tensor.Tensor) (shards []Shard, indexJSON []byte, err error) {
	shardOf := map[string]string{}
	var total int64
	for i, group := range groups {
		shard := Shard{Name: fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(groups))}
		if shard.File, err = Plan(group, map[string]string{"format": "pt"}); err != nil {
			return nil, nil, err
		}
		for _, t := range group {
			shardOf[t.Name] = shard.Name
		}
		shards, total = append(shards, shard), total+tensor.TotalBytes(group)
	}
	indexJSON, err = json.MarshalIndent(index{map[string]any{"total_size": total}, shardOf}, "", "  ")
	return shards, append(indexJSON, '\n'), err
}
