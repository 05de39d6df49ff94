package graft

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// A Donor is what a graft needs of the source of a head.
type Donor struct {
	// Stored is the head in a checkpoint's layout, or nil for a GGUF.
	Stored []tensor.Tensor
	// model has the donor's metadata and at least its head's tensors.
	model *tensor.Model
	// census is in GGUF's layout. For a checkpoint, the config supplies the
	// shapes of the tensors whose shards were left alone.
	census Census
	// names lists all the tensors of a donor that is in safetensors form.
	names []string
}

// DonorOf returns a model in GGUF's layout as a donor.
func DonorOf(model *tensor.Model) *Donor { return &Donor{model: model, census: OfModel(model)} }

// OpenDonor opens a folder's named file, or for an empty name the whole folder.
// Of a checkpoint it opens only the shards that hold the head. Safetensors with
// no config are taken for a head of trunk's geometry, and checked by shape.
func OpenDonor(folder tensor.Folder, file string, trunk *tensor.Model) (*Donor, error) {
	source := Source{folder, file}
	if source.isGGUF() {
		model, err := convert.Load(folder, file)
		if err != nil {
			return nil, err
		}
		return DonorOf(model), nil
	}
	config, err := donorConfig(folder, file, trunk)
	if err != nil {
		return nil, err
	}
	tensors, unread, err := source.stored(func(name string) bool { return convert.PartOf(name) == convert.Head })
	if err != nil {
		return nil, err
	}
	donor := &Donor{names: unread}
	for _, t := range tensors {
		donor.names = append(donor.names, t.Name)
	}
	head := (&convert.Checkpoint{Tensors: tensors}).Part(convert.Head)
	if head == nil {
		return nil, fmt.Errorf("%w among its %d tensors (none is named mtp.*); choose a donor that has one", ErrNoHead, len(donor.names))
	}
	donor.Stored = head
	if donor.model, err = config.ConvertHead(head); err != nil {
		return nil, err
	}
	donor.census = OfModel(donor.model)
	if config.Vocabulary == 0 {
		return donor, donor.readConvention(source)
	}
	donor.census = slices.Concat(expected(config.TrunkWeights()), donor.census)
	return donor, donor.readVocabulary(folder, config, trunk)
}

// ConventionKey is where a head's safetensors header names the engine.Convention
// that it was trained under.
const ConventionKey = "hidden_states"

func (d *Donor) readConvention(source Source) error {
	if source.File == "" {
		return nil
	}
	stored, err := source.Model()
	if err != nil {
		return err
	}
	if convention, ok := tensor.Lookup[string](stored.Metadata, ConventionKey); ok {
		d.model.Metadata.Set(engine.ConventionKey, convention)
	}
	return nil
}

func donorConfig(folder tensor.Folder, file string, trunk *tensor.Model) (*convert.Config, error) {
	if file == "" {
		names, err := folder.List()
		if err != nil {
			return nil, err
		}
		if slices.Contains(names, convert.ConfigName) || slices.Contains(names, "adapter_config.json") || !slices.ContainsFunc(names, safetensors.IsFile) {
			return convert.ReadConfig(folder)
		}
	}
	return convert.HeadConfig(trunk)
}

// readVocabulary adds the donor's tokens to its metadata, if it has a tokenizer.
func (d *Donor) readVocabulary(folder tensor.Folder, config *convert.Config, trunk *tensor.Model) error {
	if _, err := folder.Open("tokenizer.json"); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	pre, _ := tensor.Lookup[string](trunk.Metadata, "tokenizer.ggml.pre")
	vocabulary, err := tokenizer.FromCheckpoint(folder, tokenizer.Options{Rows: int(config.Vocabulary), Architecture: config.Architecture(), Pre: pre})
	d.model.Metadata = append(d.model.Metadata, vocabulary...)
	return err
}

// A Tally is a census by name alone, which an index can give without its shards.
type Tally struct {
	Trunk     int      `json:"trunk_tensors"`
	Donor     int      `json:"donor_tensors"`
	OnlyTrunk []string `json:"only_in_trunk"`
	OnlyDonor []string `json:"only_in_donor"`
}

// Tally compares the donor's tensors with the trunk's: as stored, if both are in
// safetensors form, and otherwise in GGUF's layout. trunkStored may be nil.
func (d *Donor) Tally(trunk *tensor.Model, trunkStored []tensor.Tensor) Tally {
	ours, theirs := OfModel(trunk), d.census
	if trunkStored != nil && d.names != nil {
		ours, theirs = OfCheckpoint(trunkStored), nil
		for _, name := range d.names {
			theirs = append(theirs, Entry{Name: convert.ShortName(name)})
		}
	}
	names := func(census Census) []string {
		sorted := make([]string, len(census))
		for i, e := range census {
			sorted[i] = e.Name
		}
		slices.Sort(sorted)
		return sorted
	}
	comparison := Compare(ours, theirs)
	return Tally{len(ours), len(theirs), names(comparison.OnlyA), names(comparison.OnlyB)}
}

// expected lists the GGUF names and shapes of weights.
func expected(weights []convert.Weight) (census Census) {
	for _, w := range weights {
		if !w.Optional {
			census = append(census, Entry{Name: w.GGUF, Part: convert.PartOf(w.Name), Shape: w.Shape})
		}
	}
	return census
}
