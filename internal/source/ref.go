package source

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ingot-build/ingot/internal/hub"
)

// A Ref is a source as users write it. Exactly one of Path, Builtin and Repo is set.
type Ref struct {
	// Path is a local folder or file.
	Path string
	// Builtin is the name after "builtin:".
	Builtin string

	Repo     hub.Repo
	Revision string
	// Match picks one file: by its name, or by a part of it that no other file has.
	Match string
}

// Parse reads a path, "builtin:name" or "hf:[datasets/]owner/repo[@revision][:file-substring]".
func Parse(spec string) (Ref, error) {
	if spec == "" || spec == "builtin:" {
		return Ref{}, errors.New("the source is empty: give a folder, a file or hf:owner/repo")
	}
	if name, ok := strings.CutPrefix(spec, "builtin:"); ok {
		return Ref{Builtin: name}, nil
	}
	rest, ok := strings.CutPrefix(spec, "hf:")
	if !ok {
		if strings.HasPrefix(spec, "https://") || strings.HasPrefix(spec, "http://") {
			return Ref{}, errors.New("a source is not an address: write hf:owner/repo[@revision][:file]")
		}
		return Ref{Path: spec}, nil
	}
	rest, match, hasMatch := strings.Cut(strings.TrimPrefix(rest, "//"), ":")
	name, revision, hasRevision := strings.Cut(rest, "@")
	if hasMatch && match == "" || hasRevision && revision == "" {
		return Ref{}, fmt.Errorf("%s: nothing follows @ or the last colon: write hf:owner/repo[@revision][:file]", spec)
	}
	repo, err := hub.ParseRepo(name)
	return Ref{Repo: repo, Revision: revision, Match: match}, err
}

// IsHub reports whether the source is a repository on the Hub.
func (r Ref) IsHub() bool { return r.Repo.ID != "" }

// String is the inverse of Parse.
func (r Ref) String() string {
	if r.Builtin != "" {
		return "builtin:" + r.Builtin
	}
	if !r.IsHub() {
		return r.Path
	}
	spec := "hf:" + r.Repo.String()
	if r.Revision != "" {
		spec += "@" + r.Revision
	}
	if r.Match != "" {
		spec += ":" + r.Match
	}
	return spec
}
