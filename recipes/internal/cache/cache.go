// Package cache remembers the results of stages and the digests of files.
//
// An entry holds a stage's receipts and the small files that a model-running
// stage wrote. Model files are not copied in: the entry says where they were put.
package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/manifest"
)

const (
	digestsFolder = "digests"
	stagesFolder  = "stages"
	locksFolder   = "locks"
	entryName     = "entry.json"
	holderName    = "begun as"
	workName      = "work"
)

// IsDigest reports whether text is a SHA-256 in lower-case hexadecimal.
var IsDigest = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

// A Cache is a folder that any number of builds may share. A nil Cache
// remembers nothing.
type Cache struct{ dir string }

// Open creates the folder if it is not there, for its user alone: it can hold
// answers to private prompts.
func Open(dir string) (*Cache, error) {
	err := os.MkdirAll(dir, 0o700)
	for _, folder := range []string{digestsFolder, stagesFolder, locksFolder} {
		err = cmp.Or(err, os.MkdirAll(filepath.Join(dir, folder), 0o777))
	}
	if err != nil {
		return nil, fmt.Errorf("the cache is unusable (choose another with --cache, or use --no-cache): %w", err)
	}
	dir, err = filepath.Abs(dir)
	return &Cache{dir}, err
}

// An Entry is a finished stage.
type Entry struct {
	Recipe  string
	Stage   manifest.Stage
	Outputs []manifest.Output
	// Places lists, by output name, the paths at which it may still lie.
	Places map[string][]string
}

func (c *Cache) path(key string, elements ...string) string {
	return filepath.Join(append([]string{c.dir, stagesFolder, key}, elements...)...)
}

// WorkDir is the folder for the checkpoints and results of a running stage.
func (c *Cache) WorkDir(key string) string { return c.path(c.holder(key), workName) }

// holder is the key under which the work on key was begun.
func (c *Cache) holder(key string) string {
	if provisional, _ := os.ReadFile(c.path(key, holderName)); IsDigest(string(provisional)) {
		return string(provisional)
	}
	return key
}

// Claim locks a key that the cache has never seen, and makes the work begun under
// a provisional key its own. It returns nil if it cannot.
func (c *Cache) Claim(key, provisional string) (unlock func()) {
	if c == nil {
		return func() {}
	}
	lock := c.lock(key)
	if locked, _ := lock.TryLock(); !locked {
		return nil
	}
	unlock = func() { _ = lock.Unlock() }
	if os.Mkdir(c.path(key), 0o777) != nil || os.WriteFile(c.path(key, holderName), []byte(provisional), 0o666) != nil {
		unlock()
		return nil
	}
	return unlock
}

// Settle moves finished work to its real key, and returns its folder.
func (c *Cache) Settle(key string) (string, error) {
	dir, holder := c.path(key, workName), c.holder(key)
	if holder == key {
		return dir, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.Rename(c.WorkDir(key), dir)); err != nil {
		return "", err
	}
	return dir, errors.Join(os.Remove(c.path(key, holderName)), c.Remove(holder))
}

// Remove deletes an entry whose lock the caller holds.
func (c *Cache) Remove(key string) error {
	if c == nil {
		return nil
	}
	return os.RemoveAll(c.path(key))
}

func (c *Cache) read(key string) (entry *Entry) {
	data, err := os.ReadFile(c.path(key, entryName))
	if err != nil || json.Unmarshal(data, &entry) != nil {
		return nil
	}
	return entry
}

// Get returns the entry under key and marks it used; nil if it is absent or damaged.
func (c *Cache) Get(key string) *Entry {
	if c == nil {
		return nil
	}
	_ = os.Chtimes(c.path(key), time.Time{}, time.Now())
	return c.read(key)
}

// Put stores an entry.
func (c *Cache) Put(key string, entry *Entry) error {
	if c == nil {
		return nil
	}
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.path(key), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteFile(c.path(key, entryName), data)
}

// A lock file outlives its entry: removing it could let two builds hold the lock.
func (c *Cache) lock(key string) *flock.Flock {
	return flock.New(filepath.Join(c.dir, locksFolder, key), flock.SetPermissions(0o666))
}

// Lock keeps other builds and Prune away from an entry. It calls waiting first if
// another build has it.
func (c *Cache) Lock(ctx context.Context, key string, waiting func()) (unlock func(), err error) {
	if c == nil {
		return func() {}, nil
	}
	lock := c.lock(key)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("locking the cache (--no-cache does without): %w", err)
	}
	begun := c.lock(c.holder(key))
	_, _ = begun.TryLock() // keeps Prune from checkpoints under a provisional key
	return func() { _, _ = begun.Unlock(), lock.Unlock() }, nil
}

// An Item describes an entry to its user. Kind is empty for a stage that has not finished.
type Item struct {
	Key    string    `json:"key"`
	Recipe string    `json:"recipe"`
	Stage  string    `json:"stage"`
	Kind   string    `json:"kind"`
	Bytes  int64     `json:"bytes"`
	Used   time.Time `json:"used"`
}

// List returns the entries, the most recently used first.
func (c *Cache) List() ([]Item, error) {
	folders, err := os.ReadDir(c.path(""))
	items := []Item{}
	for _, folder := range folders {
		info, gone := folder.Info()
		if gone != nil || !IsDigest(folder.Name()) {
			continue
		}
		item := Item{Key: folder.Name(), Used: info.ModTime(), Bytes: folderBytes(c.path(folder.Name()))}
		if entry := c.read(item.Key); entry != nil {
			item.Recipe, item.Stage, item.Kind = entry.Recipe, entry.Stage.ID, entry.Stage.Kind
		}
		items = append(items, item)
	}
	slices.SortStableFunc(items, func(a, b Item) int { return b.Used.Compare(a.Used) })
	return items, err
}

func folderBytes(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil && info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

// Prune removes the entries and digests last used before cutoff, and then the
// oldest entries until at most keepBytes remain. Entries in use stay.
func (c *Cache) Prune(cutoff time.Time, keepBytes int64) (removed []Item, err error) {
	items, err := c.List()
	removed = []Item{}
	var kept int64
	for _, item := range items {
		if kept += item.Bytes; kept <= keepBytes && !item.Used.Before(cutoff) {
			continue
		}
		lock := c.lock(item.Key)
		locked, lockErr := lock.TryLock()
		if err = errors.Join(err, lockErr); locked {
			err = errors.Join(err, c.Remove(item.Key), lock.Unlock())
			removed = append(removed, item)
		}
	}
	return removed, errors.Join(err, c.pruneDigests(cutoff))
}

var isDigestName = regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString

func (c *Cache) pruneDigests(cutoff time.Time) error {
	dir := filepath.Join(c.dir, digestsFolder)
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if info, gone := file.Info(); gone == nil && isDigestName(file.Name()) && info.ModTime().Before(cutoff) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, file.Name())))
		}
	}
	return err
}
