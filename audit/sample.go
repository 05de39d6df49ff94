package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

// A sampler compares rows of a manifest's outputs with what its recipe makes.
type sampler struct {
	Sampling
	progress Progress
	sources  *locator
	plan     *recipes.Plan
	outputs  tensor.Folder
	findings *manifest.Findings
}

func (t *Target) sample(ctx context.Context, findings *manifest.Findings, m manifest.Stored, sources *locator, opts VerifyOptions) (err error) {
	s := sampler{Sampling: opts.Sampling, progress: opts.Progress, sources: sources, outputs: outputFolder{t.folder, m, nil}, findings: findings}
	if s.plan, err = sources.plan(ctx, recipes.Options{RecordedFiles: s.outputs}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.plan.Close()) }()
	for _, stage := range m.Stages {
		outputs := slices.DeleteFunc(m.OutputsOf(stage.ID), func(o manifest.Output) bool { return !t.Covers(o.Name) || !holdsTensors(o) })
		switch {
		case len(outputs) == 0:
		case !stage.Pinned():
			err = s.rederive(ctx, stage, outputs)
		case stage.Kind == "quantize":
			err = s.checkRounding(ctx, stage, outputs[0].Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func holdsTensors(output manifest.Output) bool {
	return len(output.Tensors) > 0 || strings.HasSuffix(output.Name, ".gguf")
}

func (s sampler) rederive(ctx context.Context, stage manifest.Stage, outputs []manifest.Output) error {
	for _, output := range outputs {
		planned, stored, err := s.tensorsOf(output)
		if err != nil {
			return err
		}
		problem := s.compareHeaders(stage, output, planned, stored)
		var ranges []rowRange
		if problem == "" {
			all := len(stored)
			if planned, stored, err = assumeScales(planned, stored); len(stored) < all {
				s.findings.Add(manifest.Claimed, output.Name, "%s: the sampled rows were encoded under them, and only whole matrices give them", manifest.Count(all-len(stored), "tensor scale"))
			}
			if ranges = s.ranges(stored); err == nil {
				problem, err = s.compareRows(ctx, planned, stored, ranges)
			}
		}
		switch {
		case err != nil:
			return err
		case problem != "":
			s.findings.Add(manifest.Failed, output.Name, "stage %s does not make this: %s%s", stage.ID, problem, otherAlgorithms(s.sources.Manifest, stage))
		default:
			var rows int64
			for _, r := range ranges {
				rows += r.n
			}
			s.findings.Add(manifest.Checked, output.Name, "%s of %s derived again from %s, byte for byte (seed %d)",
				manifest.Count(int(rows), "row"), manifest.Count(len(stored), "tensor"), origins(s.sources.Manifest, stage), s.Seed)
		}
	}
	return nil
}

func (s sampler) tensorsOf(output manifest.Output) (planned, stored []tensor.Tensor, err error) {
	file, err := s.outputs.Open(output.Name)
	if err != nil {
		return nil, nil, err
	}
	if stored, err = manifest.StoredTensors(file); err == nil {
		planned, err = s.plan.Tensors(output.Name)
	}
	return planned, stored, err
}

// compareHeaders describes the first difference in the list of tensors or in the metadata.
func (s sampler) compareHeaders(stage manifest.Stage, output manifest.Output, planned, stored []tensor.Tensor) string {
	for i, t := range stored {
		if i >= len(planned) || planned[i].Name != t.Name || planned[i].Type != t.Type || !slices.Equal(planned[i].Shape, t.Shape) {
			return fmt.Sprintf("it plans no tensor %s as %v %v in that place", t.Name, t.Type, t.Shape)
		}
	}
	if len(planned) > len(stored) {
		return fmt.Sprintf("tensor %s is missing", planned[len(stored)].Name)
	}
	if strings.HasSuffix(output.Name, ".safetensors") || s.sources.OutputsOf(stage.ID)[0].Name != output.Name {
		return ""
	}
	want, err := s.plan.Model(stage.ID)
	got, openErr := gguf.Open(s.outputs, output.Name)
	if err = cmp.Or(err, openErr); err != nil {
		return err.Error()
	}
	for _, entry := range slices.Concat(got.Metadata, want.Metadata) {
		a, _ := tensor.Lookup[any](got.Metadata, entry.Key)
		if b, _ := tensor.Lookup[any](want.Metadata, entry.Key); !reflect.DeepEqual(a, b) {
			return fmt.Sprintf("metadata %s differs", entry.Key)
		}
	}
	return ""
}

// assumeScales hands the planned encoders the stored tensor scales, which would
// otherwise cost a read of each whole matrix, and drops those from the lists.
func assumeScales(planned, stored []tensor.Tensor) (plannedRest, storedRest []tensor.Tensor, err error) {
	for i, t := range planned {
		assumer, ok := t.Rows.(interface{ Assume(scales []float32) })
		if !ok {
			plannedRest, storedRest = append(plannedRest, t), append(storedRest, stored[i])
			continue
		}
		scales, err := codec.ReadAll(stored[i])
		if err != nil {
			return nil, nil, err
		}
		assumer.Assume(scales)
	}
	return plannedRest, storedRest, nil
}

func (s sampler) compareRows(ctx context.Context, planned, stored []tensor.Tensor, ranges []rowRange) (problem string, err error) {
	differing := make([]string, len(ranges))
	count := s.progress.start("sampling", bytesOf(ranges, stored))
	err = s.each(ctx, len(ranges), func(i int) error {
		r := ranges[i]
		size := r.n * stored[r.tensor].RowBytes()
		want, got := make([]byte, size), make([]byte, size)
		err := cmp.Or(planned[r.tensor].Rows.ReadRows(r.first, r.n, want), stored[r.tensor].Rows.ReadRows(r.first, r.n, got))
		for row := int64(0); row < r.n && differing[i] == ""; row++ {
			if from, to := row*size/r.n, (row+1)*size/r.n; !bytes.Equal(want[from:to], got[from:to]) {
				differing[i] = fmt.Sprintf("%s row %d", stored[r.tensor].Name, r.first+row)
			}
		}
		count(size)
		return err
	})
	if differing = slices.DeleteFunc(differing, func(row string) bool { return row == "" }); len(differing) > 0 {
		problem = "other bytes in " + manifest.Some(differing)
	}
	return problem, err
}

// checkRounding is for error feedback, where a row depends on a run of the
// model and so can only be found close to the stage's input.
func (s sampler) checkRounding(ctx context.Context, stage manifest.Stage, name string) (err error) {
	stored, err := gguf.Open(s.outputs, name)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(stage.Inputs, func(in manifest.Input) bool { return in.Param == "from" })
	if at < 0 {
		return fmt.Errorf("stage %s has no input model", stage.ID)
	}
	var from *tensor.Model
	if input := stage.Inputs[at]; input.Stage != "" {
		from, err = s.plan.Model(input.Stage)
	} else {
		opened, openErr := s.sources.open(ctx, input.Source)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, opened.Close()) }()
		from, err = convert.Load(opened, opened.File)
	}
	if err == nil {
		from, err = quantize.SmoothLike(from, stored.Metadata)
	}
	if err != nil {
		return err
	}
	far, compared, err := s.farTensors(ctx, stored, from)
	if len(far) > 0 {
		s.findings.Add(manifest.Failed, name, "no rounding of stage %s's input gives %s", stage.ID, manifest.Some(far))
	} else {
		s.findings.Add(manifest.Checked, name, "rows of %s are consistent with the input of stage %s; error feedback is not derived again (seed %d)",
			manifest.Count(compared, "tensor"), stage.ID, s.Seed)
	}
	return err
}

func (s sampler) farTensors(ctx context.Context, stored, from *tensor.Model) (far []string, compared int, err error) {
	var pairs []pair
	for _, t := range stored.Tensors {
		origin, ok := quantize.SourceOf(from, t.Name)
		switch {
		case isScale(t.Name) || !codec.CanEncode(t.Type):
		case !ok || !sameShape(t, origin.Tensor):
			far = append(far, t.Name)
		default:
			p, err := newPair(stored, t.Name, origin)
			if err != nil {
				return nil, 0, err
			}
			pairs = append(pairs, p)
		}
	}
	found, err := s.compare(ctx, pairs, s.progress)
	for i, p := range pairs {
		if found[i].verdict(p.stored.Type) == Foreign {
			far = append(far, p.stored.Name)
		}
	}
	return far, len(pairs), err
}

// origins says what a stage's rows are derived from.
func origins(m *manifest.Manifest, stage manifest.Stage) string {
	var pinned []string
	for _, ancestor := range lineage(m, stage) {
		if ancestor.Pinned() {
			pinned = append(pinned, ancestor.ID)
		}
	}
	if len(pinned) == 0 {
		return "the sources"
	}
	return "the sources and the files of stage " + manifest.Some(pinned)
}

// lineage returns a stage and those whose results reach it, back to the sources or to a pinned stage.
func lineage(m *manifest.Manifest, stage manifest.Stage) []manifest.Stage {
	stages := []manifest.Stage{stage}
	for i := 0; i < len(stages); i++ {
		for _, input := range stages[i].Inputs {
			known := slices.ContainsFunc(stages, func(s manifest.Stage) bool { return s.ID == input.Stage })
			if earlier, ok := m.Stage(input.Stage); ok && !known && (i == 0 || !stages[i].Pinned()) {
				stages = append(stages, earlier)
			}
		}
	}
	return stages
}

// otherAlgorithms explains a difference by the algorithm versions behind it, if it can.
func otherAlgorithms(m *manifest.Manifest, stage manifest.Stage) (explanation string) {
	for i, s := range lineage(m, stage) {
		if version, _ := recipes.Algorithm(s.Action); version != s.Algorithm && (i == 0 || !s.Pinned()) {
			explanation = fmt.Sprintf("; stage %s was made by version %d of the %s algorithm and this ingot has version %d: use ingot %s",
				s.ID, s.Algorithm, s.Kind, version, m.Ingot)
		}
	}
	return explanation
}
