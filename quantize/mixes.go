package quantize

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A mix is a base type, and the wider types of the more sensitive tensors. All but
// nvfp4 and mxfp4 are llama.cpp's.
type mix struct {
	name     string
	fileType uint32
	base     tensor.Type
	// widen returns a tensor's type, or keep. It may be nil.
	widen func(site) tensor.Type
}

const keep = ^tensor.Type(0)

// A site is all that a mix asks about one tensor.
type site struct {
	geometry
	kind kind
	// The tensor is number index of count of its kind.
	index, count int
	stacked      bool
}

type geometry struct {
	falcon, seventyB, weighted bool
	experts, queriesPerKey     int
}

func (s site) early(fraction int) bool { return s.index < s.count/fraction }

// favoured holds in the first and last eighth, and for every third in between.
func (s site) favoured() bool {
	return s.early(8) || s.index >= 7*s.count/8 || (s.index-s.count/8)%3 == 2
}

func when(condition bool, then, otherwise tensor.Type) tensor.Type {
	if condition {
		return then
	}
	return otherwise
}

var mixes = []mix{
	{"nvfp4", 39, tensor.NVFP4, nil},
	{"mxfp4", 38, tensor.MXFP4, nil},
	{"mxfp4_moe", 38, tensor.Q8_0, func(s site) tensor.Type { return when(s.stacked, tensor.MXFP4, keep) }},
	{"q2_k_s", 21, tensor.Q2K, widenQ2KS},
	{"q2_k", 10, tensor.Q2K, widenQ2K},
	{"q3_k_s", 11, tensor.Q3K, nil},
	{"q3_k_m", 12, tensor.Q3K, widenQ3KM},
	{"q3_k_l", 13, tensor.Q3K, widenQ3KL},
	{"iq4_xs", 30, tensor.IQ4XS, widenIQ4},
	{"iq4_nl", 25, tensor.IQ4NL, widenIQ4},
	{"q4_0", 2, tensor.Q4_0, widenEarlyDown(tensor.Q4_1)},
	{"q4_1", 3, tensor.Q4_1, nil},
	{"q4_k_s", 14, tensor.Q4K, widenQ4KS},
	{"q4_k_m", 15, tensor.Q4K, widenQ4KM},
	{"q5_0", 8, tensor.Q5_0, widenEarlyDown(tensor.Q5_1)},
	{"q5_1", 9, tensor.Q5_1, nil},
	{"q5_k_s", 16, tensor.Q5K, nil},
	{"q5_k_m", 17, tensor.Q5K, widenFavoured},
	{"q6_k", 18, tensor.Q6K, nil},
	{"q8_0", 7, tensor.Q8_0, nil},
	{"f16", 1, tensor.F16, nil},
	{"bf16", 32, tensor.BF16, nil},
	{"f32", 0, tensor.F32, nil},
}

// Mixes lists the values of Options.Type. As in llama.cpp, q3_k, q4_k and q5_k
// also stand for their _m mixes.
func Mixes() []string {
	names := make([]string, len(mixes))
	for i, m := range mixes {
		names[i] = m.name
	}
	return names
}

func findMix(name string) (mix, error) {
	lower := strings.ToLower(name)
	i := slices.IndexFunc(mixes, func(m mix) bool { return m.name == lower || m.name == lower+"_m" })
	if i < 0 {
		return mix{}, fmt.Errorf("unknown type %q: choose one of %s", name, strings.Join(Mixes(), ", "))
	}
	return mixes[i], nil
}

func (m mix) fourBitFloat() bool { return m.base == tensor.NVFP4 || m.base == tensor.MXFP4 }

// outputType is the type of the output head, and of embeddings tied to it.
func (m mix) outputType(g geometry, cols int64) tensor.Type {
	switch {
	case m.fourBitFloat():
		return tensor.Q5K
	case m.base == tensor.Q8_0 || g.falcon || cols%m.base.BlockValues() != 0:
		return tensor.Q8_0
	}
	return tensor.Q6K
}

// blockType is the type of any other tensor.
func (m mix) blockType(s site) tensor.Type {
	if m.fourBitFloat() {
		return when(s.kind == embeddings, tensor.Q5K, m.base)
	}
	typ := m.base
	if m.widen != nil && m.widen(s) != keep {
		typ = m.widen(s)
	}
	switch {
	case s.experts == 8 && (s.kind == values || s.kind == keys):
		return tensor.Q8_0
	case s.experts == 8 && s.kind == attentionOutput && !s.falcon:
		wider := []string{"q2_k", "q3_k_s", "q3_k_m", "q4_k_s", "q4_k_m", "iq4_nl", "iq4_xs"}
		return when(slices.Contains(wider, m.name), tensor.Q5K, m.base)
	case s.seventyB && s.kind == values && (typ == tensor.Q3K || typ == tensor.Q4K):
		return tensor.Q5K
	}
	return typ
}

func widenQ2KS(s site) tensor.Type {
	return when(s.kind == values && s.queriesPerKey >= 4 || s.kind == down && s.early(8), tensor.Q4K, keep)
}

func widenQ2K(s site) tensor.Type {
	if s.kind == values {
		return when(s.queriesPerKey >= 4, tensor.Q4K, tensor.Q3K)
	}
	return when(s.kind == down || s.kind == attentionOutput && !s.falcon, tensor.Q3K, keep)
}

func widenQ3KM(s site) tensor.Type {
	switch {
	case s.kind == values && s.index < 2, s.kind == down && s.early(16):
		return tensor.Q5K
	case s.kind == values, s.kind == down && (!s.falcon || s.favoured()), s.kind == attentionOutput && !s.falcon:
		return tensor.Q4K
	}
	return keep
}

func widenQ3KL(s site) tensor.Type {
	if s.kind == down || s.kind == attentionOutput {
		return when(s.falcon, tensor.Q4K, tensor.Q5K)
	}
	return when(s.kind == values, tensor.Q5K, keep)
}

func widenIQ4(s site) tensor.Type {
	return when(s.kind == values && s.queriesPerKey >= 4 || s.kind == down && s.early(8) && !s.weighted, tensor.Q5K, keep)
}

func widenEarlyDown(typ tensor.Type) func(site) tensor.Type {
	return func(s site) tensor.Type { return when(s.kind == down && s.early(8) && s.weighted, typ, keep) }
}

func widenQ4KS(s site) tensor.Type {
	return when(s.kind == values && s.index < 4 || s.kind == down && s.early(8) && !s.falcon, tensor.Q5K, keep)
}

func widenQ4KM(s site) tensor.Type {
	if s.falcon && s.kind == down {
		return when(s.early(16), tensor.Q6K, when(s.favoured(), tensor.Q5K, keep))
	}
	return widenFavoured(s)
}

func widenFavoured(s site) tensor.Type {
	return when((s.kind == values || s.kind == down) && s.favoured(), tensor.Q6K, keep)
}
