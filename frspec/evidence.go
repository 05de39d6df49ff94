package frspec

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/tensor"
)

// Evidence says how well ranks cover answers that they were not made from.
type Evidence struct {
	// Coverage is that of the kept ranks, over all held-out answers.
	Coverage
	Classes []ClassCoverage `json:"classes"`
	// Curve has the coverage of shorter and longer lists.
	Curve []Coverage `json:"curve"`
	// Recommended is the length on the curve that should draft fastest.
	Recommended int `json:"recommended"`
}

// Coverage is the share of held-out tokens that are among the first Top ids.
type Coverage struct {
	Top     int     `json:"top"`
	Tokens  int     `json:"tokens"`
	Covered float64 `json:"covered"`
	// ByCounts and ByID are the same for plain counts and for the lowest ids.
	ByCounts float64 `json:"by_counts"`
	ByID     float64 `json:"by_id"`
}

// ClassCoverage is the Coverage of one class of prompts.
type ClassCoverage struct {
	Class   string `json:"class"`
	Answers int    `json:"answers"`
	Coverage
}

// Measure returns the evidence for the first top of ranks, which order the whole
// vocabulary. It returns nil if the corpus holds nothing out.
func Measure(c *corpus.Corpus, ranks Ranks, top int, model *tensor.Model) *Evidence {
	kept, heldOut := c.Split()
	if corpus.Tokens(heldOut) == 0 {
		return nil
	}
	vocabulary := len(ranks)
	byCounts, byID := byScore(countOutputs(kept, vocabulary)), LowestIDs(vocabulary)
	cover := func(counts []int, top int) Coverage {
		total := hits(counts, byID)
		share := func(ranks Ranks) float64 { return float64(hits(counts, ranks[:top])) / float64(max(total, 1)) }
		return Coverage{top, total, share(ranks), share(byCounts), share(byID)}
	}
	counts := countOutputs(heldOut, vocabulary)
	e := &Evidence{Coverage: cover(counts, top)}
	for _, n := range curveLengths(top, vocabulary) {
		e.Curve = append(e.Curve, cover(counts, n))
	}
	classes := map[string][]corpus.Record{}
	for _, record := range heldOut {
		classes[record.Class] = append(classes[record.Class], record)
	}
	for _, class := range slices.Sorted(maps.Keys(classes)) {
		records := classes[class]
		e.Classes = append(e.Classes, ClassCoverage{class, len(records), cover(countOutputs(records, vocabulary), top)})
	}
	cost := costOf(model, vocabulary)
	e.Recommended = slices.MaxFunc(e.Curve, func(a, b Coverage) int { return cmp.Compare(cost.speed(a), cost.speed(b)) }).Top
	return e
}

func hits(counts []int, ranks Ranks) (n int) {
	for _, id := range ranks {
		n += counts[id]
	}
	return n
}

// curveLengths doubles from 256, with a stop halfway.
func curveLengths(top, vocabulary int) []int {
	lengths := []int{top, vocabulary}
	for n := 256; n < vocabulary; n *= 2 {
		lengths = append(lengths, n, min(n+n/2, vocabulary))
	}
	slices.Sort(lengths)
	return slices.Compact(lengths)
}

// The speculation that a recommendation assumes: drafts a step, and the chance
// that an unmasked one is right.
const (
	typicalK          = 3
	typicalAcceptance = 0.7
)

// A cost counts the weights that one stream reads, which is what bounds its speed.
type cost struct{ trunk, block, row float64 }

func costOf(model *tensor.Model, vocabulary int) cost {
	embedding, ok := model.Tensor(embeddingName)
	blocks, _ := model.Blocks()
	if !ok || blocks < 1 {
		// Only a tokenizer is at hand: take the proportions of a 9B model.
		return cost{trunk: 8 * float64(vocabulary), block: float64(vocabulary) / 4, row: 1}
	}
	used, _ := model.Metadata.Int(model.Key("expert_used_count"))
	var inBlocks int64
	for _, t := range model.Tensors {
		if block, _ := tensor.BlockOf(t.Name); block < 0 || block >= blocks {
			continue
		}
		if len(t.Shape) == 3 && used > 0 {
			inBlocks += t.Values() / max(t.Shape[0], 1) * int64(used)
		} else {
			inBlocks += t.Values()
		}
	}
	return cost{trunk: float64(inBlocks + embedding.Values()), block: float64(inBlocks) / float64(blocks), row: float64(embedding.Cols())}
}

// speed is tokens per weight read. The conversions keep products from being fused.
func (c cost) speed(at Coverage) float64 {
	tokens, reach := 1.0, 1.0
	for range typicalK {
		reach = float64(reach * float64(typicalAcceptance*at.Covered))
		tokens += reach
	}
	draft := c.block + float64(c.row*float64(at.Top))
	return tokens / (c.trunk + float64(typicalK*draft))
}
