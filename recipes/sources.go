package recipes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes/internal/cache"
	"github.com/ingot-build/ingot/recipes/internal/stream"
	"github.com/ingot-build/ingot/tensor"
)

// A sourceFolder is a source that keeps account of what stages open.
type sourceFolder struct {
	tensor.Folder
	// origin is nil for one of builtinSources.
	origin *source.Source
	file   string
	// record lacks its Files.
	record manifest.Source

	mu    sync.Mutex
	files map[string]*sourceFile
	// frozen is set while a stage runs: its key is fixed by then.
	frozen bool

	converted *tensor.Model
	notes     []string
}

// unopened stands for prompts or text that only stages taken by digest read, and
// that whoever reproduces a build need not have.
type unopened string

func (u unopened) Name() string                     { return string(u) }
func (u unopened) List() ([]string, error)          { return nil, u.refusal() }
func (u unopened) Open(string) (tensor.File, error) { return nil, u.refusal() }

func (u unopened) refusal() error {
	return fmt.Errorf("the recipe reads %s, and by the manifest's receipts no stage needs it", string(u))
}

func (s *sourceFolder) isUnopened() bool {
	if s == nil {
		return false
	}
	_, ok := s.Folder.(unopened)
	return ok
}

// A sourceFile is an opened file of a source.
type sourceFile struct {
	*stream.Source
	folder *sourceFolder
	name   string
	// needed says that an output can depend on the file, which is then pinned.
	needed bool
	// sha256 is set once the bytes on this machine are known to have it.
	sha256 string
	// identity is the file's on disk when it was opened or downloaded; zero if it is elsewhere.
	identity cache.Identity
	settled  bool
}

// Open implements tensor.Folder.
func (s *sourceFolder) Open(name string) (tensor.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file, ok := s.files[name]; ok {
		return file.Source, nil
	}
	opened, err := s.Folder.Open(name)
	if err != nil {
		return nil, err
	}
	if s.frozen {
		return nil, fmt.Errorf("%s was not opened when its stage was planned", opened.Name())
	}
	file := &sourceFile{Source: stream.NewSource(opened), folder: s, name: name}
	// Of a shard that no tensor is taken from, only the header is read, and only
	// to check the model. A receipt beside a source is only checked too.
	file.needed = name == s.file || !file.isShard() && !strings.HasSuffix("."+path.Base(name), manifest.Suffix)
	s.files[name] = file
	return file.Source, file.identify()
}

func (f *sourceFile) currentIdentity() (cache.Identity, error) {
	if open, ok := f.File.(cache.Descriptor); ok {
		return cache.Identify(open)
	}
	if f.path() == "" {
		return cache.Identity{}, nil
	}
	return cache.IdentifyPath(f.path())
}

func (f *sourceFile) identify() (err error) {
	if f.identity == (cache.Identity{}) {
		f.identity, err = f.currentIdentity()
		f.settled = f.identity != cache.Identity{} && f.identity.Settled()
	}
	return err
}

// path is "" for a file that is built in or not downloaded.
func (f *sourceFile) path() string {
	if f.folder.origin == nil {
		return ""
	}
	return f.folder.origin.Path(f.name)
}

// listed is the digest that the Hub gives, or "".
func (f *sourceFile) listed() string {
	if f.folder.origin == nil {
		return ""
	}
	return f.folder.origin.Digest(f.name)
}

// known is the file's digest as far as it can be told without hashing, or "".
func (f *sourceFile) known() string { return cmp.Or(f.sha256, f.listed()) }

func (f *sourceFile) isShard() bool { return strings.EqualFold(path.Ext(f.name), ".safetensors") }

func (f *sourceFile) holdsWeights() bool {
	return f.isShard() || strings.EqualFold(path.Ext(f.name), ".gguf")
}

// checkUnchanged covers the reads that did not feed the file's digest, such as its header's.
func (f *sourceFile) checkUnchanged() error {
	if f.identity == (cache.Identity{}) {
		return nil
	}
	now, err := f.currentIdentity()
	if err == nil && now != f.identity {
		err = fmt.Errorf("%s changed during the build: build again when nothing writes to it", f.Name())
	}
	return err
}

// opened returns the files by name.
func (s *sourceFolder) opened() (files []*sourceFile) {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		files = append(files, s.files[name])
	}
	return files
}

// namesAmong names those of files that are the source's.
func (s *sourceFolder) namesAmong(files []*sourceFile) (names []string) {
	for _, file := range files {
		if file.folder == s {
			names = append(names, file.name)
		}
	}
	return names
}

func (s *sourceFolder) pinned() []*sourceFile {
	return slices.DeleteFunc(s.opened(), func(f *sourceFile) bool { return !f.needed })
}

// receipt returns the source's record, and whether every digest in it is known.
func (s *sourceFolder) receipt() (record manifest.Source, complete bool) {
	record, complete = s.record, true
	if s.isUnopened() {
		return record, complete
	}
	record.Files = []manifest.File{}
	for _, file := range s.pinned() {
		sum := file.known()
		complete = complete && sum != ""
		record.Files = append(record.Files, manifest.File{Name: file.name, Size: file.Size(), SHA256: sum})
	}
	return record, complete
}

func (s *sourceFolder) model() (model *tensor.Model, err error) {
	switch {
	case s.converted != nil:
	case s.file != "":
		s.converted, err = convert.Load(s, s.file)
	default:
		var checkpoint *convert.Checkpoint
		if checkpoint, err = convert.Open(s); err != nil {
			return nil, err
		}
		result, err := checkpoint.Convert(convert.Options{})
		if err != nil {
			return nil, err
		}
		s.converted, s.notes, s.record.Dropped = result.Model, result.Notes, result.Dropped
	}
	return s.converted, err
}

// openSource opens each source once, however many stages name it.
func (p *Plan) openSource(ctx context.Context, ref *Ref) (*sourceFolder, error) {
	base := ""
	if !ref.typed && p.recipe.path != "" {
		base = filepath.Dir(p.recipe.path)
	}
	key := ref.Name
	if parsed, err := source.Parse(key); err == nil && parsed.Path != "" && !filepath.IsAbs(key) {
		key = filepath.Join(base, key)
	}
	if known := p.bySpec[key]; known != nil {
		return known, nil
	}
	s := &sourceFolder{files: map[string]*sourceFile{}, record: manifest.Source{Name: ref.Name}}
	var err error
	if p.options.RecordedFiles != nil && p.options.Recorded.OnlyRunOn(ref.Name) {
		s.Folder = unopened(ref.Name)
	} else if open := builtinSource(ref.Name); open != nil {
		var in input
		in, err = open()
		s.Folder, s.file = in.Folder, in.File
	} else {
		err = p.openOrigin(ctx, s, ref.Name, base)
	}
	if err != nil {
		return nil, err
	}
	if p.options.Recorded != nil {
		recorded, ok := p.options.Recorded.Source(ref.Name)
		if !ok {
			return nil, errors.Join(fmt.Errorf("the manifest's recipe names %s, which is not among its sources", ref.Name), s.close())
		}
		s.record = recorded
	}
	// Two spellings of one repository are one source.
	if i := slices.IndexFunc(p.sources, func(other *sourceFolder) bool { return other.record.Name == s.record.Name }); i >= 0 {
		p.bySpec[key] = p.sources[i]
		return p.sources[i], s.close()
	}
	p.bySpec[key], p.sources = s, append(p.sources, s)
	return s, nil
}

func (p *Plan) openOrigin(ctx context.Context, s *sourceFolder, spec, base string) (err error) {
	if p.options.Open != nil {
		s.origin, err = p.options.Open(ctx, spec)
	} else {
		s.origin, err = source.Open(ctx, spec, base)
	}
	if err != nil {
		return err
	}
	ref, license := s.origin.Ref, s.origin.License
	s.Folder, s.file = s.origin, s.origin.File
	s.record = manifest.Source{Name: ref.String(), License: license.ID, LicenseName: license.Name, LicenseLink: license.Link}
	if ref.IsHub() {
		s.record.Repository, s.record.Commit = ref.Repo.String(), ref.Revision
	}
	if ref.Path != "" {
		s.record.Name, err = p.localName(filepath.Join(s.origin.Name(), s.file))
	}
	return err
}

// localName keeps a path's last element only, numbered if another source has it.
func (p *Plan) localName(location string) (string, error) {
	location, err := filepath.Abs(location)
	base := filepath.Base(location)
	name := "./" + base
	for n := 2; slices.ContainsFunc(p.sources, func(s *sourceFolder) bool { return s.record.Name == name }); n++ {
		name = fmt.Sprintf("./%d/%s", n, base)
	}
	return name, err
}

func (s *sourceFolder) close() error {
	if s.origin == nil {
		return nil
	}
	return s.origin.Close()
}
