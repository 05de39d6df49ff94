package frspec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// A Receipt is what the manifest says about mined ranks.
type Receipt struct {
	Model  corpus.Identity `json:"model"`
	Method Method          `json:"method"`
	Top    int             `json:"top"`
	// These count what was ranked, without what was held out.
	Tokens   int `json:"tokens"`
	Distinct int `json:"distinct"`
	Answers  int `json:"answers"`
	Prompts  int `json:"prompts"`
	// Evidence is nil if nothing was held out.
	Evidence *Evidence `json:"evidence,omitempty"`
}

// Mine ranks a corpus of model's, keeps the first top ids and measures them.
func Mine(ctx context.Context, c *corpus.Corpus, model *tensor.Model, method Method, top int) (Ranks, *Receipt, error) {
	ranks, err := Rank(ctx, c, model, method)
	if err != nil {
		return nil, nil, err
	}
	kept, _ := c.Split()
	receipt := &Receipt{
		Model: c.Model, Method: method, Top: top, Tokens: corpus.Tokens(kept), Answers: len(kept),
		Evidence: Measure(c, ranks, top, model),
	}
	for _, count := range countOutputs(kept, len(ranks)) {
		receipt.Distinct += min(count, 1)
	}
	prompts := map[string]bool{}
	for _, record := range kept {
		prompts[string(Ranks(record.Prompt).Text())] = true
	}
	receipt.Prompts = len(prompts)
	return ranks[:top], receipt, nil
}

// Notes returns the receipt as lines for people.
func (r *Receipt) Notes() []string {
	notes := []string{fmt.Sprintf("top %d of %d by %s, from %d tokens (%d distinct) in %d answers to %d prompts",
		r.Top, r.Model.Vocabulary, r.Method, r.Tokens, r.Distinct, r.Answers, r.Prompts)}
	if r.Tokens < TokensPerRank*r.Top {
		notes = append(notes, fmt.Sprintf("that is fewer than %d tokens for each rank, so the last ranks are guesses", TokensPerRank))
	}
	e := r.Evidence
	if e == nil {
		return append(notes, "no answer was held out, so coverage is unknown: give more prompts or more tokens")
	}
	notes = append(notes, "held-out coverage: "+e.String())
	for _, class := range e.Classes {
		notes = append(notes, fmt.Sprintf("  %s: %s", class.Class, class.Coverage))
	}
	var curve []string
	for _, point := range e.Curve {
		if isPowerOfTwo := point.Top&(point.Top-1) == 0; isPowerOfTwo && point.Top < r.Model.Vocabulary {
			curve = append(curve, fmt.Sprintf("%d %.1f%%", point.Top, 100*point.Covered))
		}
	}
	return append(notes, "coverage by N: "+strings.Join(curve, ", "), fmt.Sprintf("recommended N: %d", e.Recommended))
}

// TokensPerRank is the smallest sound budget, as a multiple of the ranks to keep.
const TokensPerRank = 4

func (c Coverage) String() string {
	return fmt.Sprintf("%.1f%% of %d tokens (counts %.1f%%, lowest ids %.1f%%)", 100*c.Covered, c.Tokens, 100*c.ByCounts, 100*c.ByID)
}

// CheckModel refuses ranks that were mined from another model than identity's.
// anyWeights accepts another model that has the same vocabulary.
func CheckModel(identity, minedFrom corpus.Identity, anyWeights bool) error {
	err := identity.Check(minedFrom)
	switch other := errors.Is(err, corpus.ErrOtherModel); {
	case err == nil || other && anyWeights:
		return nil
	case other:
		return fmt.Errorf("the ranks were not mined from this model: %w; mine them again, or pass --any-model (any_model: true in a recipe)", err)
	}
	return fmt.Errorf("the ranks were not mined from this model: %w; mine them again", err)
}

// OpenOptions say which ranks are acceptable.
type OpenOptions struct {
	// Top, if set, takes that many from the start.
	Top int
	// AnyModel accepts ranks of another model that has the same vocabulary.
	AnyModel bool
}

// Open reads the ranks in a folder's file for model. If a manifest beside the
// file lists it, the model must be the one that the manifest names.
func Open(folder tensor.Folder, name string, model *tensor.Model, options OpenOptions) (Ranks, error) {
	if name == "" {
		return nil, fmt.Errorf("%s is a folder: name the ranks file in it", folder.Name())
	}
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	identity, err := corpus.Identify(model)
	if err != nil {
		return nil, err
	}
	if receipt := findReceipt(folder, name, file); receipt != nil {
		if err := CheckModel(identity, receipt.Model, options.AnyModel); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
	}
	return ReadRanks(file, identity.Vocabulary, options.Top)
}

// maxRanksBytes is above any ranks file. A larger file is a draft with a d2t in it.
const maxRanksBytes = 256 << 20

// findReceipt goes by the file's digest. Ranks are valid without a receipt, so
// one that is absent or unreadable is passed over.
func findReceipt(folder tensor.Folder, name string, file tensor.File) *Receipt {
	if file.Size() > maxRanksBytes {
		return nil
	}
	sum, err := digest.Reader(io.NewSectionReader(file, 0, file.Size()))
	if err != nil {
		return nil
	}
	for _, candidate := range []string{strings.TrimSuffix(name, TextSuffix) + manifest.Suffix, path.Join(path.Dir(name), manifest.FileName)} {
		stored, err := folder.Open(candidate)
		if err != nil {
			continue
		}
		m, err := manifest.Read(io.NewSectionReader(stored, 0, stored.Size()))
		if err != nil {
			continue
		}
		for _, output := range m.Outputs {
			var receipt Receipt
			if stage, _ := m.Stage(output.Stage); output.SHA256 == sum && stage.Kind == "ranks" && json.Unmarshal(stage.Results, &receipt) == nil {
				return &receipt
			}
		}
	}
	return nil
}
