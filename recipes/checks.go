package recipes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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

// A need is the room that a build will take in a folder.
type need struct {
	dir   string
	bytes int64
}

// checkSpace compares what is still to be written and downloaded with the room on
// each disk. The files that outputs replace stay until the end, so they free nothing.
func (b *build) checkSpace(inputs []*sourceFile) error {
	taken := map[uint64]uint64{}
	for _, n := range append(b.downloadNeeds(inputs), b.outputNeed()) {
		for !isDir(n.dir) && n.dir != filepath.Dir(n.dir) {
			n.dir = filepath.Dir(n.dir)
		}
		disk, unknown := cache.IdentifyPath(n.dir)
		free, err := cache.FreeBytes(n.dir)
		if n.bytes <= 0 || unknown != nil || err != nil {
			continue
		}
		if taken[disk.Device] += uint64(n.bytes); taken[disk.Device] > free {
			return fmt.Errorf("outputs and downloads need %s on the disk of %s, which has %s free: make room, or choose another place with -o or HF_HOME",
				humanize.Bytes(taken[disk.Device]), n.dir, humanize.Bytes(free))
		}
	}
	return nil
}

func (b *build) outputNeed() need {
	n := need{dir: b.options.Dir}
	for _, s := range b.steps {
		if n.dir == "" || !s.written() || s.done {
			continue
		}
		for _, file := range s.files {
			if staged, _ := b.folder.stagingPath(file.Name); !hasSize(staged, file.Size) && b.builds(file) {
				n.bytes += file.Size
			}
		}
	}
	return n
}

func (b *build) downloadNeeds(inputs []*sourceFile) (needs []need) {
	for _, s := range b.sources {
		if s.origin == nil || s.origin.DownloadFolder() == "" {
			continue
		}
		n := need{s.origin.DownloadFolder(), s.origin.Missing(s.namesAmong(inputs))}
		entries, _ := os.ReadDir(n.dir)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".incomplete" {
				n.bytes -= info.Size()
			}
		}
		needs = append(needs, n)
	}
	return needs
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
