package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// The metadata keys that other packages read or set.
const (
	KeyTokens       = "tokenizer.ggml.tokens"
	KeyChatTemplate = "tokenizer.chat_template"
)

const (
	keyPrefix        = "tokenizer.ggml."
	keyModel         = keyPrefix + "model"
	keyPre           = keyPrefix + "pre"
	keyTypes         = keyPrefix + "token_type"
	keyScores        = keyPrefix + "scores"
	keyMerges        = keyPrefix + "merges"
	keyAddBOS        = keyPrefix + "add_bos_token"
	keyAddEOS        = keyPrefix + "add_eos_token"
	keySpacePrefix   = keyPrefix + "add_space_prefix"
	keyNFC           = keyPrefix + "normalizer.nfc"
	keyPrependScheme = keyPrefix + "metaspace.prepend_scheme"
	keyCleanSpaces   = keyPrefix + "clean_spaces"
)

// The values of tokenizer.ggml.model.
const (
	modelByteLevel     = "gpt2"
	modelSentencePiece = "llama"
)

// The token types of GGUF, which are also SentencePiece's.
const (
	typeNormal int32 = iota + 1
	typeUnknown
	typeControl
	typeUserDefined
	typeUnused
	typeByte
)

// spaceMark stands for a space in SentencePiece vocabularies.
const spaceMark = "▁"

// maxTokens bounds what a hostile header can make us allocate.
const maxTokens = 1 << 24

// A role is a job that one token has, such as ending a text.
type role struct{ name, key string }

var roles = []role{
	{"bos", keyPrefix + "bos_token_id"},
	{"eos", keyPrefix + "eos_token_id"},
	{"unk", keyPrefix + "unknown_token_id"},
	{"sep", keyPrefix + "seperator_token_id"}, //nolint:misspell // GGUF spells it so.
	{"pad", keyPrefix + "padding_token_id"},
	{"mask", keyPrefix + "mask_token_id"},
}

// A vocabulary has one token for each row of the embedding.
type vocabulary struct {
	tokens []string
	types  []int32
	scores []float32
	// rowless holds the tokens whose id lies past the embedding.
	rowless map[int]string
}

func newVocabulary(rows int) *vocabulary {
	return &vocabulary{
		tokens: make([]string, rows), types: make([]int32, rows), scores: make([]float32, rows),
		rowless: map[int]string{},
	}
}

func (v *vocabulary) set(id int, token string, typ int32, score float32) {
	if id < 0 || id >= len(v.tokens) {
		v.rowless[id] = token
		return
	}
	v.tokens[id], v.types[id], v.scores[id] = token, typ, score
}

// add sets a token that was added after training.
func (v *vocabulary) add(token addedToken) {
	const score = -1000
	if token.Special || looksSpecial(token.Content) {
		v.set(token.ID, token.Content, typeControl, score)
		return
	}
	// Added tokens are matched in the raw text, where spaces are still spaces.
	v.set(token.ID, strings.ReplaceAll(token.Content, spaceMark, " "), typeUserDefined, score)
}

// looksSpecial catches the control tokens that publishers forget to flag.
func looksSpecial(token string) bool {
	switch token {
	case "<pad>", "<mask>", "<2mass>", "[@BOS@]":
		return true
	}
	within := func(prefix, suffix string) bool {
		return strings.HasPrefix(token, prefix) && strings.HasSuffix(token, suffix)
	}
	return within("<|", "|>") || within("<｜", "｜>") || within("<unused", ">")
}

// finish names the rows that no token has, and refuses tokens that have no row.
func (v *vocabulary) finish(metadata *tensor.Metadata) error {
	if len(v.rowless) > 0 {
		return fmt.Errorf("the embedding has %d rows, and the tokenizer has %d tokens without one: %s; use the tokenizer that the model was trained with, or resize the embedding",
			len(v.tokens), len(v.rowless), listTokens(v.rowless))
	}
	for id, typ := range v.types {
		if typ == 0 {
			v.set(id, "[PAD"+strconv.Itoa(id)+"]", typeUnused, -10000)
		}
	}
	metadata.Set(KeyTokens, v.tokens)
	if model, _ := tensor.Lookup[string](*metadata, keyModel); model == modelSentencePiece {
		metadata.Set(keyScores, v.scores)
	}
	metadata.Set(keyTypes, v.types)
	return nil
}

func listTokens(tokens map[int]string) string {
	const shown = 8
	var names []string
	for _, id := range slices.Sorted(maps.Keys(tokens)) {
		if len(names) == shown {
			names = append(names, "…")
			break
		}
		names = append(names, fmt.Sprintf("%q (id %d)", tokens[id], id))
	}
	return strings.Join(names, ", ")
}
