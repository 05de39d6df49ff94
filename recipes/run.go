package recipes

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/manifest"
)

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
	if err := b.recall(pinnedFiles(sourcesOf(s))); err != nil {
		return err
	}
	// The cores have time to hash while another device works.
	if hasUnhashedSources(s) && !strings.HasPrefix(s.device, "cpu") {
		if err := b.runWhileHashing(ctx, s); !errors.Is(err, errRanBefore) {
			return err
		}
		if err := b.planStep(s); err != nil {
			return err
		}
	}
	if err := b.hashSources(ctx, sourcesOf(s), b.options.Progress); err != nil {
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
	r, err := b.newRunner(ctx, s, key)
	if err != nil {
		return err
	}
	if err := r.call(ctx, s); err != nil {
		return err
	}
	return b.collect(ctx, s, r, key)
}

func hasUnhashedSources(s *step) bool {
	return slices.ContainsFunc(pinnedFiles(sourcesOf(s)), func(f *sourceFile) bool { return f.known() == "" })
}

var errRanBefore = errors.New("the cache knows the stage")

// runWhileHashing starts a step before its key is known, under a key of its own.
// It gives up with errRanBefore if the real key has a result or checkpoints.
func (b *build) runWhileHashing(ctx context.Context, s *step) error {
	provisional := digest.Bytes([]byte(rand.Text()))
	unlock, err := b.cache.Lock(ctx, provisional, func() {})
	if err != nil {
		return err
	}
	defer unlock()
	r, err := b.newRunner(ctx, s, provisional)
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var key string
	var release func()
	r.hashing.Go(func() (err error) {
		if err = b.hashSources(ctx, sourcesOf(s), noProgress); err == nil {
			key, err = b.cacheKey(s)
		}
		if err == nil {
			if release = b.cache.Claim(key, provisional); release == nil {
				err = errRanBefore
			}
		}
		if err != nil {
			stop()
		}
		return err
	})
	failure := r.call(running, s)
	if err := r.hashing.Wait(); err != nil {
		return errors.Join(err, b.cache.Remove(provisional))
	}
	defer release()
	if failure != nil {
		return failure
	}
	return b.collect(ctx, s, r, key)
}

func (b *build) newRunner(ctx context.Context, s *step, key string) (r *runner, err error) {
	if err := b.checkSpace(pinnedFiles(sourcesOf(s))); err != nil {
		return nil, err
	}
	if err := b.fetch(ctx, pinnedFiles(sourcesOf(s))); err != nil {
		return nil, err
	}
	r = &runner{Progress: b.options.Progress, Log: b.options.Log, plan: b.Plan, started: time.Now()}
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

// call runs a step's work, with the sources closed to new files.
func (r *runner) call(ctx context.Context, s *step) error {
	freeze := func(frozen bool) {
		for _, source := range r.plan.sources {
			source.frozen = frozen
		}
	}
	r.planned = s.work.Model
	freeze(true)
	defer freeze(false)
	return s.work.Run(ctx, r)
}

// collect brings what a step's Run made into the output folder and the cache.
func (b *build) collect(ctx context.Context, s *step, r *runner, key string) (err error) {
	if s.work.Model != r.planned {
		err = b.complete(s)
	} else {
		err = s.layOut((&planner{step: s}).fileName(".gguf"))
	}
	if err == nil && len(s.files) > 0 {
		err = b.write(ctx, []*step{s}, pinnedFiles(sourcesOf(s)))
	}
	if err != nil {
		return err
	}
	if b.cache != nil {
		if r.Dir, err = b.cache.Settle(key); err != nil {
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
	if err := b.settle(s, r); err != nil {
		return err
	}
	b.timings = append(b.timings, Timing{Stages: []string{s.ID}, Seconds: time.Since(r.started).Seconds(), Speeds: s.work.Speeds})
	r.tidy(s.work.Writes)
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
