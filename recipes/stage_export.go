package recipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/export"
	"github.com/ingot-build/ingot/graft"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("export", export.Version, &Export{}) }

// Export writes a checkpoint for vLLM into the folder that the stage's file names.
// It is lazy unless it calibrates.
type Export struct {
	From Ref `json:"from" jsonschema:"a checkpoint"`
	Head Ref `json:"head,omitzero" jsonschema:"an MTP head to add or put in place of its own: a checkpoint, a safetensors file of mtp.* tensors or a train stage"`
	export.Options
	ShardSize Size `json:"shard_size,omitempty" jsonschema:"the size of each safetensors file; 4G by default"`
	Calibrate bool `json:"calibrate,omitempty" jsonschema:"run the model, and round with error feedback"`
	Sample
}

// exportResults is an export stage's part of the manifest.
type exportResults struct {
	Dropped []string `json:"dropped,omitempty"`
	// Tokens is the size of the sample, if the model was run.
	Tokens int `json:"tokens,omitempty"`
}

const defaultShardSize = 4e9

func (e *Export) plan(p *planner) (*work, error) {
	if p.Engine != "" && p.Engine != "vllm" {
		return nil, fmt.Errorf("export writes checkpoints for vllm: use quantize for %s", p.Engine)
	}
	runs := e.Calibrate || e.KVCache
	if !runs && (!e.Text.IsZero() || !e.Prompts.IsZero() || e.Tokens != 0 || e.Context != 0) {
		return nil, errors.New("text, prompts, tokens and context are for calibrating: ask for that too")
	}
	checkpoint, err := e.checkpoint(p)
	if err != nil {
		return nil, err
	}
	plan, err := export.New(checkpoint, e.Options)
	if err != nil {
		return nil, err
	}
	if e.Calibrate && !plan.Quantizes() {
		return nil, errors.New("calibrating chooses how weights are rounded, and this export rounds none: choose a type other than bf16")
	}
	e.Options, e.ShardSize = plan.Options, cmp.Or(e.ShardSize, defaultShardSize)
	w := &work{Notes: plan.Notes(), Results: exportResults{Dropped: plan.Dropped}}
	if runs {
		if err := e.planRun(p, w, checkpoint, plan); err != nil {
			return nil, err
		}
	}
	return w, e.layOut(p, w, plan)
}

func (e *Export) layOut(p *planner, w *work, plan *export.Plan) error {
	files, err := plan.Files(int64(e.ShardSize))
	w.Files = nil
	w.CheckFolder = func(dir string) error {
		folder := tensor.NewDir(filepath.Join(dir, p.fileName("")))
		return errors.Join(export.CheckFolder(folder, files, isRegular(filepath.Join(dir, manifest.FileName))), folder.Close())
	}
	for _, file := range files {
		w.Files = append(w.Files, plannedFile{path.Join(p.fileName(""), file.Name), file.File})
	}
	return err
}

func (e *Export) planRun(p *planner, w *work, checkpoint *convert.Checkpoint, plan *export.Plan) error {
	converted, err := checkpoint.Convert(convert.Options{})
	if err != nil {
		return err
	}
	sampler, err := e.sampler(p, converted.Model, calibrate.FeedbackTokens)
	if err != nil {
		return err
	}
	sampler.keepCorpus(w, p.step.ID)
	w.Run = func(ctx context.Context, r *runner) error {
		tokens, err := sampler.calibrate(ctx, r, func(run calibrate.Run) (err error) {
			if e.KVCache {
				err = plan.CalibrateCache(ctx, run.Device, run.Model, run.Sequences)
			}
			if e.Calibrate && err == nil {
				err = run.Round(ctx, plan.Feedback(quantize.FileStore(r.Path(scratchName))))
			}
			return err
		})
		if err != nil {
			return err
		}
		w.Results = exportResults{plan.Dropped, tokens}
		w.Notes = append(w.Notes, fmt.Sprintf("calibrated on %d tokens; repeats exactly on the same kind of device", tokens))
		return e.layOut(p, w, plan)
	}
	return nil
}

// checkpoint opens the source, with the given head in place of its own.
func (e *Export) checkpoint(p *planner) (*convert.Checkpoint, error) {
	checkpoint, err := p.checkpoint(e.From)
	if err != nil {
		return nil, err
	}
	if checkpoint == nil {
		return nil, fmt.Errorf("%s is not a checkpoint: export starts from the folder of safetensors, and takes a grafted or trained head as head", e.From.Name)
	}
	if e.Head.IsZero() {
		return checkpoint, nil
	}
	checkpoint.Tensors = slices.DeleteFunc(checkpoint.Tensors, func(t tensor.Tensor) bool { return convert.PartOf(t.Name) == convert.Head })
	head, err := e.headTensors(p, checkpoint)
	if err != nil {
		return nil, fmt.Errorf("grafting %s onto %s: %w", e.Head.Name, e.From.Name, err)
	}
	checkpoint.Tensors = append(checkpoint.Tensors, head...)
	return checkpoint, nil
}

// headTensors returns the donor's head as it is stored, once graft's census has accepted it.
func (e *Export) headTensors(p *planner, trunk *convert.Checkpoint) ([]tensor.Tensor, error) {
	from, err := p.input(e.Head)
	if err != nil {
		return nil, err
	}
	converted, err := trunk.Convert(convert.Options{})
	if err != nil {
		return nil, err
	}
	donor, err := graft.OpenDonor(from, from.File, converted.Model)
	if err != nil {
		return nil, err
	}
	if donor.Stored == nil {
		return nil, errors.New("a head for export is a checkpoint or a safetensors file, not a GGUF")
	}
	_, err = graft.Graft(converted.Model, donor)
	return donor.Stored, err
}
