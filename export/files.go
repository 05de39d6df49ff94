package export

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/layout"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// A File is a planned file of the checkpoint's folder.
type File = safetensors.Shard

var (
	// companion matches the files that serving needs beside weights and config.
	companion = regexp.MustCompile(`^((tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab|tekken|chat_template|generation_config|\w*processor_config)\.json` +
		`|tokenizer\.model|merges\.txt|chat_template\.jinja)$`)
	vocabulary = regexp.MustCompile(`^((tokenizer|vocab|tekken)\.json|tokenizer\.model)$`)
	// overriding matches the other files that a loader may take in place of the export's own.
	overriding = regexp.MustCompile(`^(model[^/]*\.safetensors|(hf_quant|adapter)_config\.json)$`)
)

func (p *Plan) readCompanions(folder tensor.Folder) error {
	names, err := folder.List()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, vocabulary.MatchString) {
		return fmt.Errorf("%s has no tokenizer, which serving needs: copy the tokenizer's files from the model that this one was made from", folder.Name())
	}
	for _, name := range names {
		if !companion.MatchString(name) && !source.IsLicense(name) {
			continue
		}
		data, err := tensor.ReadFile(folder, name)
		if err != nil {
			return err
		}
		p.companions = append(p.companions, dataFile(name, data))
	}
	p.sourceConfig, err = tensor.ReadFile(folder, convert.ConfigName)
	return err
}

func dataFile(name string, data []byte) File { return File{Name: name, File: layout.Data(data)} }

// Files plans the folder, config.json first. A shard passes shardBytes only to keep
// one module whole.
func (p *Plan) Files(shardBytes int64) ([]File, error) {
	var groups [][]tensor.Tensor
	var room int64
	for _, unit := range p.units() {
		if groups == nil || tensor.TotalBytes(unit) > room {
			groups, room = append(groups, nil), shardBytes
		}
		groups[len(groups)-1], room = append(groups[len(groups)-1], unit...), room-tensor.TotalBytes(unit)
	}
	shards, index, err := safetensors.PlanShards(groups)
	if err != nil {
		return nil, err
	}
	config, err := p.config()
	return slices.Concat([]File{dataFile(convert.ConfigName, config), dataFile(safetensors.IndexName, index)}, shards, p.companions), err
}

// CheckFolder refuses to put files where a loader would mix them with another
// checkpoint's: transformers prefers model.safetensors to an index, and a leftover
// chat template to the tokenizer's. Unless an earlier build made the folder, it
// also refuses to replace another config.
func CheckFolder(folder tensor.Folder, files []File, built bool) error {
	names, err := folder.List()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !built && slices.Contains(names, convert.ConfigName) {
		if old, _ := tensor.ReadFile(folder, convert.ConfigName); !bytes.Equal(old, files[0].Header) {
			return fmt.Errorf("%s holds a %s that ingot did not write, and would replace: choose another folder", folder.Name(), convert.ConfigName)
		}
	}
	strays := slices.DeleteFunc(names, func(name string) bool {
		return !companion.MatchString(name) && !overriding.MatchString(name) || slices.ContainsFunc(files, func(f File) bool { return f.Name == name })
	})
	return convert.Complain(folder.Name()+" holds files that are no part of this export, and that a loader would mix with it; remove them or choose another folder", strays)
}
