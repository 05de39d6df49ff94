package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

// ReproduceOptions say how to build again.
type ReproduceOptions struct {
	// Sources are copies of sources, each "NAME=PATH" or "PATH".
	Sources []string
	// Rerun runs the stages that run a model, which are otherwise taken by digest.
	Rerun bool
	// Build has the output folder, if any, the device and the progress of the build.
	Build    recipes.Options
	Progress Progress
}

// Reproduce builds the target's manifest again and compares the receipts. The
// outputs that lie beside the manifest are compared too; most need not be there.
func (t *Target) Reproduce(ctx context.Context, opts ReproduceOptions) (manifest.Findings, error) {
	m, err := t.Manifest()
	if err != nil {
		return nil, err
	}
	sources, err := newLocator(m.Manifest, opts.Sources)
	if err != nil {
		return nil, err
	}
	// A stranger's manifest chooses the files' names, so none of the user's may be in their way.
	if entries, _ := os.ReadDir(opts.Build.Dir); len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty: name a new folder for the files", opts.Build.Dir)
	}
	hashing := t.hashing(opts.Progress)
	hashing.SkipMissing = true
	present, _, err := t.Receipts.Verify(ctx, hashing)
	if err != nil {
		return nil, err
	}
	// A cached result would be compared with itself.
	build := opts.Build
	if build.Cache = ""; !opts.Rerun {
		build.RecordedFiles = outputFolder{t.folder, m, t.fetcher(ctx, opts.Progress)}
	}
	findings := present.With(manifest.Failed)
	fresh, err := sources.build(ctx, build)
	if err != nil && !errors.Is(err, errNoCopy) {
		// A damaged source or pinned file is the likeliest cause, and the better message.
		_ = sources.check(ctx, &findings, true, opts.Progress)
		if findings = findings.With(manifest.Failed); len(findings) > 0 {
			findings.Add(manifest.Failed, "build", "%v", err)
			return findings, nil
		}
	}
	if err != nil {
		return nil, err
	}
	c := comparison{recorded: m.Manifest, fresh: fresh, rerun: opts.Rerun, findings: findings}
	c.run()
	return c.findings, nil
}

// plan plans the manifest's recipe so that it can open the manifest's sources and nothing else.
func (l *locator) plan(ctx context.Context, opts recipes.Options) (*recipes.Plan, error) {
	for _, stage := range l.Stages {
		if _, known := recipes.Algorithm(stage.Action); !known {
			return nil, fmt.Errorf("stage %s is of the kind %q, which this ingot lacks: use ingot %s", stage.ID, stage.Kind, l.Ingot)
		}
	}
	recipe, err := recipes.Parse(l.Recipe, nil)
	if err != nil {
		return nil, fmt.Errorf("the manifest's recipe: %w", err)
	}
	opts.Open, opts.Recorded = l.open, l.Manifest
	return recipes.NewPlan(ctx, recipe, opts)
}

func (l *locator) build(ctx context.Context, opts recipes.Options) (*manifest.Manifest, error) {
	plan, err := l.plan(ctx, opts)
	if err != nil {
		return nil, err
	}
	result, err := plan.Run(ctx)
	if err = errors.Join(err, plan.Close()); err != nil {
		return nil, err
	}
	return result.Manifest, nil
}

// An outputFolder serves the files beside a manifest under the manifest's names.
type outputFolder struct {
	tensor.Folder
	manifest manifest.Stored
	// fetch, if set, downloads a file before it is read.
	fetch func(name string) error
}

func (t *Target) fetcher(ctx context.Context, progress Progress) func(name string) error {
	if t.remote == nil {
		return nil
	}
	return func(name string) error {
		names := []string{name}
		return t.remote.Fetch(ctx, names, progress.start("downloading", t.remote.Missing(names)))
	}
}

func (f outputFolder) Open(name string) (tensor.File, error) {
	file, err := f.Folder.Open(f.manifest.PathOf(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is needed and does not lie beside the manifest: put it there, or make it again with `ingot reproduce --rerun`", name)
	}
	if err == nil && f.fetch != nil {
		err = f.fetch(f.manifest.PathOf(name))
	}
	return file, err
}

// A comparison holds a manifest against that of building it again.
type comparison struct {
	recorded, fresh *manifest.Manifest
	rerun           bool
	findings        manifest.Findings
	// diverged is set once a stage has differed.
	diverged bool
}

func (c *comparison) run() {
	for _, pinned := range c.recorded.Sources {
		if !c.rerun && c.recorded.OnlyRunOn(pinned.Name) {
			c.findings.Add(manifest.Claimed, "source "+pinned.Name, "not opened: only stages that were taken by digest read it")
		} else {
			c.compareSource(pinned)
		}
	}
	for _, stage := range c.recorded.Stages {
		c.compareStage(stage)
	}
	for _, stage := range c.fresh.Stages {
		if _, ok := c.recorded.Stage(stage.ID); !ok {
			c.findings.Add(manifest.Failed, "stage "+stage.ID, "the manifest's recipe has it, and its receipts do not")
		}
	}
	for _, license := range c.recorded.OutputsOf("") {
		if again, ok := c.fresh.Output(license.Name); !ok {
			c.findings.Add(manifest.Claimed, license.Name, "the source's copy has no such file")
		} else if again.File != license.File {
			c.findings.Add(manifest.Failed, license.Name, "the source has another text")
		}
	}
}

func (c *comparison) compareSource(pinned manifest.Source) {
	read, _ := c.fresh.Source(pinned.Name)
	if len(read.Files) > 0 && read.SHA256() == pinned.SHA256() {
		c.findings.Add(manifest.Checked, "source "+pinned.Name, "%s as pinned", manifest.Count(len(pinned.Files), "file"))
		if len(pinned.Files) == 1 {
			c.renameOrigins(pinned.Name, pinned.Files[0].Name)
		}
		return
	}
	var other []string
	for _, file := range slices.Concat(pinned.Files, read.Files) {
		if slices.Contains(pinned.Files, file) != slices.Contains(read.Files, file) && !slices.Contains(other, file.Name) {
			other = append(other, file.Name)
		}
	}
	c.findings.Add(manifest.Failed, "source "+pinned.Name, "not as pinned: %s", manifest.Some(other))
}

// renameOrigins lets the copy of a lone file have any name.
func (c *comparison) renameOrigins(source, file string) {
	for _, output := range c.fresh.Outputs {
		for _, t := range output.Tensors {
			for i, span := range t.From {
				if span.Source == source {
					t.From[i].File = file
				}
			}
		}
	}
}

func (c *comparison) compareStage(stage manifest.Stage) {
	subject := "stage " + stage.ID
	again, ok := c.fresh.Stage(stage.ID)
	if !ok || !sameAction(stage.Action, again.Action) {
		c.findings.Add(manifest.Failed, subject, "its receipt is not what the manifest's recipe asks for")
		return
	}
	outputs, made := c.recorded.OutputsOf(stage.ID), c.fresh.OutputsOf(stage.ID)
	var names []string
	for _, output := range outputs {
		names = append(names, output.Name)
	}
	switch difference := firstDifference(outputs, made); {
	case again.Pinned() && !c.rerun:
		c.findings.Add(manifest.Claimed, subject, "taken by digest: it ran a model on %s, and repeats on that kind of device only (--rerun)", stage.Device)
	case difference != "":
		if !c.diverged {
			difference = "the first stage that differs: " + difference
		}
		if c.diverged = true; again.Device != stage.Device {
			difference += fmt.Sprintf("; it ran on %s and now on %s, and repeats on its own kind of device only", stage.Device, again.Device)
		}
		c.findings.Add(manifest.Failed, subject, "%s%s", difference, otherAlgorithms(c.recorded, stage))
	case again.Pinned():
		c.judgeRerun(stage, again)
	case len(outputs) > 0:
		c.findings.Add(manifest.Checked, subject, "made %s again, bit for bit", manifest.Some(names))
	}
}

// judgeRerun is for a stage that ran a model again and wrote the same files, if any.
func (c *comparison) judgeRerun(stage, again manifest.Stage) {
	switch subject := "stage " + stage.ID; {
	case sameJSON(stage.Results, again.Results):
		c.findings.Add(manifest.Checked, subject, "ran again on %s, with the same files and results", again.Device)
	case again.Key != stage.Key:
		c.findings.Add(manifest.Claimed, subject, "its figures from %s: it passed again on %s, with others", stage.Device, again.Device)
	default:
		c.findings.Add(manifest.Failed, subject, "ran again on %s, with other results than the manifest gives", again.Device)
	}
}

// sameAction leaves out what may differ without a fault: device, algorithm and the digests that follow from those.
func sameAction(a, b manifest.Action) bool {
	sameInput := func(x, y manifest.Input) bool {
		return x.Param == y.Param && x.Stage == y.Stage && x.Source == y.Source
	}
	return a.Kind == b.Kind && a.Engine == b.Engine && a.Pinned() == b.Pinned() && slices.EqualFunc(a.Inputs, b.Inputs, sameInput) &&
		sameJSON(a.Metadata, b.Metadata) && (a.Algorithm != b.Algorithm || sameJSON(a.Params, b.Params))
}

func sameJSON(a, b json.RawMessage) bool {
	var x, y any
	return bytes.Equal(a, b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// firstDifference describes the first of a stage's outputs that was not made again.
func firstDifference(recorded, made []manifest.Output) string {
	if !slices.EqualFunc(recorded, made, func(a, b manifest.Output) bool { return a.Name == b.Name }) {
		return fmt.Sprintf("it made %s, and the manifest lists %d or other names", manifest.Count(len(made), "file"), len(recorded))
	}
	for i, want := range recorded {
		got := made[i]
		sameBytes := func(a, b manifest.Tensor) bool { return a.SHA256 == b.SHA256 && a.Type == b.Type }
		sameStory := func(a, b manifest.Tensor) bool { return reflect.DeepEqual(a, b) }
		switch tensors := differing(want.Tensors, got.Tensors, sameBytes); {
		case len(tensors) > 0:
			return fmt.Sprintf("%s has other bytes in %d of %s: %s", want.Name, len(tensors), manifest.Count(len(want.Tensors), "tensor"), manifest.Some(tensors))
		case got.File != want.File && len(want.Tensors) > 0:
			return want.Name + " has the same tensors and another header"
		case got.File != want.File:
			return want.Name + " has other bytes"
		}
		if tensors := differing(want.Tensors, got.Tensors, sameStory); len(tensors) > 0 {
			return fmt.Sprintf("%s has the same bytes, and its receipt gives another origin or error for %s", want.Name, manifest.Some(tensors))
		}
	}
	return ""
}

func differing(want, got []manifest.Tensor, same func(a, b manifest.Tensor) bool) (names []string) {
	unmatched := map[string]manifest.Tensor{}
	for _, t := range got {
		unmatched[t.Name] = t
	}
	for _, t := range want {
		if other, ok := unmatched[t.Name]; !ok || !same(t, other) {
			names = append(names, t.Name)
		}
		delete(unmatched, t.Name)
	}
	for _, t := range got {
		if _, extra := unmatched[t.Name]; extra {
			names = append(names, t.Name)
		}
	}
	return names
}
