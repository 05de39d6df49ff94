package export

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/tensor"
)

func size(bytes int64) string { return humanize.IBytesN(uint64(bytes), 3) }

// Notes are the lines that a user should see before the work starts.
func (p *Plan) Notes() []string {
	var shares []string
	groups := p.byScheme()
	delete(groups, plain)
	all := tensor.TotalBytes(p.Tensors())
	rest := all
	for _, s := range sortedSchemes(groups) {
		var bytes int64
		for _, m := range groups[s] {
			bytes += tensor.TotalBytes(m.tensors())
		}
		shares, rest = append(shares, fmt.Sprintf("%s %v", size(bytes), s)), rest-bytes
	}
	shares = append(shares, fmt.Sprintf("%s unquantized", size(rest)))
	bits := 8 * float64(all) / float64(p.weightCount())
	notes := []string{fmt.Sprintf("%s of weights: %s; %.2f bits per weight", size(all), strings.Join(shares, ", "), bits), p.estimate(all)}
	if p.geometry.DeclaredHeads > p.heads {
		notes = append(notes, "config.json declares an MTP head but the shards hold none, so the export has none; --head grafts one")
	}
	return notes
}

func (p *Plan) weightCount() (count int64) {
	for _, t := range p.others {
		count += t.Values()
	}
	for _, m := range p.modules {
		count += tensor.Tensor{Shape: m.Shape}.Values()
	}
	return count
}

// estimate shares the weights and one sequence's cache evenly among the GPUs, but
// for key-value heads, of which each GPU needs at least one.
func (p *Plan) estimate(weights int64) string {
	c, gpus := p.geometry, int64(p.GPUs)
	count := func(suffix string) int64 {
		others := func(m *module) bool { return !strings.HasSuffix(m.GGUF, suffix) }
		return int64(len(slices.DeleteFunc(slices.Clone(p.modules), others)))
	}
	valueBytes, cacheType := int64(2), "16-bit"
	if p.KVCache {
		valueBytes, cacheType = 1, "FP8"
	}
	cache := count("attn_k.weight") * int64(p.ServeContext) * 2 * max(c.KVHeads/gpus, 1) * c.HeadSize * valueBytes
	state := count("ssm_a") * c.ValueHeads * c.KeySize * c.ValueSize * 4 / gpus
	cards := "one GPU"
	if gpus > 1 {
		cards = fmt.Sprintf("each of %d GPUs", gpus)
	}
	note := fmt.Sprintf("estimate for %s, without vLLM's own buffers: %s of weights, and for one sequence of %d tokens %s of %s KV cache",
		cards, size(weights/gpus), p.ServeContext, size(cache), cacheType)
	if state > 0 {
		note += fmt.Sprintf(" and %s of recurrent state", size(state))
	}
	return note
}
