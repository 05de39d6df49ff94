package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"sync"

	"github.com/ingot-build/ingot/tensor"
)

// maxFiles is ten times the Hub's advised limit for one repository.
const maxFiles = 1_000_000

// An Entry is one file of a listing.
type Entry struct {
	Size int64 `json:"size"`
	// GitID is the SHA-1 of the file as a git blob, or of its LFS pointer.
	GitID string `json:"blob_id"`
	// SHA256 is known for files in large-file storage only.
	SHA256  string `json:"lfs_sha256,omitempty"`
	LFSSize int64  `json:"lfs_size,omitempty"`
	XetHash string `json:"xet_hash,omitempty"`
}

// etag names the file in the cache.
func (e Entry) etag() string { return cmp.Or(e.SHA256, e.GitID) }

func (e Entry) valid() bool {
	return e.Size >= 0 && sha1s.MatchString(e.GitID) && (e.SHA256 == "" || sha256s.MatchString(e.SHA256))
}

// A Snapshot is a repository at one commit. It is a tensor.Folder.
type Snapshot struct {
	Repo   Repo
	Commit string

	client  *Client
	entries map[string]Entry
	// ctx ends lazy reads, whose interface has no context of its own.
	ctx context.Context

	mu   sync.Mutex
	open map[string]*file
}

// Snapshot pins a revision, by default "main", to its commit and lists its
// files. Without a network it settles for what the cache knows.
func (c *Client) Snapshot(ctx context.Context, repo Repo, revision string) (*Snapshot, error) {
	s := &Snapshot{Repo: repo, client: c, ctx: ctx, open: map[string]*file{}}
	revision = cmp.Or(revision, "main")
	err := s.pin(revision)
	if err == nil {
		err = s.list()
	}
	if err != nil {
		return nil, fmt.Errorf("%s@%s: %w", s.Name(), revision, err)
	}
	return s, nil
}

func (s *Snapshot) pin(revision string) error {
	if !isInside(revision) {
		return errors.New("not a branch, tag or commit")
	}
	if IsCommit(revision) {
		s.Commit = revision
		return nil
	}
	var info struct{ SHA string }
	known := s.cachedCommit(revision)
	err := s.client.retry(s.ctx, func() error {
		err := s.client.callOnce(s.ctx, s.client.get(s.Repo.apiPath("revision", revision)), &info, new(http.Header))
		if known != "" && (errors.Is(err, ErrOffline) || errors.Is(err, errUnreachable)) {
			info.SHA = known
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	if !IsCommit(info.SHA) {
		return fmt.Errorf("the Hub gave %q as its commit: check HF_ENDPOINT", info.SHA)
	}
	if s.Commit = info.SHA; s.Commit != known {
		s.remember(s.cachePath("refs", revision), []byte(s.Commit))
	}
	return nil
}

func (s *Snapshot) list() (err error) {
	if s.entries = s.cachedTree(); s.entries != nil {
		return nil
	}
	if s.client.offline {
		s.entries, err = s.cachedFiles()
		return err
	}
	if s.entries, err = s.fetchTree(); err == nil {
		s.rememberTree()
	}
	return err
}

var nextLink = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next"?`)

func (s *Snapshot) fetchTree() (map[string]Entry, error) {
	entries, seen := map[string]Entry{}, map[string]bool{}
	for r := s.client.get(s.Repo.apiPath("tree", s.Commit) + "?recursive=true"); !seen[r.url] && len(entries) <= maxFiles; {
		seen[r.url] = true
		var page []struct {
			Type, Path, OID, XetHash string
			Size                     int64
			LFS                      struct {
				OID  string
				Size int64
			}
		}
		header, err := s.client.call(s.ctx, r, &page)
		if err != nil {
			return nil, err
		}
		for _, item := range page {
			if item.Type != "file" {
				continue
			}
			entry := Entry{item.Size, item.OID, item.LFS.OID, item.LFS.Size, item.XetHash}
			if !entry.valid() || !isInside(item.Path) {
				// The Hub blanks a gated repository's digests for those without access.
				_, err := s.client.call(s.ctx, s.client.get(s.Repo.apiPath("auth-check", "")), nil)
				return nil, cmp.Or(err, fmt.Errorf("the Hub lists %q with an unusable name or digest", item.Path))
			}
			entries[item.Path] = entry
		}
		match := nextLink.FindStringSubmatch(header.Get("Link"))
		if match == nil {
			return entries, nil
		}
		next, err := s.client.endpoint.Parse(match[1])
		if err != nil {
			return nil, errors.New("the listing's next page has a malformed address")
		}
		r.url = next.String()
	}
	return nil, fmt.Errorf("the listing does not end within %d files", maxFiles)
}

// Name returns the repository as users write it.
func (s *Snapshot) Name() string { return "hf:" + s.Repo.String() }

// List returns the names of all files, those in subfolders too.
func (s *Snapshot) List() ([]string, error) { return slices.Sorted(maps.Keys(s.entries)), nil }

// Entry returns what the listing says of a file.
func (s *Snapshot) Entry(name string) (Entry, bool) {
	entry, ok := s.entries[name]
	return entry, ok
}

// Open makes no request. Reads use the cache if the file is there; otherwise a
// small file is downloaded whole and a large one is read by ranges.
func (s *Snapshot) Open(name string) (tensor.File, error) {
	f, err := s.file(name)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (s *Snapshot) file(name string) (*file, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f, ok := s.open[name]; ok {
		return f, nil
	}
	entry, ok := s.entries[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: s.Name() + ":" + name, Err: fs.ErrNotExist}
	}
	path := (&url.URL{Path: s.Repo.webPath() + "/resolve/" + s.Commit + "/" + name}).EscapedPath()
	s.open[name] = &file{snapshot: s, name: name, entry: entry, url: s.client.endpoint.String() + path}
	return s.open[name], nil
}

// Close closes the cached files that were read.
func (s *Snapshot) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.open {
		if local := f.local.Swap(nil); local != nil {
			err = errors.Join(err, local.Close())
		}
	}
	return err
}
