package gguf_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/tensor"
)

func random(name string, typ tensor.Type, shape ...int64) tensor.Tensor {
	data := make([]byte, tensor.Tensor{Type: typ, Shape: shape}.Bytes())
	for i := range data {
		data[i] = byte(rand.NewPCG(uint64(len(name)), uint64(i)).Uint64())
	}
	return tensor.InMemory(name, typ, shape, data)
}

func sample() *tensor.Model {
	model := &tensor.Model{Tensors: []tensor.Tensor{
		random("odd", tensor.F16, 3), random("blocks", tensor.Q4K, 2, 3, 256), random("empty", tensor.F32, 0, 4),
		random("d2t", tensor.I32, 130), random("last", tensor.NVFP4, 9, 64),
	}}
	for i, value := range []any{
		uint8(1), int8(-2), uint16(3), int16(-4), uint32(5), int32(-6), float32(0.7), true, "naïve", uint64(1 << 60), int64(-9), 0.1,
		[]string{"", "a", "\xff"}, []int32{1, -1}, []bool{true, false}, []uint8{1}, []float64{}, []string{},
	} {
		model.Metadata.Set(fmt.Sprint("key.", i), value)
	}
	return model
}

func encode(tb testing.TB, model *tensor.Model) []byte {
	tb.Helper()
	var file bytes.Buffer
	fixture.Must(tb, gguf.Write(&file, model))
	return file.Bytes()
}

func contents(t *testing.T, model *tensor.Model) []any {
	t.Helper()
	all := []any{model.Metadata}
	for _, w := range model.Tensors {
		data, err := w.ReadAll()
		fixture.Must(t, err)
		all = append(all, w.Name, w.Type, w.Shape, data)
	}
	return all
}

func TestRoundTrip(t *testing.T) {
	aligned, wordy := sample(), sample()
	aligned.Metadata.Set("general.alignment", uint32(256))
	wordy.Metadata.Set("tokens", slices.Repeat([]string{"a", "token", strings.Repeat("long", 500)}, 500))
	for _, want := range []*tensor.Model{sample(), aligned, wordy, {}} {
		got, err := gguf.Read(tensor.NewFile("m.gguf", encode(t, want)))
		fixture.Must(t, err)
		if diff := cmp.Diff(contents(t, want), contents(t, got)); diff != "" {
			t.Error(diff)
		}
	}
}

// raw spells out a file. Strings get their length, and ints are 64 bits wide.
func raw(fields ...any) []byte {
	data := []byte("GGUF\x03\x00\x00\x00")
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			data = append(binary.LittleEndian.AppendUint64(data, uint64(len(field))), field...)
		case int:
			data = binary.LittleEndian.AppendUint64(data, uint64(field))
		default:
			data, _ = binary.Append(data, binary.LittleEndian, field)
		}
	}
	return data
}

type u32 = uint32

func TestBytesFollowTheSpecification(t *testing.T) {
	model := &tensor.Model{Tensors: []tensor.Tensor{tensor.InMemory("t", tensor.I8, []int64{2, 3}, []byte("abcdef"))}}
	model.Metadata.Set("k", []string{"v"})
	want := raw(1, 1, "k", u32(9), u32(8), 1, "v", "t", u32(2), 3, 2, u32(24), 0, [29]byte{}, []byte("abcdef"), [26]byte{})
	if diff := cmp.Diff(want, encode(t, model)); diff != "" {
		t.Error(diff)
	}
}

// huge is a file of a terabyte that starts with a header.
type huge struct{ tensor.File }

func (huge) Size() int64 { return 1 << 40 }

func (h huge) ReadAt(dst []byte, offset int64) (int, error) {
	n, _ := h.File.ReadAt(dst, offset)
	clear(dst[n:])
	return len(dst), nil
}

func TestAbsurdHeadersAreRefusedWithoutAllocating(t *testing.T) {
	for want, data := range map[string][]byte{
		"git lfs pull":     []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a GGUF":       []byte("<html>"),
		"big-endian":       []byte("GGUF\x00\x00\x00\x03"),
		"version 1":        []byte("GGUF\x01\x00\x00\x00"),
		"tensors, above":   raw(1<<60, 0),
		"keys, above":      raw(0, 1<<60),
		"text, above":      raw(0, 1, 1<<39),
		"elements, above":  raw(0, 1, "k", u32(9), u32(8), 1<<36),
		"unknown type 9":   raw(0, 1, "k", u32(9), u32(9), 1),
		`"k" appears`:      raw(0, 2, "k", u32(7), true, "k", u32(7), true),
		"power of two":     raw(0, 1, "general.alignment", u32(4), u32(0)),
		"4000 axes":        raw(1, 0, "t", u32(4000)),
		"impossible shape": raw(1, 0, "t", u32(2), 1<<40, 1<<40, u32(0), 0),
		"not a known":      raw(1, 0, "t", u32(1), 32, u32(99), 0),
		"do not divide":    raw(1, 0, "t", u32(1), 33, u32(8), 0),
		"starts at 64":     raw(1, 0, "t", u32(1), 1, u32(0), 64),
		"cut short":        raw(1, 0, "t", u32(1), 1<<40, u32(0), 0),
		`"t" appears`:      raw(2, 0, "t", u32(1), 1, u32(0), 0, "t", u32(1), 1, u32(0), 32),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := gguf.Read(huge{tensor.NewFile("m.gguf", data)})
		runtime.ReadMemStats(&after)
		fixture.WantError(t, err, want, "m.gguf")
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
			t.Errorf("%s: allocated %d bytes", want, allocated)
		}
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	plan, err := gguf.Plan(sample())
	fixture.Must(t, err)
	data := encode(t, sample())
	for size := int64(4); size < plan.Offsets[4]+plan.Tensors[4].Bytes(); size++ {
		if _, err := gguf.Read(tensor.NewFile("m.gguf", data[:size])); !errors.Is(err, gguf.ErrTruncated) {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
}

func TestPlanRefusesWhatGGUFCannotHold(t *testing.T) {
	for want, model := range map[string]*tensor.Model{
		"cannot hold a int": {Metadata: tensor.Metadata{{Key: "k", Value: 1}}},
		"longer than":       {Tensors: []tensor.Tensor{random(strings.Repeat("n", 64), tensor.F32, 1)}},
		"not a known":       {Tensors: []tensor.Tensor{random("t", tensor.U8, 1)}},
		"5 axes":            {Tensors: []tensor.Tensor{random("t", tensor.F32, 1, 1, 1, 1, 1)}},
	} {
		_, err := gguf.Plan(model)
		fixture.WantError(t, err, want)
	}
}

func splitFolder(t *testing.T, maxBytes int64) (*synth.Folder, []string) {
	t.Helper()
	parts, err := gguf.Split(sample(), maxBytes)
	fixture.Must(t, err)
	folder := synth.Empty()
	var names []string
	for i, part := range parts {
		data := encode(t, part)
		if int64(len(data)) > maxBytes {
			t.Errorf("part %d has %d bytes, above %d", i, len(data), maxBytes)
		}
		names = append(names, gguf.SplitName("1.7B.gguf", i, len(parts)))
		folder.Put(names[i], data)
	}
	return folder, names
}

func TestSplitFilesOpenFromAnyPart(t *testing.T) {
	for maxBytes := int64(1100); maxBytes < 3000; maxBytes += 37 {
		folder, names := splitFolder(t, maxBytes)
		got, err := gguf.Open(folder, names[len(names)-1])
		fixture.Must(t, err)
		if diff := cmp.Diff(contents(t, sample()), contents(t, got)); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestSplitFaults(t *testing.T) {
	if _, err := gguf.Split(sample(), 900); err == nil || !strings.Contains(err.Error(), `"blocks"`) {
		t.Errorf("a tensor above the limit: %v", err)
	}
	folder, names := splitFolder(t, 1100)
	last, err := tensor.ReadFile(folder, names[2])
	fixture.Must(t, err)
	if _, err := gguf.Read(tensor.NewFile("part", last)); err == nil {
		t.Error("one part was read as a whole model")
	}
	folder.Put(names[1], last)
	if _, err := gguf.Open(folder, names[0]); err == nil || !strings.Contains(err.Error(), "holds part 3") {
		t.Errorf("a misnamed part: %v", err)
	}
	folder.Remove(names[1])
	if _, err := gguf.Open(folder, names[0]); err == nil || !strings.Contains(err.Error(), "1.7B-00002-of-00004.gguf") {
		t.Errorf("a missing part: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(encode(f, sample()))
	f.Add(raw(1, 0, "t", u32(1), 1, u32(0), 0, [16]byte{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := gguf.Read(tensor.NewFile("m.gguf", data))
		if err != nil {
			return
		}
		contents(t, model)
		if err := gguf.Write(io.Discard, model); err != nil && !strings.Contains(err.Error(), "longer than") {
			t.Fatal(err)
		}
	})
}

func BenchmarkHeader(b *testing.B) {
	model := sample()
	model.Metadata.Set("tokens", slices.Repeat([]string{"ĠsomeToken", "another one"}, 248320))
	model.Metadata.Set("types", make([]int32, 248320))
	file := tensor.NewFile("m.gguf", encode(b, model))
	b.SetBytes(file.Size())
	for b.Loop() {
		_, err := gguf.Read(file)
		fixture.Must(b, err)
	}
}
