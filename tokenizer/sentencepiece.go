package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ingot-build/ingot/tensor"
)

// sentencePiece is SentencePiece's BPE with byte fallback, as Llama 2, Mistral
// and Gemma use it.
type sentencePiece struct {
	ids     map[string]int32
	scores  []float32
	byteIDs [256]int32
	// spacePrefix puts a space before a text; scheme is transformers' finer rule
	// for that, or empty.
	spacePrefix bool
	scheme      string
}

func newSentencePiece(t *Tokenizer, ids map[string]int32) (*sentencePiece, error) {
	s := &sentencePiece{ids: ids, spacePrefix: flag(t.metadata, keySpacePrefix, true)}
	s.scheme, _ = tensor.Lookup[string](t.metadata, keyPrependScheme)
	if s.scores, _ = tensor.Lookup[[]float32](t.metadata, keyScores); len(s.scores) != len(t.tokens) {
		return nil, fmt.Errorf("%s has %d entries for %d tokens", keyScores, len(s.scores), len(t.tokens))
	}
	for value := range s.byteIDs {
		s.byteIDs[value] = t.roleID("unk")
	}
	for id, token := range t.tokens {
		if value, ok := parseByteToken(token); ok && t.types[id] == typeByte {
			s.byteIDs[value] = int32(id)
		}
	}
	return s, nil
}

func (s *sentencePiece) needsSpace(text string, first bool) bool {
	if s.scheme == "" {
		return s.spacePrefix
	}
	return (s.scheme == "always" || s.scheme == "first" && first) && !strings.HasPrefix(text, spaceMark)
}

func (s *sentencePiece) encode(e *encoding, text string, first bool) {
	text = strings.ReplaceAll(text, " ", spaceMark)
	if s.needsSpace(text, first) {
		text = spaceMark + text
	}
	e.merger.reset()
	for start := 0; start < len(text); {
		_, size := utf8.DecodeRuneInString(text[start:])
		e.merger.append(lookup(s.ids, text[start:start+size]), start, start+size)
		start += size
	}
	pair := func(left, right symbol) (int32, float64, bool) {
		id, ok := s.ids[text[left.start:right.end]]
		return id, -float64(s.scores[id]), ok
	}
	for _, piece := range e.merger.merge(pair) {
		if piece.id != none {
			e.ids = append(e.ids, piece.id)
			continue
		}
		for i := piece.start; i < piece.end; i++ {
			if id := s.byteIDs[text[i]]; id != none {
				e.ids = append(e.ids, id)
			}
		}
	}
}

func (*sentencePiece) appendText(text []byte, token string) []byte {
	return append(text, strings.ReplaceAll(token, spaceMark, " ")...)
}
