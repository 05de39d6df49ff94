package recipes

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("graft", graft.Version, &Graft{}) }

// Graft adds an MTP head to a model, or replaces the one it has.
type Graft struct {
	Onto  Ref `json:"onto" jsonschema:"the trunk: a checkpoint, a GGUF or an earlier stage"`
	Donor Ref `json:"donor" jsonschema:"the source of the head: a checkpoint, a GGUF, a safetensors file of mtp.* tensors or an earlier stage"`
}

// graftResults is a graft stage's part of the manifest.
type graftResults struct {
	Census  graft.Tally `json:"census"`
	Added   []string    `json:"added"`
	Removed []string    `json:"removed,omitempty"`
}

func (g *Graft) plan(p *planner) (*work, error) {
	trunk, err := p.model(g.Onto)
	if err != nil {
		return nil, err
	}
	stored, err := p.storedTensors(g.Onto)
	if err != nil {
		return nil, err
	}
	donor, err := g.donor(p, trunk)
	var result *graft.Result
	if err == nil {
		result, err = graft.Graft(trunk, donor)
	}
	if err != nil {
		return nil, fmt.Errorf("grafting %s onto %s: %w", g.Donor.Name, g.Onto.Name, err)
	}
	p.step.inherited = slices.DeleteFunc(p.step.inherited, func(note string) bool { return note == convert.MissingHeadNote })
	tally := donor.Tally(trunk, stored)
	note := fmt.Sprintf("census: trunk %d tensors, donor %d; grafted a head of %d", tally.Trunk, tally.Donor, len(result.Added))
	if result.Removed != nil {
		note += " in place of the trunk's own"
	}
	return &work{Model: p.finiteIfWritten(result.Model), Notes: []string{note}, Results: graftResults{tally, result.Added, result.Removed}}, nil
}

func (g *Graft) donor(p *planner, trunk *tensor.Model) (*graft.Donor, error) {
	earlier, err := p.workOf(g.Donor)
	if err != nil {
		return nil, err
	}
	if earlier != nil && earlier.Model != nil {
		model, err := p.model(g.Donor)
		if err != nil {
			return nil, err
		}
		return graft.DonorOf(model), nil
	}
	from, err := p.input(g.Donor)
	if err != nil {
		return nil, err
	}
	return graft.OpenDonor(from, from.File, trunk)
}

// storedTensors returns those of the checkpoint that an input is or converts, or nil.
func (p *planner) storedTensors(ref Ref) ([]tensor.Tensor, error) {
	if ref.step != nil {
		if converted, ok := ref.step.Params.(*Convert); ok {
			ref = converted.From
		}
	}
	checkpoint, err := p.checkpoint(ref)
	if checkpoint == nil {
		return nil, err
	}
	return checkpoint.Tensors, nil
}
