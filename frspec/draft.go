package frspec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

const (
	embeddingName = "token_embd.weight"
	outputName    = "output.weight"
	ownOutput     = "nextn.shared_head_head"
)

// A Layout is what a draft file holds.
type Layout string

// The layouts.
const (
	// Masked is the MTP block with the ranked rows of the output, as memra reads it.
	Masked Layout = "masked"
	// Full is the MTP block with the whole output, as llama.cpp reads it.
	Full Layout = "full"
	// HeadOnly is the ranked rows of the output alone, with their bytes unchanged.
	HeadOnly Layout = "head-only"
)

// ParseLayout reads a layout's name in any letter case. "" means the one that
// the engine loads: Full for llama.cpp, else Masked.
func ParseLayout(name, engine string) (Layout, error) {
	switch layout := Layout(strings.ToLower(name)); {
	case layout == "" && strings.EqualFold(engine, "llama.cpp"):
		return Full, nil
	case layout == "":
		return Masked, nil
	case layout == Masked || layout == Full || layout == HeadOnly:
		return layout, nil
	}
	return "", fmt.Errorf("unknown layout %q: use %s, %s or %s", name, Masked, Full, HeadOnly)
}

// Engines says which engines load a file of the layout, and how.
func (l Layout) Engines() string {
	switch l {
	case Full:
		return "loads in llama.cpp (-md FILE --spec-type draft-mtp), memra (MEMRA_MTP_DRAFT) and ingot (spec --draft)"
	case HeadOnly:
		return "no engine drafts from it alone; memra (MEMRA_FRSPEC_TRIM) and ingot (spec --ranks) read its d2t"
	}
	return "loads in memra (MEMRA_MTP_DRAFT) and ingot (spec --draft); llama.cpp refuses a masked head and needs the full layout"
}

// DraftOptions say how to cut a draft.
type DraftOptions struct {
	Layout Layout
	// Ranks are the rows to keep, in all layouts but Full.
	Ranks Ranks
	// MapType is the type of d2t: I32 or I64.
	MapType tensor.Type
	// Quantize gives the block's mix as Type, and the head's type as Output. The
	// defaults are memra's: Q4_K_M, an NVFP4 head and Q5_K embeddings.
	Quantize quantize.Options
	// Original, if set, is the model before it was quantized. The block and the
	// head then come from it, and are rounded once.
	Original *tensor.Model
}

// A Draft is a draft file that has not been computed yet.
type Draft struct {
	Model *tensor.Model
	// Notes are the lines that a user should see.
	Notes []string
}

// NewDraft plans a draft for the served model. It masks first and quantizes
// after, so that a tensor scale fits the rows that are kept.
func NewDraft(served *tensor.Model, options DraftOptions) (*Draft, error) {
	if _, masked := served.Tensor(MapName); masked {
		return nil, errors.New("the model is a masked draft already: cut drafts from the trunk")
	}
	if (options.Layout == Full) != (options.Ranks == nil) {
		return nil, fmt.Errorf("the %s and %s layouts need ranks, and the %s layout takes none", Masked, HeadOnly, Full)
	}
	if options.Layout == HeadOnly {
		return gatherHead(served, options)
	}
	source, how := cmp.Or(options.Original, served), options.Quantize
	how.Type, how.Embeddings = cmp.Or(how.Type, "q4_k_m"), cmp.Or(how.Embeddings, "q5_k")
	how.Output, how.Requantize = cmp.Or(how.Output, "nvfp4"), true
	model, err := extract(source, served, how.Embeddings)
	if err != nil {
		return nil, err
	}
	if options.Layout == Masked {
		how.Engine = cmp.Or(how.Engine, "memra")
		if err := mask(model, source, options); err != nil {
			return nil, err
		}
	} else if _, untied := model.Tensor(outputName); !untied {
		how.Embeddings = cmp.Or(options.Quantize.Output, how.Embeddings)
	}
	plan, err := quantize.New(model, how)
	if err != nil {
		return nil, err
	}
	return &Draft{plan.Model, slices.Concat(plan.Notes(), roundedTwice(plan), []string{options.Layout.Engines()})}, nil
}

func roundedTwice(plan *quantize.Plan) []string {
	n := 0
	for _, choice := range plan.Choices {
		if choice.From.IsQuantized() && choice.Type.IsQuantized() && !choice.Copied {
			n++
		}
	}
	if n == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d matrices are quantized a second time; a draft cut from the BF16 model rounds them once", n)}
}

// withScale returns a weight and its tensor scale, if it has one, under a new name.
func withScale(model *tensor.Model, name, as string) []tensor.Tensor {
	var tensors []tensor.Tensor
	for _, names := range [][2]string{{name, as}, {tensor.ScaleName(name), tensor.ScaleName(as)}} {
		if t, ok := model.Tensor(names[0]); ok {
			t.Name = names[1]
			tensors = append(tensors, t)
		}
	}
	return tensors
}

// extract takes the MTP blocks and what surrounds them from source. The metadata
// is the served model's, which a draft has to agree with.
func extract(source, served *tensor.Model, embeddingType string) (*tensor.Model, error) {
	trunk, _ := source.Blocks()
	model := &tensor.Model{Metadata: slices.Clone(served.Metadata)}
	for _, t := range source.Tensors {
		if block, _ := tensor.BlockOf(t.Name); block >= trunk {
			model.Tensors = append(model.Tensors, t)
		}
	}
	if _, declared := served.Blocks(); declared == 0 {
		return nil, errors.New("the model has no MTP head to draft with: add one with ingot graft")
	}
	if len(model.Tensors) == 0 {
		return nil, errors.New("the MTP head's tensors are missing from the model, or from its original: add them with ingot graft")
	}
	for _, name := range []string{embeddingName, "output_norm.weight", outputName} {
		from := source
		// Copying the largest tensor saves most of the work.
		if t, _ := served.Tensor(name); name == embeddingName && strings.EqualFold(t.Type.String(), embeddingType) {
			from = served
		}
		model.Tensors = append(model.Tensors, withScale(from, name, name)...)
	}
	return model, nil
}

// maskedOutput gathers the ranked rows of the matrix that the head drafts with.
func maskedOutput(model *tensor.Model, options DraftOptions) ([]tensor.Tensor, error) {
	trunk, _ := model.Blocks()
	name := tensor.BlockName(trunk, ownOutput+".weight")
	if _, own := model.Tensor(name); !own {
		name = engine.OutputName(model) + ".weight"
	}
	tensors := withScale(model, name, outputName)
	if len(tensors) == 0 || len(tensors[0].Shape) != 2 {
		return nil, fmt.Errorf("the model has no matrix %s to take rows from", name)
	}
	output := tensors[0]
	if last := slices.Max(options.Ranks); int64(last) >= output.RowCount() {
		return nil, fmt.Errorf("the ranks have id %d, and %s has %d rows: mine ranks from this model", last, name, output.RowCount())
	}
	gathered := output.Gather(options.Ranks)
	tensors[0] = gathered.Derive("gather ranked rows", gathered.Rows)
	return append(tensors, options.Ranks.Tensor(options.MapType)), nil
}

func mask(model, source *tensor.Model, options DraftOptions) error {
	output, err := maskedOutput(source, options)
	if err != nil {
		return err
	}
	trunk, _ := source.Blocks()
	var kept []tensor.Tensor
	for _, t := range model.Tensors {
		block, name := tensor.BlockOf(t.Name)
		switch own := strings.HasPrefix(name, ownOutput+"."); {
		case own && block > trunk:
			return fmt.Errorf("%s is a second head, and a masked draft has one: use the %s layout", t.Name, Full)
		case !own && !strings.HasPrefix(t.Name, "output."):
			kept = append(kept, t)
		}
	}
	model.Tensors = append(kept, output...)
	return nil
}

func gatherHead(served *tensor.Model, options DraftOptions) (*Draft, error) {
	if how := options.Quantize; how.Type != "" || how.Output != "" || how.Embeddings != "" {
		return nil, fmt.Errorf("the %s layout copies rows as they are: leave the types out", HeadOnly)
	}
	tensors, err := maskedOutput(served, options)
	if err != nil {
		return nil, err
	}
	metadata := slices.DeleteFunc(slices.Clone(served.Metadata), func(e tensor.Entry) bool {
		return !strings.HasPrefix(e.Key, "general.") || strings.HasPrefix(e.Key, "general.tensor_extra.")
	})
	return &Draft{&tensor.Model{Metadata: metadata, Tensors: tensors}, []string{HeadOnly.Engines()}}, nil
}
