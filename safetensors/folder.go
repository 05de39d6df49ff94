package safetensors

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/tensor"
)

// IndexName is the file that says which shard holds each tensor.
const IndexName = "model.safetensors.index.json"

// ErrNoShards says that a folder holds no weights in this format.
var ErrNoShards = errors.New("no safetensors files")

type index struct {
	Metadata  map[string]any    `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
}

// Open reads the headers of a checkpoint's shards: those that its index names,
// or without an index all that the folder holds. Tensors come in file order.
func Open(folder tensor.Folder) ([]tensor.Tensor, error) {
	tensors, _, err := OpenSome(folder, func(string) bool { return true })
	return tensors, err
}

// OpenSome is Open for the shards that, by the index, hold a wanted tensor. The
// other shards are not touched and need not be there; unread lists their tensors.
func OpenSome(folder tensor.Folder, wanted func(name string) bool) (tensors []tensor.Tensor, unread []string, err error) {
	shardOf, err := readIndex(folder)
	if err != nil {
		return nil, nil, err
	}
	needed := map[string]bool{}
	for name, shard := range shardOf {
		needed[shard] = needed[shard] || wanted(name)
	}
	maps.DeleteFunc(needed, func(_ string, need bool) bool { return !need })
	shards := slices.Sorted(maps.Keys(needed))
	if shardOf == nil {
		if shards, err = listShards(folder); err != nil {
			return nil, nil, err
		}
	}
	tensors, foundIn, err := readShards(folder, shards, shardOf)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(shardOf)) {
		if !needed[shardOf[name]] {
			unread = append(unread, name)
		} else if foundIn[name] == "" {
			return nil, nil, fmt.Errorf("%s: %s lacks tensor %q, which %s places there; download both again", folder.Name(), shardOf[name], name, IndexName)
		}
	}
	return tensors, unread, nil
}

// readIndex returns nil when the folder has no index.
func readIndex(folder tensor.Folder) (map[string]string, error) {
	file, err := folder.Open(IndexName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var parsed index
	if err := ReadJSON(file, &parsed); err != nil {
		return nil, err
	}
	if len(parsed.WeightMap) == 0 {
		return nil, fmt.Errorf("%s has no weight_map; download it again", file.Name())
	}
	return parsed.WeightMap, nil
}

var numberedShard = regexp.MustCompile(`^(.*-)(\d{1,6})(-of-(\d{1,6})\.safetensors)$`)

func listShards(folder tensor.Folder) ([]string, error) {
	names, err := folder.List()
	if err != nil {
		return nil, err
	}
	// Consolidated files repeat the shards under other names, adapters are not
	// weights, and macOS leaves "._" files beside those that it copies.
	shards := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !IsFile(name) || strings.Contains(name, "/") ||
			strings.HasPrefix(name, ".") || strings.HasPrefix(name, "consolidated") || strings.HasPrefix(name, "adapter_")
	})
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s: %w", folder.Name(), ErrNoShards)
	}
	checked := map[string]bool{}
	for _, name := range shards {
		match := numberedShard.FindStringSubmatch(name)
		if match == nil || checked[match[1]+match[3]] {
			continue
		}
		checked[match[1]+match[3]] = true
		count, _ := strconv.Atoi(match[4])
		first := 1
		if strings.Trim(match[2], "0") == "" {
			first = 0
		}
		for i := first; i < first+count; i++ {
			sibling := fmt.Sprintf("%s%0*d%s", match[1], len(match[2]), i, match[3])
			if _, found := slices.BinarySearch(shards, sibling); !found {
				return nil, missingShard(folder, sibling)
			}
		}
	}
	return shards, nil
}

func missingShard(folder tensor.Folder, name string) error {
	return fmt.Errorf("%s: shard %s is missing; download it", folder.Name(), name)
}

// readShards lets the index decide between two shards that hold the same name.
func readShards(folder tensor.Folder, shards []string, shardOf map[string]string) (tensors []tensor.Tensor, foundIn map[string]string, err error) {
	held, failures := make([][]tensor.Tensor, len(shards)), make([]error, len(shards))
	// Errors are kept by shard, so that the one reported does not depend on timing.
	_ = parallel.For(context.Background(), len(shards), func(i int) error {
		held[i], failures[i] = readShard(folder, shards[i])
		return nil
	})
	foundIn = map[string]string{}
	for i, shard := range shards {
		if failures[i] != nil {
			return nil, nil, failures[i]
		}
		for _, t := range held[i] {
			if home, listed := shardOf[t.Name]; listed && home != shard {
				continue
			}
			if other := foundIn[t.Name]; other != "" {
				return nil, nil, fmt.Errorf("%s: both %s and %s hold tensor %q; move the stale one away", folder.Name(), other, shard, t.Name)
			}
			foundIn[t.Name] = shard
			tensors = append(tensors, t)
		}
	}
	return tensors, foundIn, nil
}

func readShard(folder tensor.Folder, name string) ([]tensor.Tensor, error) {
	file, err := folder.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missingShard(folder, name)
	}
	if err != nil {
		return nil, err
	}
	tensors, _, err := Read(file)
	return tensors, err
}

// IsFile reports whether a file's name ends in ".safetensors", in any letter case.
func IsFile(name string) bool { return strings.EqualFold(path.Ext(name), ".safetensors") }
