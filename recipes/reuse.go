package recipes

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
)

// DefaultCache is the stage cache's folder under the user's cache folder.
func DefaultCache() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "ingot"), err
}

// A CacheItem is a cached stage, or the checkpoints of an unfinished one.
type CacheItem = cache.Item

// ListCache returns the items of the cache in dir, the most recently used first.
func ListCache(dir string) ([]CacheItem, error) {
	c, err := cache.Open(dir)
	if err != nil {
		return nil, err
	}
	return c.List()
}

// PruneCache removes what has not been used for maxAge, and then the oldest items
// until at most keep bytes remain, if keep is above 0. It returns what it removed.
func PruneCache(dir string, maxAge time.Duration, keep Size) ([]CacheItem, error) {
	c, err := cache.Open(dir)
	if err != nil {
		return nil, err
	}
	if keep <= 0 {
		keep = math.MaxInt64
	}
	return c.Prune(time.Now().Add(-maxAge), int64(keep))
}

// cacheKey adds to a step's key what else its entry depends on: the names of
// files, their split size and the program. It is "" while a source is unhashed.
func (b *build) cacheKey(s *step) (string, error) {
	r := &recorder{Plan: b.Plan}
	key := r.stage(s).Key
	if key == "" {
		return "", r.err
	}
	if b.cache != nil && b.program == "" {
		path, err := os.Executable()
		if err == nil {
			b.program, err = digestOfPath(b.cache, path)
		}
		if err != nil {
			return "", fmt.Errorf("identifying this program for the cache (--no-cache does without): %w", err)
		}
	}
	// The name of a text file can say how to read it.
	var texts []string
	for _, file := range pinnedFiles(sourcesOf(s)) {
		if !file.holdsWeights() {
			texts = append(texts, file.name)
		}
	}
	return digest.Bytes(fmt.Appendf(nil, "%s %s %q %d %q", key, b.program, s.names(), s.SplitMaxSize, texts)), nil
}

// digestOfPath hashes a file, unless its digest is remembered.
func digestOfPath(c *cache.Cache, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	identity, err := cache.Identify(file)
	if err != nil {
		return "", err
	}
	if sum := c.Digest(identity); sum != "" {
		return sum, nil
	}
	settled := identity.Settled()
	sum, err := digest.Reader(file)
	if err == nil && settled && identity.Size > smallFile {
		c.Remember(identity, sum)
	}
	return sum, err
}

// restore completes a step from the cache, if its outputs can still be found.
func (b *build) restore(ctx context.Context, s *step) (restored bool, err error) {
	if b.cache == nil || !b.stores(s) {
		return false, nil
	}
	started := time.Now()
	if err := b.recall(pinnedFiles(sourcesOf(s))); err != nil {
		return false, err
	}
	key, err := b.cacheKey(s)
	if key == "" {
		return false, err
	}
	entry := b.cache.Get(key)
	if entry == nil || !slices.EqualFunc(entry.Outputs, s.names(), func(o manifest.Output, name string) bool { return o.Name == name }) {
		return false, nil
	}
	outputs, ok := b.relabel(s, entry.Outputs)
	if !ok {
		return false, nil
	}
	for _, output := range outputs {
		if found, err := b.folder.recover(ctx, output.File, entry.Places[output.Name]); !found {
			return false, err
		}
	}
	if s.outputs = outputs; s.pinned() {
		s.kept = &entry.Stage
	}
	b.timings = append(b.timings, Timing{Stages: []string{s.ID}, Seconds: time.Since(started).Seconds(), Cached: true})
	if err := b.put(key, s, entry.Places); err != nil {
		return false, err
	}
	return true, b.markDone(s)
}

// relabel gives cached receipts this recipe's names for stages and sources, which
// are not part of a key.
func (b *build) relabel(s *step, cached []manifest.Output) (outputs []manifest.Output, ok bool) {
	for i, output := range cached {
		output.Stage = s.ID
		planned := map[string][]manifest.Span{}
		if i < len(s.files) {
			fresh := b.describe(s, s.files[i])
			if !s.pinned() && fresh.Size != output.Size {
				return nil, false
			}
			for _, t := range fresh.Tensors {
				planned[t.Name] = t.From
			}
		}
		for j, t := range output.Tensors {
			if len(planned[t.Name]) == len(t.From) {
				output.Tensors[j].From = planned[t.Name]
			}
		}
		outputs = append(outputs, output)
	}
	return outputs, true
}

// remember caches the outputs that a step has just made. r is nil for a lazy step.
func (b *build) remember(s *step, r *runner) error {
	if b.cache == nil || !b.stores(s) {
		return nil
	}
	key, err := b.cacheKey(s)
	if key == "" {
		return err
	}
	places := map[string][]string{}
	for _, name := range s.work.Writes {
		places[name] = []string{r.Path(name)}
	}
	return b.put(key, s, places)
}

// put stores a step's entry, with this build's paths added to those that still exist.
func (b *build) put(key string, s *step, known map[string][]string) error {
	r := &recorder{Plan: b.Plan}
	entry := &cache.Entry{Recipe: b.recipe.Name, Stage: r.finished(s), Outputs: s.outputs, Places: map[string][]string{}}
	changed := len(known) == 0 || s.kept == nil && s.pinned()
	for _, output := range s.outputs {
		places := slices.DeleteFunc(slices.Clone(known[output.Name]), func(path string) bool { return !isRegular(path) })
		for _, path := range b.folder.places(output.Name) {
			if !slices.Contains(places, path) {
				places = append(places, path)
			}
			changed = changed || !slices.Contains(known[output.Name], path)
		}
		entry.Places[output.Name] = places
	}
	if !changed || r.err != nil {
		return r.err
	}
	if err := b.cache.Put(key, entry); err != nil {
		return fmt.Errorf("writing to the cache (free some space, or use --no-cache): %w", err)
	}
	return nil
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
