package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/manifest"
)

// A locator opens a manifest's sources. The manifest chooses among pinned Hub
// commits and built-in data; a path on this machine comes from the user alone.
type locator struct {
	*manifest.Manifest
	// copies holds the user's folder or file for a source, by the source's name.
	copies map[string]string
}

// errNoCopy marks a source that was local to the build.
var errNoCopy = errors.New("it was a local folder or file: say where a copy is with --source")

// newLocator assigns the user's arguments, each "NAME=PATH" or "PATH", to sources.
func newLocator(m *manifest.Manifest, given []string) (*locator, error) {
	l := &locator{m, map[string]string{}}
	for _, argument := range given {
		name, location, named := strings.Cut(argument, "=")
		if _, err := os.Stat(argument); err == nil || !named {
			name, location = "", argument
		}
		if _, err := os.Stat(location); err != nil {
			return nil, fmt.Errorf("--source: %w", err)
		}
		found := l.candidates(name, location)
		if len(found) != 1 {
			return nil, fmt.Errorf("cannot tell which source %s is: write --source NAME=PATH, with one of %s", argument, manifest.Some(sourceNames(m.Sources)))
		}
		l.copies[found[0].Name] = location
	}
	return l, nil
}

func sourceNames(sources []manifest.Source) (names []string) {
	for _, s := range sources {
		names = append(names, s.Name)
	}
	return names
}

// candidates returns the sources that go by name, or without one by the path's
// last element, or else those whose files the path seems to hold.
func (l *locator) candidates(name, location string) []manifest.Source {
	keep := func(match func(manifest.Source) bool) []manifest.Source {
		return slices.DeleteFunc(slices.Clone(l.Sources), func(s manifest.Source) bool { return !match(s) })
	}
	if name != "" {
		return keep(func(s manifest.Source) bool { return goesBy(s, name) })
	}
	absolute, _ := filepath.Abs(location)
	if found := keep(func(s manifest.Source) bool { return goesBy(s, filepath.Base(absolute)) }); len(found) == 1 {
		return found
	}
	return keep(func(s manifest.Source) bool { return len(l.Sources) == 1 || seemsAt(s, location) })
}

func goesBy(s manifest.Source, name string) bool {
	unpinned, _, _ := strings.Cut(s.Name, "@")
	_, bare, _ := strings.Cut(unpinned, ":")
	return slices.Contains([]string{s.Name, unpinned, bare, path.Base(bare), path.Base(unpinned)}, name)
}

func seemsAt(s manifest.Source, location string) bool {
	if info, err := os.Stat(location); err == nil && !info.IsDir() {
		return slices.ContainsFunc(s.Files, func(file manifest.File) bool { return file.Size == info.Size() })
	}
	return !slices.ContainsFunc(s.Files, func(file manifest.File) bool {
		info, err := os.Stat(filepath.Join(location, file.Name))
		return err != nil || info.Size() != file.Size
	})
}

// open returns the source of that name.
func (l *locator) open(ctx context.Context, name string) (*source.Source, error) {
	if _, ok := l.Source(name); !ok {
		return nil, fmt.Errorf("the recipe reads %q, which the manifest does not pin", name)
	}
	ref, err := source.Parse(name)
	if err != nil {
		return nil, err
	}
	if ref.IsHub() && !hub.IsCommit(ref.Revision) {
		return nil, fmt.Errorf("source %s is not pinned to a commit", name)
	}
	var s *source.Source
	switch location := l.copies[name]; {
	case location != "":
		s, err = source.OpenCopy(ctx, ref, location)
	case ref.Path != "":
		err = errNoCopy
	default:
		s, err = source.Open(ctx, name, "")
	}
	if err != nil {
		return nil, fmt.Errorf("source %s: %w", name, err)
	}
	return s, nil
}
