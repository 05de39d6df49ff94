package quantize

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// Bytes is the size of all tensors, without header and padding.
func (p *Plan) Bytes() int64 { return tensor.TotalBytes(p.Model.Tensors) }

// BitsPerWeight counts every tensor, whatever its type.
func (p *Plan) BitsPerWeight() float64 {
	return 8 * float64(p.Bytes()) / float64(max(countValues(p.Model), 1))
}

func countValues(model *tensor.Model) (values int64) {
	for _, t := range model.Tensors {
		values += t.Values()
	}
	return values
}

// Notes returns the lines that a user should see before the work starts: the true
// size, each fallback, and what the imatrix does not cover.
func (p *Plan) Notes() []string {
	notes := []string{fmt.Sprintf("%.2f bits per weight", p.BitsPerWeight())}
	note := func(what string, holds func(Choice) bool) {
		if names := p.names(holds); len(names) > 0 {
			notes = append(notes, what+": "+abbreviate(names))
		}
	}
	var seen [][2]tensor.Type
	for _, c := range p.Choices {
		if pair := [2]tensor.Type{c.Wanted, c.Type}; c.Wanted != c.Type && !slices.Contains(seen, pair) {
			seen = append(seen, pair)
			note(fmt.Sprintf("%s falls back to %s", c.Wanted, c.Type), func(o Choice) bool { return o.Wanted == c.Wanted && o.Type == c.Type })
		}
	}
	note("no imatrix entry, so unweighted", func(c Choice) bool { return c.Unweighted && kindOf(c.Name) != embeddings })
	note("experts that the imatrix never reached are unweighted", func(c Choice) bool { return c.UnseenExperts > 0 })
	if isSmoothed(p.Model) {
		notes = append(notes, "smoothed: LoRA adapters of the source do not fit")
	}
	return notes
}

func (p *Plan) names(holds func(Choice) bool) (names []string) {
	for _, c := range p.Choices {
		if holds(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

// abbreviate joins names that differ only in their block: "blk.{0-2,5}.ffn_up.weight".
func abbreviate(names []string) string {
	var rests []string
	blocks := map[string][]int{}
	for _, name := range names {
		block, rest := tensor.BlockOf(name)
		if blocks[rest] == nil {
			rests = append(rests, rest)
		}
		blocks[rest] = append(blocks[rest], block)
	}
	for i, rest := range rests {
		switch list := blocks[rest]; {
		case len(list) > 1:
			rests[i] = "blk.{" + ranges(list) + "}." + rest
		case list[0] >= 0:
			rests[i] = tensor.BlockName(list[0], rest)
		}
	}
	return strings.Join(rests, ", ")
}

func ranges(sorted []int) string {
	var parts []string
	for len(sorted) > 0 {
		n := 1
		for n < len(sorted) && sorted[n] == sorted[0]+n {
			n++
		}
		part := fmt.Sprint(sorted[0])
		if n > 1 {
			part += fmt.Sprint("-", sorted[n-1])
		}
		parts, sorted = append(parts, part), sorted[n:]
	}
	return strings.Join(parts, ",")
}
