package recipes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
)

// inputPaths lists the files on disk that the build reads.
func (b *build) inputPaths() (paths []string) {
	for _, s := range b.sources {
		for _, file := range s.opened() {
			paths = append(paths, file.path())
		}
	}
	return slices.DeleteFunc(append(paths, b.recipe.path), func(path string) bool { return path == "" })
}

// checkTargets refuses to replace an input, or anything that is not a file.
func (b *build) checkTargets(s *step) error {
	if s.work == nil || !s.written() {
		return nil
	}
	err := b.folder.checkTargets(s.names(), b.inputPaths())
	if err == nil && s.work.CheckFolder != nil && b.options.Dir != "" {
		err = s.work.CheckFolder(b.options.Dir)
	}
	return err
}

func (f *outputFolder) checkTargets(names, inputs []string) error {
	if f.dir == "" {
		return nil
	}
	for _, name := range names {
		path := f.finalPath(name)
		target, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
		case !target.Mode().IsRegular():
			return fmt.Errorf("%s is a folder or a device, not a file: choose another output", path)
		}
		for _, input := range inputs {
			if info, err := os.Stat(input); err == nil && os.SameFile(info, target) {
				return fmt.Errorf("the output %s is the input %s: choose another output", path, input)
			}
		}
	}
	return nil
}

// checkReceipts keeps a build from replacing another program's files of common names.
func (f *outputFolder) checkReceipts(inputs []string) error {
	if f.dir == "" || f.receipt != "" {
		return f.checkTargets([]string{f.receipt}, inputs)
	}
	names := []string{manifest.FileName, manifest.SumsName, manifest.TimingsName}
	if err := f.checkTargets(names, inputs); err != nil {
		return err
	}
	if file, err := os.Open(f.finalPath(manifest.FileName)); err == nil {
		defer func() { _ = file.Close() }()
		if m, err := manifest.Read(file); err == nil && m.Seal != "" {
			return nil
		}
	}
	for _, name := range names {
		if isRegular(f.finalPath(name)) {
			return fmt.Errorf("%s is damaged or not from ingot, and would be replaced: remove it or choose another folder", f.finalPath(name))
		}
	}
	return nil
}

// checkSpace compares the files still to be written with the room for them. The
// files that they replace stay until the end, so those free nothing.
func (b *build) checkSpace() error {
	if b.options.Dir == "" {
		return nil
	}
	var needed uint64
	for _, s := range b.steps {
		for _, file := range s.files {
			staged, _ := b.folder.stagingPath(file.Name)
			if s.written() && !s.done && !hasSize(staged, file.Size) && b.builds(file) {
				needed += uint64(file.Size)
			}
		}
	}
	if free, err := cache.FreeBytes(b.options.Dir); err == nil && free < needed {
		return fmt.Errorf("the outputs need %s and %s has %s free: make room or choose another folder",
			humanize.Bytes(needed), b.options.Dir, humanize.Bytes(free))
	}
	return nil
}
