// Package corpus reads prompts, has a model answer them, and stores the answers
// for ranking, calibration and training.
package corpus

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/internal/digest"
)

// A Corpus is a model's answers. The zero value is empty.
type Corpus struct {
	Header
	Records []Record
	// Mass is nil unless it was collected for every record.
	Mass *Mass
}

// A Header says whose answers a corpus holds.
type Header struct {
	Model Identity `json:"model"`
	// Runs has one entry, unless corpora were merged.
	Runs []Run `json:"runs"`
}

// A Run is everything but the model and the budget that decides the records.
type Run struct {
	// Device is the kind of device that generated them, or Remote.
	Device string `json:"device"`
	// Prompts is a digest of the prompts and their classes.
	Prompts  string   `json:"prompts"`
	Settings Settings `json:"settings"`
	// Repeats lists the turns that gave the same answer as an earlier one.
	Repeats []int `json:"repeats,omitempty"`
}

// Settings say how prompts are asked. The zero value decodes up to 256 tokens
// greedily, under the chat template.
type Settings struct {
	MaxTokens int             `json:"max_tokens"`
	Sampling  engine.Sampling `json:"sampling"`
	Seed      uint64          `json:"seed,omitempty"`
	// Raw leaves the chat template out.
	Raw bool `json:"raw,omitempty"`
	// Thinking turns thinking on or off; nil leaves it to the template.
	Thinking *bool `json:"thinking,omitempty"`
	// Weights sets each class's share of the turns; a class left out has weight 1.
	// Without any, every prompt has the same share.
	Weights map[string]float64 `json:"weights,omitempty"`
	// HoldOut marks a tenth of the prompts. Their answers come on top of the budget.
	HoldOut bool `json:"hold_out,omitempty"`
}

// String returns the settings as they are stored.
func (s Settings) String() string {
	text, _ := json.Marshal(s)
	return string(text)
}

// DefaultMaxTokens is the longest answer unless Settings say otherwise.
const DefaultMaxTokens = 256

// A Record is one answer.
type Record struct {
	// Turn is the record's place in its run.
	Turn    int     `json:"turn"`
	Class   string  `json:"class"`
	HeldOut bool    `json:"held_out"`
	Prompt  []int32 `json:"prompt"`
	// Output ends with the stop token if the model ended it.
	Output []int32 `json:"output"`
}

// IDs returns the prompt followed by the output.
func (r Record) IDs() []int32 { return slices.Concat(r.Prompt, r.Output) }

// key is the same for records that differ only in their turn.
func (r Record) key() string {
	data := fmt.Appendf(nil, "%q %t %d ", r.Class, r.HeldOut, len(r.Prompt))
	for _, id := range r.IDs() {
		data = binary.AppendUvarint(data, uint64(id))
	}
	return digest.Bytes(data)
}

// Split returns the records that are not held out, and those that are.
func (c *Corpus) Split() (kept, heldOut []Record) {
	for _, record := range c.Records {
		if record.HeldOut {
			heldOut = append(heldOut, record)
		} else {
			kept = append(kept, record)
		}
	}
	return kept, heldOut
}

// Tokens counts the generated tokens of records.
func Tokens(records []Record) (n int) {
	for _, record := range records {
		n += len(record.Output)
	}
	return n
}

// Merge adds other's records and mass to c. If either lacks mass, so does the result.
func (c *Corpus) Merge(other *Corpus) error {
	if len(c.Runs) == 0 {
		*c = Corpus{Header{other.Model, slices.Clone(other.Runs)}, slices.Clone(other.Records), addMass(other.Mass)}
		return nil
	}
	if err := c.Model.Check(other.Model); err != nil {
		return fmt.Errorf("the corpora cannot be merged: %w", err)
	}
	known := map[string]bool{}
	for _, record := range c.Records {
		known[record.key()] = true
	}
	shared := 0
	for _, record := range other.Records {
		if known[record.key()] {
			shared++
		}
	}
	// Short answers can coincide. More than that means one run given twice.
	if shared > min(len(c.Records), len(other.Records))/2 {
		return errors.New("the corpora hold mostly the same answers, which would count twice: keep the larger, or mine each part from other prompts or with a temperature and its own seed")
	}
	c.Runs, c.Records = append(c.Runs, other.Runs...), append(c.Records, other.Records...)
	c.Mass = addMass(c.Mass, other.Mass)
	return nil
}

// Complete reports whether a run has reached a budget and left out no turn on the way.
func (c *Corpus) Complete(budget int) bool {
	kept, _ := c.Split()
	if len(c.Records) == 0 || Tokens(kept) < budget {
		return false
	}
	last := c.Records[len(c.Records)-1].Turn
	repeats, _ := slices.BinarySearch(c.Runs[0].Repeats, last)
	return len(c.Records)+repeats == last+1
}
