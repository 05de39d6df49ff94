package recipes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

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
	defer func() {
		if b.folder.close(err == nil); isDir(b.folder.staging) && len(b.folder.staged) > 0 {
			p.options.Log("finished files wait in " + b.folder.staging + " for the next run")
		}
	}()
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
