package recipes

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("draft", quantize.Version, &Draft{}) }

// Draft cuts a model's MTP head into a file of its own.
type Draft struct {
	From     Ref    `json:"from" jsonschema:"the model that is served"`
	Ranks    Ref    `json:"ranks,omitzero" jsonschema:"a ranks stage or file; every layout but full needs one"`
	Top      int    `json:"top,omitempty" jsonschema:"keep only this many of the ranks"`
	AnyModel bool   `json:"any_model,omitempty" jsonschema:"accept ranks of another model with the same vocabulary"`
	Layout   string `json:"layout,omitempty" jsonschema:"masked (memra), full (llama.cpp) or head-only"`
	D2T      string `json:"d2t,omitempty" jsonschema:"the width of ids: i32 or i64"`

	Head           string `json:"head,omitempty" jsonschema:"the type of the output rows; by default nvfp4"`
	Block          string `json:"block,omitempty" jsonschema:"the mix of the MTP block; by default q4_k_m"`
	Embeddings     string `json:"embeddings,omitempty" jsonschema:"the type of the token embeddings; by default q5_k"`
	NoTensorScales bool   `json:"no_tensor_scales,omitempty" jsonschema:"write no .scale tensors beside NVFP4 weights"`

	Original   Ref  `json:"original,omitzero" jsonschema:"the model before quantizing; by default the input of from, if that is a quantize stage"`
	Requantize bool `json:"requantize,omitempty" jsonschema:"round the served weights again, even where the original is at hand"`
}

func (d *Draft) plan(p *planner) (*work, error) {
	served, err := p.model(d.From)
	if err != nil {
		return nil, err
	}
	options := frspec.DraftOptions{Quantize: quantize.Options{
		Type: d.Block, Output: d.Head, Embeddings: d.Embeddings, NoTensorScales: d.NoTensorScales, Engine: p.Engine,
	}}
	if options.Layout, err = frspec.ParseLayout(d.Layout, p.Engine); err != nil {
		return nil, err
	}
	if options.MapType, err = p.mapType(d.D2T); err != nil {
		return nil, err
	}
	if !d.Ranks.IsZero() {
		if options.Ranks, err = p.ranks(d.Ranks, served, frspec.OpenOptions{Top: d.Top, AnyModel: d.AnyModel}); err != nil {
			return nil, err
		}
	}
	if err := d.findOriginal(p, served, &options); err != nil {
		return nil, err
	}
	draft, err := frspec.NewDraft(served, options)
	if err != nil {
		return nil, err
	}
	return &work{Model: draft.Model, Notes: draft.Notes}, nil
}

// findOriginal sets the weights to round, and the statistics to round them by.
func (d *Draft) findOriginal(p *planner, served *tensor.Model, options *frspec.DraftOptions) (err error) {
	switch from := d.From.step; {
	case !d.Original.IsZero() && d.Requantize:
		return errors.New("give either an original or requantize")
	case !d.Original.IsZero():
		if options.Original, err = p.model(d.Original); err != nil {
			return err
		}
		want, wantErr := corpus.Identify(served)
		got, gotErr := corpus.Identify(options.Original)
		if err := cmp.Or(wantErr, gotErr, want.Check(got)); err != nil {
			return fmt.Errorf("%s was not quantized from %s: %w", d.From.Name, d.Original.Name, err)
		}
	case from != nil && !from.pinned() && !d.Requantize:
		// A lazy stage's key covers its inputs, so the draft's key does too.
		if q, ok := from.Params.(*Quantize); ok {
			trunk, err := q.options(p)
			if err != nil {
				return err
			}
			options.Quantize.Imatrix = trunk.Imatrix
			options.Original, err = p.model(q.From)
			return err
		}
	}
	return nil
}

// ranks reads a ranks stage or file, and refuses one that was mined from another model.
func (p *planner) ranks(ref Ref, model *tensor.Model, options frspec.OpenOptions) (frspec.Ranks, error) {
	in, err := p.input(ref)
	if err != nil {
		return nil, err
	}
	if ref.step != nil {
		if minedFrom, ok := ref.step.work.Value.(corpus.Identity); ok {
			identity, err := corpus.Identify(model)
			if err == nil {
				err = frspec.CheckModel(identity, minedFrom, options.AnyModel)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return frspec.Open(in, in.File, model, options)
}
