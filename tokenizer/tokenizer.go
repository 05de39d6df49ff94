// Package tokenizer turns a checkpoint's tokenizer into GGUF metadata, and GGUF
// metadata into a tokenizer with chat templates.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/text/unicode/norm"

	"github.com/ingot-build/ingot/tensor"
)

// none stands for a token that the vocabulary lacks.
const none int32 = -1

// endMarkers are the control tokens that end a turn in some model family.
// Metadata has room for one, and chat models often use two.
var endMarkers = []string{
	"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<｜end▁of▁sentence｜>",
}

// A Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct {
	metadata  tensor.Metadata
	tokens    []string
	types     []int32
	algorithm algorithm
	added     addedTrie
	ends      []int32
	nfc       bool
	addBOS    bool

	template, toolTemplate func() (*template, error)
}

// An algorithm handles the text between added tokens.
type algorithm interface {
	// encode appends to e.ids; first says that no token comes before the text.
	encode(e *encoding, text string, first bool)
	appendText(text []byte, token string) []byte
}

// An encoding is the state of one call to Encode.
type encoding struct {
	ids    []int32
	words  map[string][]int32
	merger merger
}

// New builds the tokenizer that a GGUF file's metadata describes.
func New(metadata tensor.Metadata) (*Tokenizer, error) {
	t := &Tokenizer{metadata: metadata, nfc: flag(metadata, keyNFC, false)}
	t.tokens, _ = tensor.Lookup[[]string](metadata, KeyTokens)
	t.types, _ = tensor.Lookup[[]int32](metadata, keyTypes)
	if len(t.tokens) == 0 {
		return nil, errors.New("the model has no tokenizer")
	}
	if len(t.types) != len(t.tokens) {
		return nil, fmt.Errorf("%s has %d entries for %d tokens", keyTypes, len(t.types), len(t.tokens))
	}
	ids := t.index()
	var err error
	switch model, _ := tensor.Lookup[string](metadata, keyModel); model {
	case modelByteLevel:
		t.addBOS = flag(metadata, keyAddBOS, false)
		t.algorithm, err = newByteLevel(metadata, ids)
	case modelSentencePiece:
		t.addBOS = flag(metadata, keyAddBOS, true)
		t.algorithm, err = newSentencePiece(t, ids)
	default:
		err = fmt.Errorf("%s is %q, and ingot tokenizes only %q and %q", keyModel, model, modelByteLevel, modelSentencePiece)
	}
	if err != nil {
		return nil, err
	}
	t.template = sync.OnceValues(func() (*template, error) { return t.compile(KeyChatTemplate) })
	t.toolTemplate = sync.OnceValues(func() (*template, error) { return t.compile(KeyChatTemplate+".tool_use", KeyChatTemplate) })
	return t, nil
}

// index sorts the tokens into added ones, which are matched whole, and the
// ordinary ones that it returns.
func (t *Tokenizer) index() map[string]int32 {
	ids := make(map[string]int32, len(t.tokens))
	for id, token := range t.tokens {
		switch t.types[id] {
		case typeNormal:
			ids[token] = int32(id)
		case typeUserDefined:
			ids[token] = int32(id)
			t.added.insert(token, int32(id))
		case typeControl, typeUnknown:
			t.added.insert(token, int32(id))
			if slices.Contains(endMarkers, token) {
				t.ends = append(t.ends, int32(id))
			}
		}
	}
	for _, name := range []string{"eom", "eot", "eos"} {
		if id := t.id(keyPrefix + name + "_token_id"); id != none {
			t.ends = append([]int32{id}, slices.DeleteFunc(t.ends, func(other int32) bool { return other == id })...)
		}
	}
	return ids
}

// Size is the number of token ids.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// EndOfGeneration lists the ids that end an answer, the model's own EOS first.
func (t *Tokenizer) EndOfGeneration() []int32 { return slices.Clone(t.ends) }

// Encode tokenizes a whole text, adding the tokens that the model expects
// around one. As in transformers, a control token's text becomes that token.
func (t *Tokenizer) Encode(text string) []int32 {
	ids := t.EncodePart(text)
	if bos := t.roleID("bos"); t.addBOS && bos != none {
		ids = slices.Insert(ids, 0, bos)
	}
	if eos := t.roleID("eos"); flag(t.metadata, keyAddEOS, false) && eos != none {
		ids = append(ids, eos)
	}
	return ids
}

// EncodePart is Encode with no tokens added around the text.
func (t *Tokenizer) EncodePart(text string) []int32 {
	e := encoding{ids: make([]int32, 0, len(text)/3+1), words: map[string][]int32{}}
	for first := true; text != ""; first = false {
		before, id, after := t.added.cut(text)
		if t.nfc {
			before = norm.NFC.String(before)
		}
		if before != "" {
			t.algorithm.encode(&e, before, first)
		}
		if id != none {
			e.ids = append(e.ids, id)
		}
		text = after
	}
	return e.ids
}

// Decode joins the tokens' bytes, those of control tokens too, so a run of ids
// can be decoded piece by piece. An id outside the vocabulary gives nothing.
func (t *Tokenizer) Decode(ids []int32) string {
	var text []byte
	for _, id := range ids {
		if id < 0 || int(id) >= len(t.tokens) {
			continue
		}
		switch token := t.tokens[id]; t.types[id] {
		case typeNormal:
			text = t.algorithm.appendText(text, token)
		case typeByte:
			value, _ := parseByteToken(token)
			text = append(text, value)
		case typeUnused:
		default:
			text = append(text, token...)
		}
	}
	return string(text)
}

func (t *Tokenizer) roleID(name string) int32 {
	return t.id(roles[slices.IndexFunc(roles, func(r role) bool { return r.name == name })].key)
}

func (t *Tokenizer) id(key string) int32 {
	if id, ok := t.metadata.Int(key); ok && id >= 0 && id < len(t.tokens) {
		return int32(id)
	}
	return none
}

func lookup(ids map[string]int32, token string) int32 {
	if id, ok := ids[token]; ok {
		return id
	}
	return none
}

func flag(metadata tensor.Metadata, key string, fallback bool) bool {
	if value, ok := tensor.Lookup[bool](metadata, key); ok {
		return value
	}
	return fallback
}
