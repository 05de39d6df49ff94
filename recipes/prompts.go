package recipes

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

func init() {
	for _, name := range append([]string{corpus.Mixed}, corpus.BuiltinClasses...) {
		builtinSources[name] = func() (input, error) { return builtinPrompts(name) }
	}
}

// builtinPrompts serves prompts as a file that a user could have written, which
// the manifest then pins like any other.
func builtinPrompts(name string) (input, error) {
	prompts, err := corpus.Builtin(name)
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	for i := 0; i < len(prompts) && err == nil; i++ {
		err = encoder.Encode(struct {
			Class string `json:"class"`
			tokenizer.Chat
		}{prompts[i].Class, prompts[i].Chat})
	}
	file := tensor.NewFile(name+".jsonl", data.Bytes())
	return input{oneFile{file, "builtin:" + name}, file.Name()}, err
}

// A oneFile is a folder that holds one file.
type oneFile struct {
	file tensor.File
	name string
}

func (f oneFile) Name() string            { return f.name }
func (f oneFile) List() ([]string, error) { return []string{f.file.Name()}, nil }

func (f oneFile) Open(name string) (tensor.File, error) {
	if name != f.file.Name() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return f.file, nil
}

// Path lets corpus find the prompts in subfolders.
func (s *sourceFolder) Path(name string) string {
	if s.origin == nil {
		return ""
	}
	return s.origin.Path(name)
}

// eagerPromptBytes is the most that planning reads to find faults before any work.
const eagerPromptBytes = 16 << 20

// prompts opens the files of prompts, and returns the function that reads them.
// With no refs it gives no prompts, which stands for the built-in ones.
func (p *planner) prompts(refs ...Ref) (read func() ([]corpus.Prompt, error), err error) {
	var inputs []input
	var size int64
	for _, ref := range refs {
		if ref.source.isUnopened() {
			continue
		}
		in, err := p.input(ref)
		if err != nil {
			return nil, err
		}
		names, err := corpus.PromptFiles(in.Folder, in.File)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file, err := in.Open(name)
			if err != nil {
				return nil, err
			}
			size += file.Size()
		}
		inputs = append(inputs, in)
	}
	read = sync.OnceValues(func() (all []corpus.Prompt, err error) {
		for _, in := range inputs {
			prompts, err := corpus.ReadPrompts(in.Folder, in.File)
			if err != nil {
				return nil, err
			}
			all = append(all, prompts...)
		}
		return all, nil
	})
	if size <= eagerPromptBytes {
		_, err = read()
	}
	return read, err
}

// corpus reads and merges corpora: files, or corpus stages.
func (p *planner) corpus(refs ...Ref) (*corpus.Corpus, error) {
	merged := &corpus.Corpus{}
	for _, ref := range refs {
		file, err := p.file(ref)
		if err != nil {
			return nil, err
		}
		part, err := corpus.Read(io.NewSectionReader(file, 0, file.Size()), file.Name())
		if err != nil {
			return nil, err
		}
		if err := merged.Merge(part); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
	}
	return merged, nil
}
