package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

func raw(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

const sampleHeader = `{"__metadata__":{"format":"pt"},"byte":{"dtype":"U8","shape":[],"data_offsets":[8,9]},` +
	`"empty":{"dtype":"U8","shape":[0,3],"data_offsets":[9,9]},"half":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}}     `

func contents(t *testing.T, tensors []tensor.Tensor) (all []string) {
	t.Helper()
	for _, w := range tensors {
		data, err := w.ReadAll()
		fixture.Must(t, err)
		all = append(all, w.Name+"="+string(data))
	}
	return all
}

func TestReadAndWriteFollowTheSpecification(t *testing.T) {
	want := raw(sampleHeader, "abcdefghi")
	tensors, metadata, err := safetensors.Read(tensor.NewFile("m", want))
	fixture.Must(t, err)
	if diff := cmp.Diff([]string{"half=abcdefgh", "byte=i", "empty="}, contents(t, tensors)); diff != "" {
		t.Error(diff)
	}
	var got bytes.Buffer
	fixture.Must(t, safetensors.Write(&got, []tensor.Tensor{tensors[1], tensors[2], tensors[0]}, metadata))
	if diff := cmp.Diff(string(want), got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestBrokenFilesAreRefused(t *testing.T) {
	one := func(entry, data string) []byte { return raw(`{"t":{"dtype":"U8",`+entry+`}}`, data) }
	for want, data := range map[string][]byte{
		"only 0 bytes":     nil,
		"git lfs pull":     []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a safetensor": []byte("<html><head></head>"),
		"above the limit":  []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
		"header ends at":   []byte("\xff\xff\xff\x00\x00\x00\x00\x00{}"),
		"not JSON":         raw(`{"t"`, ""),
		"appears twice":    raw(`{"t":{},"t":{}}`, ""),
		`dtype "Q8_0"`:     raw(`{"t":{"dtype":"Q8_0"}}`, ""),
		"impossible shape": one(`"shape":[4294967296,4294967296],"data_offsets":[0,0]`, ""),
		"shape [-1]":       one(`"shape":[-1],"data_offsets":[0,0]`, ""),
		"not [0 2]":        one(`"shape":[2],"data_offsets":[1,3]`, "abc"),
		"cut short":        one(`"shape":[2],"data_offsets":[0,2]`, "a"),
		"1 bytes follow":   one(`"shape":[2],"data_offsets":[0,2]`, "abc"),
	} {
		if _, _, err := safetensors.Read(tensor.NewFile("shard", data)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "shard: ") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// shard is a file of one-byte tensors that all hold value.
func shard(t *testing.T, value byte, names ...string) string {
	t.Helper()
	var tensors []tensor.Tensor
	for _, name := range names {
		tensors = append(tensors, tensor.InMemory(name, tensor.U8, nil, []byte{value}))
	}
	var file strings.Builder
	fixture.Must(t, safetensors.Write(&file, tensors, nil))
	return file.String()
}

func TestFolders(t *testing.T) {
	const (
		index  = safetensors.IndexName
		first  = "model.safetensors-00001-of-00002.safetensors"
		second = "model.safetensors-00002-of-00002.safetensors"
	)
	type files = map[string]string
	a, b := shard(t, '1', "a"), shard(t, '2', "b")
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"no index":             {files{first: a, second: b, "consolidated.safetensors": a, "._" + first: "x"}, "a=1 b=2"},
		"numbered from zero":   {files{"m-00000-of-00002.safetensors": a, "m-00001-of-00002.safetensors": b}, "a=1 b=2"},
		"odd name in an index": {files{index: `{"weight_map":{"a":"x","b":"sub/head.st"}}`, "x": a, "sub/head.st": b, "stale.safetensors": "x"}, "b=2 a=1"},
		"index with a BOM":     {files{index: "\ufeff{\"weight_map\":\r\n\r\n{\"a\":\"x\"}}", "x": a}, "a=1"},
		"index decides":        {files{index: `{"weight_map":{"a":"x","b":"y"}}`, "x": shard(t, '1', "a", "b"), "y": b}, "a=1 b=2"},
		"missing, no index":    {files{first: a}, "shard " + second + " is missing"},
		"missing, in an index": {files{index: `{"weight_map":{"a":"x","b":"y"}}`, "x": a}, "shard y is missing"},
		"stale index":          {files{index: `{"weight_map":{"a":"x","b":"x"}}`, "x": a}, `x lacks tensor "b"`},
		"twice":                {files{"x.safetensors": a, "y.safetensors": a}, "both x.safetensors and y.safetensors"},
		"empty index":          {files{index: `{}`}, "no weight_map"},
		"nothing":              {files{}, "no safetensors files"},
	} {
		folder := synth.Empty()
		for name, data := range c.files {
			folder.Put(name, []byte(data))
		}
		tensors, err := safetensors.Open(folder)
		if got := strings.Join(contents(t, tensors), " "); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sampleHeader, "abcdefghi")
	f.Fuzz(func(t *testing.T, header, data string) {
		tensors, metadata, err := safetensors.Read(tensor.NewFile("m", raw(header, data)))
		if err == nil {
			contents(t, tensors)
			fixture.Must(t, safetensors.Write(io.Discard, tensors, metadata))
		}
	})
}
