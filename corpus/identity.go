package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// An Identity tells models apart.
type Identity struct {
	// Digest is the receipt's digest of the exact model; it may be empty.
	Digest string `json:"digest,omitempty"`
	// Vocabulary is the number of tokens, and Tokens their digest.
	Vocabulary int    `json:"vocabulary"`
	Tokens     string `json:"tokens"`
	// Norms is a digest of the trunk's norm weights, before any smoothing. Quantizing and
	// grafting keep them, and a full fine-tune moves them.
	Norms string `json:"norms,omitempty"`
}

// Identify reads a model's identity, all but its Digest.
func Identify(model *tensor.Model) (Identity, error) {
	tokens, _ := tensor.Lookup[[]string](model.Metadata, tokenizer.KeyTokens)
	if len(tokens) == 0 {
		return Identity{}, errors.New("the model has no tokenizer")
	}
	identity := Identity{Vocabulary: len(tokens), Tokens: digest.Bytes([]byte(strings.Join(tokens, "\x00")))}
	trunk, _ := model.Blocks()
	var norms []byte
	for _, name := range []string{"output_norm.weight", tensor.BlockName(0, "attn_norm.weight"), tensor.BlockName(trunk-1, "attn_norm.weight")} {
		if norm, ok := model.Tensor(name); ok {
			norm, err := quantize.Unsmoothed(model, norm)
			if err != nil {
				return Identity{}, err
			}
			data, err := norm.ReadAll()
			if err != nil {
				return Identity{}, err
			}
			norms = append(norms, data...)
		}
	}
	if norms != nil {
		identity.Norms = digest.Bytes(norms)
	}
	return identity, nil
}

// ErrOtherModel means that two models share a vocabulary and not their weights.
var ErrOtherModel = errors.New("it is another model")

// Check accepts other if it is the same model in any quantization, or if only the
// tokenizer of one of them is known and that is the same.
func (i Identity) Check(other Identity) error {
	switch {
	case i.Vocabulary != other.Vocabulary:
		return fmt.Errorf("one vocabulary has %d tokens and the other %d", i.Vocabulary, other.Vocabulary)
	case i.Tokens != other.Tokens:
		return errors.New("the vocabularies have different tokens")
	case i.Norms == "" || other.Norms == "" || i.Norms == other.Norms:
		return nil
	}
	return fmt.Errorf("%w, with other weights (sha256 %.12s)", ErrOtherModel, cmp.Or(other.Digest, other.Norms))
}
