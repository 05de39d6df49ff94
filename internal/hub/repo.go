package hub

import (
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// A Repo names a model or a dataset.
type Repo struct {
	// ID is "owner/name".
	ID      string
	Dataset bool
}

var (
	repoID  = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	sha1s   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256s = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// ParseRepo reads "owner/name" or "datasets/owner/name".
func ParseRepo(text string) (Repo, error) {
	id, dataset := strings.CutPrefix(text, "datasets/")
	if !repoID.MatchString(id) || strings.Contains(id, "--") || strings.Contains(id, "..") {
		return Repo{}, fmt.Errorf("%q is not a repository name: write owner/name or datasets/owner/name", text)
	}
	return Repo{id, dataset}, nil
}

// String is the inverse of ParseRepo.
func (r Repo) String() string { return r.webPath()[1:] }

// IsCommit reports whether a revision is a full commit id, which cannot move.
func IsCommit(revision string) bool { return sha1s.MatchString(revision) }

func (r Repo) kind() string {
	if r.Dataset {
		return "dataset"
	}
	return "model"
}

func (r Repo) webPath() string {
	if r.Dataset {
		return "/datasets/" + r.ID
	}
	return "/" + r.ID
}

func (r Repo) apiPath(action, revision string) string {
	return strings.TrimSuffix("/api/"+r.kind()+"s/"+r.ID+"/"+action+"/"+url.PathEscape(revision), "/")
}

func (r Repo) cacheName() string { return r.kind() + "s--" + strings.ReplaceAll(r.ID, "/", "--") }

// isInside reports whether a slash-separated name stays within its folder.
func isInside(name string) bool { return fs.ValidPath(name) && name != "." && filepath.IsLocal(name) }
