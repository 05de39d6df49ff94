package tokenizer

import (
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/ingot-build/ingot/tensor"
)

// byteRunes is GPT-2's alphabet: printable Latin-1 bytes stand for themselves,
// and the others take the code points from 256 on.
var byteRunes, runeBytes = func() (runes [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	spare := rune(256)
	for b := range runes {
		runes[b] = rune(b)
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			runes[b] = spare
			spare++
		}
		bytes[runes[b]] = byte(b)
	}
	return runes, bytes
}()

// byteLevel is byte-level BPE, as GPT-2, Llama 3 and Qwen use it.
type byteLevel struct {
	splitter   splitter
	wholeWords bool
	ids        map[string]int32
	byteIDs    [256]int32
	merges     map[[2]int32]rankedMerge
}

type rankedMerge struct{ rank, id int32 }

// A Merge joins two tokens into one.
type Merge struct{ Left, Right, Result int32 }

// Merges yields the merges in no fixed order. A SentencePiece vocabulary has none.
func (t *Tokenizer) Merges() iter.Seq[Merge] {
	return func(yield func(Merge) bool) {
		b, ok := t.algorithm.(*byteLevel)
		if !ok {
			return
		}
		for pair, merge := range b.merges {
			if pair[0] != none && pair[1] != none && !yield(Merge{pair[0], pair[1], merge.id}) {
				return
			}
		}
	}
}

func newByteLevel(metadata tensor.Metadata, ids map[string]int32) (*byteLevel, error) {
	pre, _ := tensor.Lookup[string](metadata, keyPre)
	splitter, wholeWords, err := newSplitter(pre)
	if err != nil {
		return nil, err
	}
	merges, _ := tensor.Lookup[[]string](metadata, keyMerges)
	b := &byteLevel{splitter: splitter, wholeWords: wholeWords, ids: ids, merges: make(map[[2]int32]rankedMerge, len(merges))}
	for value, r := range byteRunes {
		b.byteIDs[value] = lookup(ids, string(r))
	}
	for rank, merge := range merges {
		left, right, _ := strings.Cut(merge, " ")
		if id, ok := ids[left+right]; ok {
			b.merges[[2]int32{lookup(ids, left), lookup(ids, right)}] = rankedMerge{int32(rank), id}
		}
	}
	return b, nil
}

func (b *byteLevel) encode(e *encoding, text string, _ bool) {
	b.splitter.each(text, func(word string) {
		if ids, seen := e.words[word]; seen {
			e.ids = append(e.ids, ids...)
			return
		}
		start := len(e.ids)
		b.encodeWord(e, word)
		e.words[word] = e.ids[start:]
	})
}

func (b *byteLevel) encodeWord(e *encoding, word string) {
	if b.wholeWords {
		spelled := make([]byte, 0, 64)
		for i := range len(word) {
			spelled = utf8.AppendRune(spelled, byteRunes[word[i]])
		}
		if id, ok := b.ids[string(spelled)]; ok {
			e.ids = append(e.ids, id)
			return
		}
	}
	e.merger.reset()
	for i := range len(word) {
		// Some vocabularies lack a few control bytes, which transformers drops too.
		if id := b.byteIDs[word[i]]; id != none {
			e.merger.append(id, i, i+1)
		}
	}
	for _, s := range e.merger.merge(b.pair) {
		e.ids = append(e.ids, s.id)
	}
}

func (b *byteLevel) pair(left, right symbol) (int32, float64, bool) {
	merge, ok := b.merges[[2]int32{left.id, right.id}]
	return merge.id, float64(merge.rank), ok
}

func (*byteLevel) appendText(text []byte, token string) []byte {
	for _, r := range token {
		if b, ok := runeBytes[r]; ok {
			text = append(text, b)
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
	return text
}
