package quantize

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// An Imatrix says how large the inputs of each matrix were on some text, in
// llama.cpp's terms.
type Imatrix struct {
	// Entries go by the weight's name.
	Entries map[string]ImatrixEntry
	// The text was run as Chunks sequences of ChunkTokens. Legacy files lack the latter.
	Chunks, ChunkTokens int
}

// An ImatrixEntry holds the summed squares of each input column, expert after
// expert, and the number of inputs in each expert's sums. One count may serve all.
type ImatrixEntry struct {
	Sums, Counts []float32
}

const (
	sumsSuffix   = ".in_sum2"
	countsSuffix = ".counts"
	// The file of a 1T-parameter mixture of experts is about 1.5 GiB.
	maxImatrixBytes = 4 << 30
	// imatrixDataset stands where llama.cpp records a local path.
	imatrixDataset = "ingot calibrate"
)

// ReadImatrix reads llama.cpp's GGUF form or its legacy one.
func ReadImatrix(file tensor.File) (*Imatrix, error) {
	read := readLegacyImatrix
	magic := make([]byte, 4)
	if n, _ := file.ReadAt(magic, 0); string(magic[:n]) == "GGUF" {
		read = readGGUFImatrix
	}
	m, err := read(file)
	if err == nil {
		err = m.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable imatrix: %w; make one with ingot calibrate or llama-imatrix", file.Name(), err)
	}
	return m, nil
}

func checkImatrixSize(file tensor.File) error {
	if file.Size() > maxImatrixBytes {
		return fmt.Errorf("it has %d bytes, and the limit is %d", file.Size(), int64(maxImatrixBytes))
	}
	return nil
}

func readGGUFImatrix(file tensor.File) (*Imatrix, error) {
	model, err := gguf.Read(file)
	if err != nil {
		return nil, err
	}
	if err := checkImatrixSize(file); err != nil {
		return nil, err
	}
	m := &Imatrix{Entries: map[string]ImatrixEntry{}}
	m.Chunks, _ = model.Metadata.Int("imatrix.chunk_count")
	m.ChunkTokens, _ = model.Metadata.Int("imatrix.chunk_size")
	for _, t := range model.Tensors {
		name, isSums := strings.CutSuffix(t.Name, sumsSuffix)
		name, isCounts := strings.CutSuffix(name, countsSuffix)
		if !isSums && !isCounts {
			continue
		}
		if t.Type != tensor.F32 {
			return nil, fmt.Errorf("tensor %q is %s, not F32", t.Name, t.Type)
		}
		entry := m.Entries[name]
		part := &entry.Counts
		if isSums {
			part = &entry.Sums
		}
		if *part, err = codec.ReadAll(t); err != nil {
			return nil, err
		}
		m.Entries[name] = entry
	}
	return m, nil
}

// Validate checks that every entry is whole, finite and not negative.
func (m *Imatrix) Validate() error {
	if len(m.Entries) == 0 {
		return fmt.Errorf("it has no entries")
	}
	bad := func(x float32) bool { return x-x != 0 || x < 0 }
	for _, name := range m.names() {
		entry := m.Entries[name]
		if len(entry.Sums) == 0 || len(entry.Counts) == 0 || len(entry.Sums)%len(entry.Counts) != 0 {
			return fmt.Errorf("entry %q has %d sums and %d counts", name, len(entry.Sums), len(entry.Counts))
		}
		if slices.ContainsFunc(entry.Sums, bad) || slices.ContainsFunc(entry.Counts, bad) {
			return fmt.Errorf("entry %q holds a value that is negative or not finite", name)
		}
	}
	return nil
}

func (m *Imatrix) names() []string { return slices.Sorted(maps.Keys(m.Entries)) }

// Model returns the GGUF form.
func (m *Imatrix) Model() *tensor.Model {
	model := &tensor.Model{Metadata: tensor.Metadata{
		{Key: "general.type", Value: "imatrix"},
		{Key: "imatrix.datasets", Value: []string{imatrixDataset}},
		{Key: "imatrix.chunk_count", Value: uint32(m.Chunks)},
		{Key: "imatrix.chunk_size", Value: uint32(m.ChunkTokens)},
	}}
	for _, name := range m.names() {
		entry := m.Entries[name]
		experts := int64(len(entry.Counts))
		model.Tensors = append(model.Tensors,
			tensor.InMemory(name+sumsSuffix, tensor.F32, []int64{experts, int64(len(entry.Sums)) / experts}, floatBytes(entry.Sums)),
			tensor.InMemory(name+countsSuffix, tensor.F32, []int64{experts, 1}, floatBytes(entry.Counts)))
	}
	return model
}

// Write writes the GGUF form.
func (m *Imatrix) Write(w io.Writer) error { return gguf.Write(w, m.Model()) }

func floatBytes(values []float32) []byte {
	var buffer bytes.Buffer
	_ = binary.Write(&buffer, binary.LittleEndian, values) // A buffer takes any slice of floats.
	return buffer.Bytes()
}

// sharedInputs are the sets of matrices that read the same input, some of which
// llama.cpp's converter merges.
var sharedInputs = [][]string{
	{"attn_qkv_gate.weight", "attn_qkv.weight", "attn_gate.weight"},
	{"ssm_beta_alpha.weight", "ssm_beta.weight", "ssm_alpha.weight"},
	{"ffn_gate_up_exps.weight", "ffn_gate_exps.weight", "ffn_up_exps.weight"},
}

// entry finds a weight's entry, or else that of its merged or split form.
func (m *Imatrix) entry(name string) (ImatrixEntry, bool) {
	candidates := []string{name}
	block, rest := tensor.BlockOf(name)
	for _, set := range sharedInputs {
		if slices.Contains(set, rest) {
			candidates = append(candidates, tensor.BlockName(block, set[0]), tensor.BlockName(block, set[1]))
		}
	}
	for _, candidate := range candidates {
		if entry, found := m.Entries[candidate]; found {
			return entry, true
		}
	}
	return ImatrixEntry{}, false
}

func (m *Imatrix) covers(c Choice) bool {
	_, found := m.entry(c.Name)
	return found
}

// means returns one expert's mean squares, or ones if no input reached it.
func (e ImatrixEntry) means(expert, cols int) (means []float32, seen bool) {
	means = slices.Clone(e.Sums[expert*cols:][:cols])
	count := e.Counts[expert%len(e.Counts)]
	seen = count > 0 && slices.Max(means) > 0
	for i := range means {
		if seen {
			means[i] /= count
		} else {
			means[i] = 1
		}
	}
	return means, seen
}

// importance returns the weights of t's columns for each expert, or nil.
func (m *Imatrix) importance(t tensor.Tensor) (weights [][]float32, unseen int, err error) {
	entry, found := m.entry(t.Name)
	if !found {
		return nil, 0, nil
	}
	experts, cols := int(Experts(t)), int(t.Cols())
	if len(entry.Sums) != experts*cols || len(entry.Counts) != 1 && len(entry.Counts) != experts {
		return nil, 0, fmt.Errorf("the imatrix has %d values for tensor %q, which needs %d: it was made from another model", len(entry.Sums), t.Name, experts*cols)
	}
	for expert := range experts {
		means, seen := entry.means(expert, cols)
		if weights = append(weights, means); !seen {
			unseen++
		}
	}
	return weights, unseen, nil
}
