package tensor

import (
	"slices"
	"strconv"
	"strings"
)

// A Model is metadata plus lazy tensors, under GGUF's names and layout.
type Model struct {
	Metadata Metadata
	Tensors  []Tensor
}

// Clone returns a model whose lists can be changed without touching m's.
func (m *Model) Clone() *Model {
	return &Model{Metadata: slices.Clone(m.Metadata), Tensors: slices.Clone(m.Tensors)}
}

// Tensor finds a tensor by name.
func (m *Model) Tensor(name string) (Tensor, bool) {
	i := slices.IndexFunc(m.Tensors, func(t Tensor) bool { return t.Name == name })
	if i < 0 {
		return Tensor{}, false
	}
	return m.Tensors[i], true
}

// Architecture is the value of general.architecture.
func (m *Model) Architecture() string {
	name, _ := Lookup[string](m.Metadata, "general.architecture")
	return name
}

// Key puts the architecture's prefix before a key such as "block_count".
func (m *Model) Key(suffix string) string { return m.Architecture() + "." + suffix }

// Blocks returns the number of trunk blocks and of the MTP blocks after them,
// as the metadata declares them.
func (m *Model) Blocks() (trunk, mtp int) {
	all, _ := m.Metadata.Int(m.Key("block_count"))
	mtp, _ = m.Metadata.Int(m.Key("nextn_predict_layers"))
	return all - mtp, mtp
}

// BlockOf splits a name such as "blk.3.attn_q.weight" into 3 and
// "attn_q.weight". A tensor outside the blocks gives -1 and its whole name.
func BlockOf(name string) (block int, rest string) {
	numbered, inBlock := strings.CutPrefix(name, "blk.")
	number, rest, _ := strings.Cut(numbered, ".")
	block, err := strconv.Atoi(number)
	if !inBlock || err != nil {
		return -1, name
	}
	return block, rest
}

// BlockName is the inverse of BlockOf.
func BlockName(block int, rest string) string { return "blk." + strconv.Itoa(block) + "." + rest }

// ScaleName names the side tensor that multiplies a weight: one value, or one
// for each expert.
func ScaleName(weight string) string { return strings.TrimSuffix(weight, ".weight") + ".scale" }

// InputScaleName names the side tensor that scales a weight's activations.
func InputScaleName(weight string) string {
	return strings.TrimSuffix(weight, ".weight") + ".input_scale"
}
