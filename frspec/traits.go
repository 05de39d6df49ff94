package frspec

import (
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ingot-build/ingot/tokenizer"
)

// traits sort a token into kinds by what the tokenizer alone knows: its spelling,
// its length, its id, and how much of its use went into longer tokens.
type traits [traitCount]uint8

const traitCount, traitValues = 4, 32

func traitsOf(t *tokenizer.Tokenizer) []traits {
	// BPE merges the most frequent pair first, so by Zipf's law an id tells how often
	// a token occurred when it was made. Later merges took occurrences away again.
	frequency := func(id int32) uint64 { return 1 << 40 / uint64(id+idOffset) }
	absorbed := make([]uint64, t.Size())
	for merge := range t.Merges() {
		absorbed[merge.Left] += frequency(merge.Result)
		absorbed[merge.Right] += frequency(merge.Result)
	}
	all := make([]traits, t.Size())
	for id := range int32(t.Size()) {
		text := t.Decode([]int32{id})
		length, _ := slices.BinarySearch([]int{2, 3, 5, 7, 10}, len(text))
		var quarters uint64
		if absorbed[id] > 0 {
			quarters = 1 + min(4*absorbed[id]/frequency(id), 4)
		}
		all[id] = traits{spelling(text), uint8(length), uint8(bits.Len32(uint32(id + 1))), uint8(quarters)}
	}
	return all
}

// The spellings of a token that continues a word. One that starts a word has the same again.
const (
	otherScript uint8 = iota
	lowerCase
	capitalized
	upperCase
	notLetters
	startsWord
)

func spelling(text string) (kind uint8) {
	text, spaced := strings.CutPrefix(text, " ")
	if spaced {
		kind = startsWord
	}
	const lower, upper = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	switch {
	case strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }):
		return kind + otherScript
	case text == "" || strings.Trim(text, lower+upper) != "":
		return kind + notLetters
	case !strings.ContainsAny(text, upper):
		return kind + lowerCase
	case len(text) > 1 && !strings.ContainsAny(text[1:], upper):
		return kind + capitalized
	}
	return kind + upperCase
}
