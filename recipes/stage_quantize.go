package recipes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func init() { register("quantize", quantize.Version, &Quantize{}) }

// Quantize gives a model's matrices narrower types. It is lazy unless it calibrates.
type Quantize struct {
	From       Ref      `json:"from" jsonschema:"a checkpoint, a GGUF or an earlier stage"`
	Type       string   `json:"type,omitempty" jsonschema:"nvfp4, or one of llama.cpp's mixes such as q4_k_m"`
	Embeddings string   `json:"embeddings,omitempty" jsonschema:"the type of the token embeddings"`
	Output     string   `json:"output,omitempty" jsonschema:"the type of the output head"`
	Rules      []string `json:"rules,omitempty" jsonschema:"types by tensor name, each as REGEXP=TYPE; the first match wins"`
	RulesFile  Ref      `json:"rules_file,omitzero" jsonschema:"further rules, one to a line"`
	Imatrix    Ref      `json:"imatrix,omitzero" jsonschema:"a calibrate stage or an imatrix file, to weigh the search for scales"`
	Encoder    string   `json:"encoder,omitempty" jsonschema:"reference gives llama-quantize's bytes"`

	Smooth             bool `json:"smooth,omitempty" jsonschema:"move the outliers of inputs into the weights, by the imatrix or by calibrating; LoRA adapters then no longer fit"`
	NoTensorScales     bool `json:"no_tensor_scales,omitempty" jsonschema:"write no .scale tensors beside NVFP4 weights"`
	FourBitActivations bool `json:"four_bit_activations,omitempty" jsonschema:"let llama.cpp round the inputs of NVFP4 weights to 4 bits on Blackwell"`
	Requantize         bool `json:"requantize,omitempty" jsonschema:"allow a source that is already quantized"`

	Calibrate  bool    `json:"calibrate,omitempty" jsonschema:"run the model, and round with error feedback"`
	TargetSize Size    `json:"target_size,omitempty" jsonschema:"in place of type: calibrate, and choose types for a file of this size"`
	TargetBits float64 `json:"target_bits,omitempty" jsonschema:"the same, in bits per weight"`
	Sample
}

const (
	rulesSuffix = ".types.txt"
	// scratchName is the file that holds rounded tensors until they are written out.
	scratchName = "rounded tensors"
)

func (q *Quantize) targeted() bool { return q.TargetSize != 0 || q.TargetBits != 0 }

func (q *Quantize) check() error {
	reference := strings.EqualFold(q.Encoder, "reference")
	switch {
	case q.Encoder != "" && !reference:
		return fmt.Errorf("unknown encoder %q: leave it out, or choose reference", q.Encoder)
	case (q.Type != "") == q.targeted() || q.TargetSize != 0 && q.TargetBits != 0:
		return errors.New("give exactly one of a type, a target size and target bits")
	case !(q.TargetBits >= 0 && q.TargetBits <= 32):
		return fmt.Errorf("%g bits per weight is not between 0 and 32", q.TargetBits)
	case q.Calibrate && (reference || !q.Imatrix.IsZero()):
		return errors.New("calibrating takes its own statistics and rounds in its own way: leave out the imatrix and the encoder")
	case q.Smooth && !q.Calibrate && q.Imatrix.IsZero():
		return errors.New("smoothing needs the sizes of the inputs: calibrate, or give an imatrix")
	case !q.Calibrate && (!q.Text.IsZero() || !q.Prompts.IsZero() || q.Tokens != 0 || q.Context != 0):
		return errors.New("text, prompts, tokens and context are for calibrating: ask for that too")
	}
	return nil
}

func (q *Quantize) options(p *planner) (quantize.Options, error) {
	opts := quantize.Options{
		Type: q.Type, Embeddings: q.Embeddings, Output: q.Output, Rules: q.Rules, Engine: p.Engine, Calibrated: q.Calibrate,
		Reference: q.Encoder != "", NoTensorScales: q.NoTensorScales, FourBitActivations: q.FourBitActivations, Requantize: q.Requantize,
	}
	if !q.RulesFile.IsZero() {
		file, err := p.file(q.RulesFile)
		if err != nil {
			return opts, err
		}
		rules, err := quantize.ReadRules(file)
		if err != nil {
			return opts, err
		}
		opts.Rules = slices.Concat(opts.Rules, rules)
	}
	if q.Imatrix.IsZero() {
		return opts, nil
	}
	file, err := p.file(q.Imatrix)
	if errors.Is(err, errPending) {
		// Types and sizes are known without the statistics.
		opts.Calibrated = true
		return opts, nil
	}
	if err == nil {
		opts.Imatrix, err = quantize.ReadImatrix(file)
	}
	return opts, err
}

func (q *Quantize) plan(p *planner) (*work, error) {
	q.Calibrate = q.Calibrate || q.targeted()
	if err := q.check(); err != nil {
		return nil, err
	}
	model, err := p.model(q.From)
	if err != nil {
		return nil, err
	}
	opts, err := q.options(p)
	if err != nil {
		return nil, err
	}
	if q.Smooth {
		if err = quantize.CheckSmoothable(model); err == nil && opts.Imatrix != nil {
			model, opts.Imatrix, err = quantize.Smooth(model, opts.Imatrix)
		}
		if err != nil {
			return nil, err
		}
	}
	if q.Calibrate {
		return q.planCalibrated(p, model, opts)
	}
	plan, err := quantize.New(model, opts)
	if err != nil {
		return nil, err
	}
	return &work{Model: plan.Model, Notes: plan.Notes()}, nil
}

// A calibratedQuantize is a planned Quantize that runs its model.
type calibratedQuantize struct {
	work
	sampler *sampler
	opts    quantize.Options
	smooth  bool
	// target and rulesFile are set if types are to be chosen.
	target    quantize.Target
	rulesFile string
}

func (q *Quantize) planCalibrated(p *planner, model *tensor.Model, opts quantize.Options) (w *work, err error) {
	c := &calibratedQuantize{opts: opts, smooth: q.Smooth, target: quantize.Target{FileBytes: int64(q.TargetSize), Bits: q.TargetBits}}
	if c.sampler, err = q.sampler(p, model, calibrate.FeedbackTokens); err != nil {
		return nil, err
	}
	name := p.fileName(".gguf")
	c.sampler.keepCorpus(&c.work, name)
	if q.targeted() {
		budget, err := quantize.NewBudget(model, opts, c.target)
		if err != nil {
			return nil, err
		}
		// Until sensitivities are measured, all matrices count alike.
		opts = budget.Guess()
		c.rulesFile = name + rulesSuffix
		c.Writes = append(c.Writes, c.rulesFile)
	}
	plan, err := quantize.New(model, opts)
	if err != nil {
		return nil, err
	}
	c.Model, c.Notes, c.Run = plan.Model, plan.Notes(), c.run
	if q.targeted() {
		c.Notes = append(c.Notes, "these types are a guess; the build chooses them from measured sensitivities")
	}
	return &c.work, nil
}

func (c *calibratedQuantize) run(ctx context.Context, r *runner) error {
	store := quantize.FileStore(r.Path(scratchName))
	var result Calibration
	var err error
	result.Tokens, err = c.sampler.calibrate(ctx, r, func(run calibrate.Run) (err error) {
		rounding := run.Progress
		if c.smooth {
			run.Progress = c.sampler.progress(r, "smoothing", "layers")
			if run, err = run.Smoothed(ctx); err != nil {
				return err
			}
		}
		if c.rulesFile != "" {
			run.Progress = c.sampler.progress(r, "choosing types", "layers")
			if err := c.chooseTypes(ctx, run, store); err != nil {
				return err
			}
			result.Rules = c.opts.Rules
			if err := os.WriteFile(r.Path(c.rulesFile), quantize.FormatRules(c.opts), 0o666); err != nil {
				return err
			}
		}
		run.Progress = rounding
		plan, err := quantize.New(run.Model, c.opts)
		if err != nil {
			return err
		}
		c.Model, c.Notes = plan.Model, plan.Notes()
		return run.Round(ctx, plan.Feedback(store))
	})
	c.Results = result
	c.Notes = append(c.Notes, fmt.Sprintf("rounded with error feedback on %d tokens; repeats exactly on the same kind of device", result.Tokens))
	return err
}

func (c *calibratedQuantize) chooseTypes(ctx context.Context, run calibrate.Run, store quantize.Store) error {
	budget, err := quantize.NewBudget(run.Model, c.opts, c.target)
	if err != nil {
		return err
	}
	sensitivities, err := run.Sensitivities(ctx, budget, store)
	if err == nil {
		c.opts, err = budget.Choose(ctx, sensitivities)
	}
	return err
}
