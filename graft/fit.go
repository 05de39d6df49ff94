package graft

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// geometry lists the keys that a head and its trunk must agree on.
var geometry = []struct{ key, label string }{
	{"embedding_length", "hidden size"},
	{"attention.head_count", "head count"},
	{"attention.head_count_kv", "key-value head count"},
	{"attention.key_length", "head size"},
	{"rope.dimension_count", "rotary size"},
	{"expert_count", "expert count"},
	{"expert_used_count", "experts per token"},
	{"expert_feed_forward_length", "expert size"},
	{"expert_shared_feed_forward_length", "shared expert size"},
}

// misfits lists why the donor's head cannot sit on the trunk, the most telling first.
func misfits(trunk *tensor.Model, donor *Donor) (lines []string) {
	differ := func(label string, donorHas, trunkHas any) {
		if donorHas != trunkHas {
			lines = append(lines, fmt.Sprintf("%s %v, trunk has %v", label, donorHas, trunkHas))
		}
	}
	differ("architecture", donor.model.Architecture(), trunk.Architecture())
	for _, g := range geometry {
		theirs, inDonor := donor.model.Metadata.Int(donor.model.Key(g.key))
		if ours, inTrunk := trunk.Metadata.Int(trunk.Key(g.key)); inDonor && inTrunk {
			differ(g.label, theirs, ours)
		}
	}
	donorLayers, _ := donor.model.Blocks()
	trunkLayers, _ := trunk.Blocks()
	differ("layer count", donorLayers, trunkLayers)
	if theirs, ours := vocabularySize(donor.census), vocabularySize(OfModel(trunk)); theirs > 0 {
		differ("vocabulary size", theirs, ours)
	}
	lines = append(lines, otherTokens(trunk, donor.model)...)
	for _, pair := range Compare(donor.census, OfModel(trunk)).Reshaped {
		// A draft's output has only some of the vocabulary's rows, and is not taken.
		if pair.B.Part == convert.Trunk && pair.B.Name != "output.weight" {
			lines = append(lines, fmt.Sprintf("%s %v, trunk has %v", pair.A.Name, pair.A.Shape, pair.B.Shape))
		}
	}
	if lines == nil {
		return headMisfits(trunk, donor)
	}
	return lines
}

func vocabularySize(census Census) int64 {
	i := slices.IndexFunc(census, func(e Entry) bool { return e.Name == embeddings && len(e.Shape) == 2 })
	if i < 0 {
		return 0
	}
	return census[i].Shape[0]
}

// otherTokens compares the ordinary tokens. Fine-tunes may rename or add special ones.
func otherTokens(trunk, donor *tensor.Model) []string {
	const ordinary = 1
	ours, _ := tensor.Lookup[[]string](trunk.Metadata, tokenizer.KeyTokens)
	theirs, _ := tensor.Lookup[[]string](donor.Metadata, tokenizer.KeyTokens)
	ourTypes, _ := tensor.Lookup[[]int32](trunk.Metadata, "tokenizer.ggml.token_type")
	theirTypes, _ := tensor.Lookup[[]int32](donor.Metadata, "tokenizer.ggml.token_type")
	for id := range min(len(ours), len(theirs), len(ourTypes), len(theirTypes)) {
		if ourTypes[id] == ordinary && theirTypes[id] == ordinary && ours[id] != theirs[id] {
			return []string{fmt.Sprintf("vocabulary: token %d is %q, trunk has %q", id, theirs[id], ours[id])}
		}
	}
	return nil
}

// headMisfits checks that a head is whole. That takes an architecture whose
// tensors ingot knows; the heads of others are taken as they are.
func headMisfits(trunk *tensor.Model, donor *Donor) (lines []string) {
	config, unknown := convert.HeadConfig(trunk)
	if unknown != nil {
		return nil
	}
	wanted := expected(config.HeadWeights())
	required := len(wanted)
	for _, extra := range []string{"nextn.embed_tokens.weight", "nextn.shared_head_head.weight"} {
		wanted = append(wanted, Entry{Name: tensor.BlockName(config.Layers, extra), Shape: []int64{vocabularySize(OfModel(trunk)), config.Hidden}})
	}
	comparison := Compare(OfModel(&tensor.Model{Tensors: headOf(donor.model)}), wanted)
	for _, pair := range comparison.Reshaped {
		lines = append(lines, fmt.Sprintf("%s %v, trunk needs %v", pair.A.Name, pair.A.Shape, pair.B.Shape))
	}
	for _, e := range comparison.OnlyA {
		lines = append(lines, e.Name+" is no part of a head")
	}
	for _, e := range comparison.OnlyB {
		if slices.ContainsFunc(wanted[:required], func(w Entry) bool { return w.Name == e.Name }) {
			lines = append(lines, e.Name+" is missing")
		}
	}
	return lines
}
