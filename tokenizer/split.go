package tokenizer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
)

// splitRules says how text is cut into words before merging. Each pattern cuts
// the pieces that the one before it left.
type splitRules struct {
	// names are the values of tokenizer.ggml.pre for these rules; we write the first.
	names    []string
	patterns []string
	// wholeWords takes a word that is in the vocabulary without merging.
	wholeWords bool
}

const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordLead     = `[^\r\n\p{L}\p{N}]?`
	whitespace   = `\s*[\r\n]+|\s+(?!\S)|\s+`
	upperLetters = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerLetters = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWord    = wordLead + upperLetters + `*` + lowerLetters + `+`
	upperWord    = wordLead + upperLetters + `+` + lowerLetters + `*`

	patternGPT2   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	patternLlama3 = contractions + `|` + wordLead + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + whitespace
	patternQwen2  = contractions + `|` + wordLead + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + whitespace
	patternQwen35 = contractions + `|` + wordLead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + whitespace
	patternTekken = lowerWord + `|` + upperWord + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + whitespace
	patternGPT4o  = lowerWord + contractions + `?|` + upperWord + contractions + `?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + whitespace
)

var knownSplits = []splitRules{
	{names: []string{"qwen35"}, patterns: []string{patternQwen35}},
	{names: []string{"qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "megrez"}, patterns: []string{patternQwen2}},
	{names: []string{"llama-bpe", "llama3", "llama-v3", "lfm2", "glm4", "glm5"}, patterns: []string{patternLlama3}, wholeWords: true},
	{names: []string{"dbrx", "smaug-bpe", "chatglm-bpe"}, patterns: []string{patternLlama3}},
	{names: []string{"smollm", "starcoder", "refact", "command-r", "exaone"}, patterns: []string{`\p{N}`, patternGPT2}},
	{names: []string{"gpt-2", "phi-2", "mpt", "olmo", "exaone4"}, patterns: []string{patternGPT2}},
	{names: []string{"tekken", "pixtral"}, patterns: []string{patternTekken}, wholeWords: true},
	{names: []string{"gpt-4o", "llama4", "minimax-m2"}, patterns: []string{patternGPT4o}},
	{names: []string{"deepseek-v3", "hunyuan-dense"}, patterns: []string{
		`\p{N}{1,3}`,
		`[一-龥぀-ゟ゠-ヿ]+`,
		"[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|" + `[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|` + whitespace,
	}},
}

// recognizeSplit names a tokenizer by what it does to text, so a known pattern
// is accepted with any vocabulary and merges.
func recognizeSplit(s *spec) (string, error) {
	var patterns []string
	for _, step := range s.normalizer.flatten() {
		if step.Type != "NFC" {
			patterns = append(patterns, "normalizer "+step.Type)
		}
	}
	byteLevel := false
	for _, step := range s.preTokenizer.flatten() {
		byteLevel = byteLevel || step.Type == "ByteLevel"
		if pattern := step.splitPattern(); pattern != "" {
			patterns = append(patterns, pattern)
		}
	}
	name := ""
	for _, rules := range knownSplits {
		if byteLevel && slices.Equal(rules.patterns, patterns) && (name == "" || rules.wholeWords == s.model.IgnoreMerges) {
			name = rules.names[0]
		}
	}
	if name == "" {
		return "", fmt.Errorf("tokenizer.json has %w (%s)", ErrUnknownSplit, strings.Join(patterns, ", then "))
	}
	return name, nil
}

// splitPattern is the expression that a pre-tokenizer cuts text by, or a
// description of a step that no expression stands for.
func (s step) splitPattern() string {
	switch {
	case s.Type == "ByteLevel" && s.AddPrefixSpace:
		return "a leading space"
	case s.Type == "ByteLevel" && (s.UseRegex == nil || *s.UseRegex):
		return patternGPT2
	case s.Type == "ByteLevel":
		return ""
	case s.Type == "Digits" && s.IndividualDigits:
		return `\p{N}`
	case s.Type == "Split" && s.Pattern.Regex != "" && (s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert):
		return escapedNewlines.Replace(s.Pattern.Regex)
	}
	return strings.TrimSpace(s.Type + " " + s.Behavior)
}

var escapedNewlines = strings.NewReplacer("\r", `\r`, "\n", `\n`)

// A splitter is compiled splitRules.
type splitter []*regexp2.Regexp

func newSplitter(pre string) (s splitter, wholeWords bool, err error) {
	i := slices.IndexFunc(knownSplits, func(rules splitRules) bool { return slices.Contains(rules.names, pre) })
	if i < 0 {
		return nil, false, fmt.Errorf("%s is %q, %w that ingot cannot tokenize by", keyPre, pre, ErrUnknownSplit)
	}
	for _, pattern := range knownSplits[i].patterns {
		s = append(s, regexp2.MustCompile(pattern))
	}
	return s, knownSplits[i].wholeWords, nil
}

// each visits the words of text, which together are all of it.
func (s splitter) each(text string, visit func(word string)) {
	if text == "" {
		return
	}
	if len(s) == 0 {
		visit(text)
		return
	}
	// Only a timeout fails a match, and none is set.
	matches, _ := s[0].FindAllStringIndex(text, -1)
	end := 0
	for _, match := range matches {
		s[1:].each(text[end:match[0]], visit)
		s[1:].each(text[match[0]:match[1]], visit)
		end = match[1]
	}
	s[1:].each(text[end:], visit)
}
