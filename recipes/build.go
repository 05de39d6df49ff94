package recipes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
)

// A Result is a finished build.
type Result struct {
	Manifest *manifest.Manifest
	Timings  []Timing
}

// A Timing is how long some stages took. Those that share a pass share one.
type Timing struct {
	Stages  []string `json:"stages"`
	Seconds float64  `json:"seconds"`
	Cached  bool     `json:"cached,omitempty"`
	Speeds  any      `json:"speeds,omitempty"`
}

// A build is one run of a plan.
type build struct {
	*Plan
	cache   *cache.Cache
	folder  *outputFolder
	timings []Timing
	// queue holds the lazy steps that the next pass writes together.
	queue []*step
	// share holds the names of a part's files; it is nil for a whole build.
	share map[string]bool
	// device is the kind of the options' device, and program the digest of this executable.
	device, program string
}

// Build plans and runs a recipe.
func Build(ctx context.Context, recipe *Recipe, options Options) (result *Result, err error) {
	plan, err := NewPlan(ctx, recipe, options)
	if err != nil {
		return nil, err
	}
	result, err = plan.Run(ctx)
	return result, errors.Join(err, plan.Close())
}

// Run makes the outputs. They get their final names only when every stage has
// passed, so a build that fails leaves an earlier one whole. A plan runs once.
func (p *Plan) Run(ctx context.Context) (result *Result, err error) {
	b, err := p.newBuild()
	if err != nil {
		return nil, err
	}
	defer func() { b.folder.close(err == nil) }()
	if err := b.prepare(); err != nil {
		return nil, err
	}
	if p.options.Join {
		if err := b.join(ctx); err != nil {
			return nil, err
		}
	}
	for i, s := range p.steps {
		if err := b.visit(ctx, s, p.steps[:i+1]); err != nil {
			return nil, err
		}
	}
	if err := b.flush(ctx); err != nil {
		return nil, err
	}
	if result, err = b.finish(ctx); err == nil && p.options.Join {
		err = os.RemoveAll(filepath.Join(p.options.Dir, partsName))
	}
	return result, err
}

func (p *Plan) newBuild() (b *build, err error) {
	b = &build{Plan: p}
	if p.options.Cache != "" {
		if b.cache, err = cache.Open(p.options.Cache); err != nil {
			return nil, err
		}
	}
	b.folder, err = openOutputFolder(p.options, b.cache)
	return b, err
}

// builds reports whether a file falls to this machine.
func (b *build) builds(file plannedFile) bool { return b.share == nil || b.share[file.Name] }

// prepare finds what would fail later, before any work.
func (b *build) prepare() error {
	if !slices.ContainsFunc(b.steps, func(s *step) bool { return s.written() || s.work == nil }) {
		return errors.New("the recipe writes nothing: give a stage a file")
	}
	for _, s := range b.steps {
		if err := b.recipe.blame(s.Stage, b.checkTargets(s)); err != nil {
			return err
		}
		if s.pinned() && !s.done {
			if _, err := b.deviceOf(s); err != nil {
				return err
			}
		}
	}
	return b.folder.checkReceipts(b.inputPaths())
}

// visit replans the steps up to s whose inputs were made, and then deals with s.
func (b *build) visit(ctx context.Context, s *step, upTo []*step) error {
	if s.done {
		return b.recipe.blame(s.Stage, b.copyRecorded(ctx, s))
	}
	if err := b.refresh(upTo); err != nil {
		return err
	}
	if s.pinned() {
		if err := b.flush(ctx); err != nil {
			return err
		}
		if err := b.refresh(upTo); err != nil {
			return err
		}
		return b.recipe.blame(s.Stage, b.run(ctx, s))
	}
	if !s.written() {
		return nil
	}
	restored, err := b.restore(ctx, s)
	if err == nil && !restored {
		b.queue = append(b.queue, s)
	}
	return b.recipe.blame(s.Stage, err)
}

func (b *build) refresh(steps []*step) error {
	for _, s := range steps {
		if !s.stale || s.done {
			continue
		}
		err := b.planStep(s)
		if err == nil && s.work == nil {
			err = errPending
		}
		if err == nil {
			err = b.checkTargets(s)
		}
		if err != nil {
			return b.recipe.blame(s.Stage, err)
		}
	}
	return nil
}

// flush writes the queued steps in one pass over their sources.
func (b *build) flush(ctx context.Context) error {
	steps, started := b.queue, time.Now()
	if b.queue = nil; len(steps) == 0 {
		return nil
	}
	if err := b.write(ctx, steps, pinnedFiles(sourcesOf(steps...))); err != nil {
		return err
	}
	timing := Timing{Seconds: time.Since(started).Seconds()}
	for _, s := range steps {
		timing.Stages = append(timing.Stages, s.ID)
		if err := b.settle(s, nil); err != nil {
			return b.recipe.blame(s.Stage, err)
		}
	}
	b.timings = append(b.timings, timing)
	return nil
}

// deviceOf names the kind of device that a pinned step runs on.
func (b *build) deviceOf(s *step) (string, error) {
	if s.work.Device != "" {
		return s.work.Device, nil
	}
	if b.device == "" {
		device, err := engine.OpenDevice(b.options.Device)
		if err != nil {
			return "", err
		}
		b.device = device.Name()
		b.options.Log("device: " + b.device)
		if err := device.Close(); err != nil {
			return "", err
		}
	}
	return b.device, nil
}

// run completes a pinned step, from the cache if it can.
func (b *build) run(ctx context.Context, s *step) (err error) {
	if s.device, err = b.deviceOf(s); err != nil {
		return err
	}
	if err := b.hashSources(ctx, sourcesOf(s)); err != nil {
		return err
	}
	key, err := b.cacheKey(s)
	if err != nil {
		return err
	}
	unlock, err := b.cache.Lock(ctx, key, func() { b.options.Log("waiting for another build that runs stage " + s.ID) })
	if err != nil {
		return err
	}
	defer unlock()
	if restored, err := b.restore(ctx, s); restored || err != nil {
		return err
	}
	started := time.Now()
	r, err := b.newRunner(s, key)
	if err != nil {
		return err
	}
	if err := b.runWork(ctx, s, r); err != nil {
		return err
	}
	if err := b.settle(s, r); err != nil {
		return err
	}
	b.timings = append(b.timings, Timing{Stages: []string{s.ID}, Seconds: time.Since(started).Seconds(), Speeds: s.work.Speeds})
	r.tidy(s.work.Writes)
	return nil
}

func (b *build) newRunner(s *step, key string) (r *runner, err error) {
	r = &runner{Progress: b.options.Progress, Log: b.options.Log, plan: b.Plan}
	r.Engine = engine.Options{Device: b.options.Device, Memory: b.options.Memory, Progress: func(done, total int) {
		r.Progress(s.ID+": loading", "layers", int64(done), int64(total))
	}}
	if b.cache != nil {
		r.Dir = b.cache.WorkDir(key)
	} else if r.Dir, err = b.folder.stagingPath("work " + key); err != nil {
		return nil, err
	}
	return r, os.MkdirAll(r.Dir, 0o777)
}

// runWork calls the step's Run and moves what it made into the output folder.
func (b *build) runWork(ctx context.Context, s *step, r *runner) error {
	if err := b.checkSpace(); err != nil {
		return err
	}
	if err := b.fetch(ctx, pinnedFiles(sourcesOf(s))); err != nil {
		return err
	}
	freeze := func(frozen bool) {
		for _, source := range b.sources {
			source.frozen = frozen
		}
	}
	planned := s.work.Model
	freeze(true)
	err := s.work.Run(ctx, r)
	if freeze(false); err != nil {
		return err
	}
	if s.work.Model != planned {
		err = b.complete(s)
	} else {
		err = s.layOut((&planner{step: s}).fileName(".gguf"))
	}
	if err != nil {
		return err
	}
	if len(s.files) > 0 {
		if err := b.write(ctx, []*step{s}, pinnedFiles(sourcesOf(s))); err != nil {
			return err
		}
	}
	for _, name := range s.work.Writes {
		file, err := b.folder.copyPath(ctx, name, r.Path(name), "")
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, manifest.Output{File: file, Stage: s.ID})
	}
	return nil
}

// tidy drops the checkpoints of a finished stage. What stays is pruned with the cache.
func (r *runner) tidy(writes []string) {
	entries, _ := os.ReadDir(r.Dir)
	for _, entry := range entries {
		if !slices.ContainsFunc(writes, func(name string) bool { return r.Path(name) == r.Path(entry.Name()) }) {
			_ = os.RemoveAll(r.Path(entry.Name()))
		}
	}
}

// settle checks and caches the outputs that a step has just made.
func (b *build) settle(s *step, r *runner) error {
	if err := b.remember(s, r); err != nil {
		return err
	}
	return b.markDone(s)
}

// markDone lets later steps read a step's outputs.
func (b *build) markDone(s *step) error {
	if s.SHA256 != "" {
		var files []manifest.File
		for _, output := range s.outputs[:max(len(s.files), 1)] {
			files = append(files, output.File)
		}
		if got := manifest.FilesDigest(files); got != s.SHA256 {
			return fmt.Errorf("%s has sha256 %s, and the recipe expects %s", files[0].Name, got, s.SHA256)
		}
	}
	if !b.stores(s) {
		return nil
	}
	s.done, s.model, s.stored = true, nil, newStageFolder(s, s.names(), b.folder.open)
	for _, later := range b.steps {
		later.stale = later.stale || later.dependsOn(s)
	}
	return nil
}

// stores reports whether a step's outputs are kept. Later steps read a pinned one's.
func (b *build) stores(s *step) bool { return b.options.Dir != "" || s.pinned() }

// copyRecorded brings the files of a step that was taken from a manifest along.
func (b *build) copyRecorded(ctx context.Context, s *step) error {
	if b.options.Dir == "" || !s.pinned() {
		return nil
	}
	for _, output := range s.outputs {
		file, err := s.stored.Open(output.Name)
		if err == nil {
			_, err = b.folder.copy(ctx, output.Name, file, output.SHA256)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
