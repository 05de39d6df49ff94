package engine

import (
	"fmt"
	"regexp"

	"github.com/ingot-build/ingot/tensor"
)

// activationScale matches what only engines that quantize activations or the cache need.
var activationScale = regexp.MustCompile(`\.(input|k|v)_scale$`)

// checkTensors goes through the motions of loading the trunk. A tensor that this
// leaves over belongs to a forward pass other than ours.
func (g *Geometry) checkTensors(model *tensor.Model) error {
	l := &loader{model: model, block: -1, surveyed: map[string]bool{divisorsName: true}}
	l.find(embeddingName, g.Vocabulary, g.Width)
	for l.block = 0; l.block < g.Blocks && l.err == nil; l.block++ {
		l.layer(g, false)
		l.layer(g, true)
	}
	l.block = -1
	if l.output(g); l.err != nil {
		return l.err
	}
	// A tied output would apply this, and the embedding would not.
	delete(l.surveyed, tensor.ScaleName(embeddingName))
	_, heads := model.Blocks()
	for _, t := range model.Tensors {
		block, _ := tensor.BlockOf(t.Name)
		inHead := g.HasHead && block >= g.Blocks && block < g.Blocks+heads
		if !l.surveyed[t.Name] && !inHead && !activationScale.MatchString(t.Name) {
			return fmt.Errorf("%w: its %s forward pass has no use for tensor %s, and would be wrong without it", ErrUnsupported, model.Architecture(), t.Name)
		}
	}
	return nil
}
