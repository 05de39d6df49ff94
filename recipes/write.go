package recipes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/recipes/internal/stream"
	"github.com/ingot-build/ingot/tensor"
)

// smallFile is the size up to which a file is hashed whenever its digest is needed.
const smallFile = 1 << 20

func pinnedFiles(sources []*sourceFolder) (files []*sourceFile) {
	for _, s := range sources {
		files = append(files, s.pinned()...)
	}
	return files
}

// write makes the planned files of steps in one pass, which also hashes inputs.
func (b *build) write(ctx context.Context, steps []*step, inputs []*sourceFile) error {
	if err := b.checkSpace(inputs); err != nil {
		return err
	}
	if err := b.fetch(ctx, inputs); err != nil {
		return err
	}
	if err := b.recall(inputs); err != nil {
		return err
	}
	var outputs []*stream.Output
	var names []string
	var finish []func() error
	for _, s := range steps {
		for _, file := range s.files {
			if !b.builds(file) {
				continue
			}
			output := &stream.Output{Layout: file.File}
			var target *atomicfile.File
			if b.stores(s) {
				var err error
				if target, err = b.folder.create(file.Name); err != nil {
					return err
				}
				defer target.Discard()
				output.Target = namedTarget{target, b.folder.finalPath(file.Name)}
			}
			outputs, names = append(outputs, output), append(names, file.Name)
			finish = append(finish, func() error {
				receipt := b.describe(s, file)
				measure(&receipt, output)
				s.outputs = append(s.outputs, receipt)
				if target == nil {
					return nil
				}
				return b.folder.keep(target, receipt.File)
			})
		}
	}
	label := passLabel(names)
	if err := b.pass(ctx, inputs, outputs, func(done, total int64) { b.options.Progress(label, Bytes, done, total) }); err != nil {
		return err
	}
	for _, do := range finish {
		if err := do(); err != nil {
			return err
		}
	}
	return nil
}

func passLabel(names []string) string {
	if len(names) > 2 {
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}

// A namedTarget reports its errors under the name that the user knows.
type namedTarget struct {
	*atomicfile.File
	path string
}

func (t namedTarget) WriteAt(data []byte, offset int64) (int, error) {
	n, err := t.File.WriteAt(data, offset)
	return n, writeError(t.path, err)
}

func (t namedTarget) Truncate(size int64) error { return writeError(t.path, t.File.Truncate(size)) }
func (t namedTarget) Sync() error               { return writeError(t.path, t.File.Sync()) }

func writeError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("writing %s: %w; earlier files are untouched", path, pathErr.Err)
	}
	return err
}

// pass runs the executor, and checks and remembers the digests that it found.
func (b *build) pass(ctx context.Context, files []*sourceFile, outputs []*stream.Output, progress func(done, total int64)) error {
	var inputs []*stream.Input
	for _, file := range files {
		inputs = append(inputs, &stream.Input{Source: file.Source, SHA256: file.sha256})
	}
	err := stream.Run(ctx, inputs, outputs, progress)
	for _, file := range files {
		if changed := file.checkUnchanged(); changed != nil {
			return changed
		}
	}
	if err != nil {
		return err
	}
	for i, file := range files {
		if err := b.learn(file, inputs[i].SHA256); err != nil {
			return err
		}
	}
	return b.checkSourceDigests()
}

func (b *build) learn(file *sourceFile, sha256 string) error {
	if listed := file.listed(); listed != "" && listed != sha256 {
		return fmt.Errorf("%s has sha256 %s, and the Hub lists %s: delete %s and build again", file.Name(), sha256, listed, file.path())
	}
	file.sha256 = sha256
	if file.settled && file.Size() > smallFile {
		b.cache.Remember(file.identity, sha256)
	}
	return nil
}

// recall fills in the digests that cost next to nothing: remembered ones, and
// those of files that are small or built in.
func (b *build) recall(files []*sourceFile) error {
	for _, file := range files {
		var sum string
		var err error
		switch {
		case file.sha256 != "":
		case file.settled && file.Size() > smallFile:
			sum = b.cache.Digest(file.identity)
		case file.Size() <= smallFile && file.listed() == "", strings.HasPrefix(file.folder.record.Name, "builtin:"):
			sum, err = hashFile(file)
		}
		if err == nil && sum != "" {
			err = b.learn(file, sum)
		}
		if err != nil {
			return err
		}
	}
	return b.checkSourceDigests()
}

func hashFile(file tensor.File) (string, error) {
	return digest.Reader(io.NewSectionReader(file, 0, file.Size()))
}

// hashSources makes the digests of sources known, if need be by a pass of its own.
func (b *build) hashSources(ctx context.Context, sources []*sourceFolder, progress ProgressFunc) error {
	files := pinnedFiles(sources)
	if err := b.recall(files); err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(f *sourceFile) bool { return f.known() != "" })
	if err := b.fetch(ctx, files); err != nil {
		return err
	}
	return b.pass(ctx, files, nil, func(done, total int64) { progress("hashing sources", Bytes, done, total) })
}

// checkSourceDigests compares the sources whose digests are known with what the recipe expects.
func (b *build) checkSourceDigests() error {
	for _, s := range b.steps {
		for _, in := range s.inputs {
			if in.SHA256 == "" || s.work == nil {
				continue
			}
			if record, complete := in.source.receipt(); complete && record.SHA256() != in.SHA256 {
				return fmt.Errorf("%s has sha256 %s, and stage %s expects %s", in.Name, record.SHA256(), s.ID, in.SHA256)
			}
		}
	}
	return nil
}

// fetch downloads the files that are on the Hub.
func (b *build) fetch(ctx context.Context, files []*sourceFile) error {
	for _, s := range b.sources {
		names := s.namesAmong(files)
		if s.origin == nil || len(names) == 0 {
			continue
		}
		var mu sync.Mutex
		var done int64
		total := s.origin.Missing(names)
		err := s.origin.Fetch(ctx, names, func(bytes int64) {
			mu.Lock()
			defer mu.Unlock()
			done += bytes
			b.options.Progress("downloading "+s.Name(), Bytes, done, total)
		})
		if err != nil {
			return err
		}
	}
	for _, file := range files {
		if err := file.identify(); err != nil {
			return err
		}
	}
	return nil
}
