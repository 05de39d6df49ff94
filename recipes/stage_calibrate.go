package recipes

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/quantize"
)

func init() { register("calibrate", calibrate.Version, &Calibrate{}) }

// Calibrate collects a model's activation statistics as a llama.cpp imatrix.
type Calibrate struct {
	Model Ref `json:"model" jsonschema:"the model to run, best before it is quantized"`
	Sample
	Format string `json:"format,omitempty" jsonschema:"gguf, the default, or legacy"`
}

// Calibration is the result of a stage that calibrates.
type Calibration struct {
	Tokens int `json:"tokens"`
	// Rules are the types that were chosen for a target size.
	Rules []string `json:"rules,omitempty"`
}

func (c *Calibrate) plan(p *planner) (*work, error) {
	write := (*quantize.Imatrix).Write
	switch strings.ToLower(c.Format) {
	case "", "gguf":
	case "legacy":
		write = (*quantize.Imatrix).WriteLegacy
	default:
		return nil, fmt.Errorf("unknown imatrix format %q: choose gguf or legacy", c.Format)
	}
	model, err := p.runnable(c.Model)
	if err != nil {
		return nil, err
	}
	sampler, err := c.sampler(p, model, calibrate.ImatrixTokens)
	if err != nil {
		return nil, err
	}
	name := p.fileName(".imatrix.gguf")
	w := &work{Writes: []string{name}}
	sampler.keepCorpus(w, name)
	w.Run = func(ctx context.Context, r *runner) error {
		var imatrix *quantize.Imatrix
		tokens, err := sampler.calibrate(ctx, r, func(run calibrate.Run) (err error) {
			imatrix, err = run.Imatrix(ctx)
			return err
		})
		if err != nil {
			return err
		}
		w.Results = Calibration{Tokens: tokens}
		w.Notes = []string{fmt.Sprintf("statistics of %d matrices on %d tokens", len(imatrix.Entries), tokens)}
		var file bytes.Buffer
		if err := write(imatrix, &file); err != nil {
			return err
		}
		return os.WriteFile(r.Path(name), file.Bytes(), 0o666)
	}
	return w, nil
}
