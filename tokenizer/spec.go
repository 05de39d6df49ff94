package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/jsonlite"

	"github.com/ingot-build/ingot/tensor"
)

// A spec is tokenizer.json.
type spec struct {
	added                                   []addedToken
	normalizer, preTokenizer, postProcessor step
	model                                   struct {
		Type         string
		ByteFallback bool
		IgnoreMerges bool
	}
	vocab []vocabEntry
	// merges are in GGUF's form: the two halves joined by a space.
	merges []string
}

type vocabEntry struct {
	token string
	id    int
}

// A step is a normalizer, pre-tokenizer or post-processor.
type step struct {
	Type          string `json:"type"`
	Normalizers   []step `json:"normalizers"`
	PreTokenizers []step `json:"pretokenizers"`
	Processors    []step `json:"processors"`

	Pattern          struct{ Regex, String string } `json:"pattern"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	UseRegex         *bool                          `json:"use_regex"`
	AddPrefixSpace   bool                           `json:"add_prefix_space"`
	PrependScheme    string                         `json:"prepend_scheme"`
	Single           []templatePart                 `json:"single"`
	Pair             []templatePart                 `json:"pair"`
}

type templatePart struct{ SpecialToken, Sequence struct{ ID string } }

// flatten lists the steps of nested sequences in order.
func (s step) flatten() []step {
	if s.Type == "" {
		return nil
	}
	if s.Type != "Sequence" {
		return []step{s}
	}
	var steps []step
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

// readSpec returns nil if there is no tokenizer.json.
func readSpec(folder tensor.Folder, withVocabulary bool) (*spec, error) {
	text, found, err := readText(folder, "tokenizer.json")
	if !found {
		return nil, err
	}
	s, err := parseSpec(string(text), withVocabulary)
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json: %w", err)
	}
	return s, nil
}

// parseSpec streams the two long lists, which encoding/json would take several
// times as long over, and leaves it the small parts.
func parseSpec(text string, withVocabulary bool) (*spec, error) {
	s := &spec{}
	small := map[string]any{
		"added_tokens": &s.added, "normalizer": &s.normalizer,
		"pre_tokenizer": &s.preTokenizer, "post_processor": &s.postProcessor,
	}
	it := jsonlite.Iterate(text)
	if !it.Next() {
		return nil, cmp.Or(it.Err(), errors.New("the file is empty"))
	}
	err := eachField(it, func(key string) error {
		if key == "model" {
			return s.parseModel(it, withVocabulary)
		}
		return decodeField(it, small[key])
	})
	if err == nil && s.model.Type != "BPE" && withVocabulary && (s.model.Type != "" || s.merges == nil) {
		err = fmt.Errorf("its model is %q, and only BPE is supported", s.model.Type)
	}
	return s, err
}

func (s *spec) parseModel(it *jsonlite.Iterator, withVocabulary bool) error {
	small := map[string]any{
		"type": &s.model.Type, "byte_fallback": &s.model.ByteFallback,
		"ignore_merges": &s.model.IgnoreMerges,
	}
	return eachField(it, func(key string) error {
		switch {
		case key == "vocab" && withVocabulary && it.Kind() == jsonlite.Object:
			return eachField(it, func(token string) error {
				id, err := it.Int()
				s.vocab = append(s.vocab, vocabEntry{token, int(id)})
				return err
			})
		case key == "merges" && withVocabulary:
			s.merges = make([]string, 0, len(s.vocab))
			return eachElement(it, func() error { return s.parseMerge(it) })
		}
		return decodeField(it, small[key])
	})
}

// parseMerge reads "a b" or ["a", "b"].
func (s *spec) parseMerge(it *jsonlite.Iterator) error {
	if it.Kind() == jsonlite.String {
		merge, err := it.String()
		s.merges = append(s.merges, merge)
		return err
	}
	halves := make([]string, 0, 2)
	err := eachElement(it, func() error {
		half, err := it.String()
		halves = append(halves, strings.ReplaceAll(half, " ", "Ġ"))
		return err
	})
	if err != nil || len(halves) != 2 {
		return cmp.Or(err, fmt.Errorf("merge %d is not a pair", len(s.merges)+1))
	}
	s.merges = append(s.merges, halves[0]+" "+halves[1])
	return nil
}

func eachField(it *jsonlite.Iterator, visit func(key string) error) error {
	if it.Kind() != jsonlite.Object {
		return fmt.Errorf("%q is not an object", it.Key())
	}
	for key, err := range it.Object {
		if err == nil {
			err = visit(key)
		}
		if err != nil {
			return err
		}
	}
	return it.Err()
}

func eachElement(it *jsonlite.Iterator, visit func() error) error {
	if it.Kind() != jsonlite.Array {
		return errors.New("the merges are not a list of strings or pairs")
	}
	for _, err := range it.Array {
		if err == nil {
			err = visit()
		}
		if err != nil {
			return err
		}
	}
	return it.Err()
}

// decodeField skips the value if target is nil.
func decodeField(it *jsonlite.Iterator, target any) error {
	if target == nil {
		return nil
	}
	value, err := it.Value()
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(value.JSON()), target)
}

// surroundings reads from the post-processor which token leads a text, and
// whether "bos", "eos" and "sep" are added. A role that is absent is left to
// the configuration.
func (s *spec) surroundings(eos string) (leading string, adds map[string]bool) {
	adds = map[string]bool{}
	for _, step := range s.postProcessor.flatten() {
		switch step.Type {
		case "ByteLevel":
			if len(adds) == 0 {
				adds["bos"], adds["eos"] = false, false
			}
		case "TemplateProcessing":
			var trailing string
			if len(step.Single) > 1 {
				leading, trailing = step.Single[0].SpecialToken.ID, step.Single[len(step.Single)-1].SpecialToken.ID
			}
			if leading != "" {
				adds["bos"] = true
			}
			if trailing != "" {
				adds["eos"] = true
			}
			first := slices.IndexFunc(step.Pair, func(p templatePart) bool { return p.Sequence.ID == "A" })
			if first >= 0 && first+1 < len(step.Pair) && step.Pair[first+1].SpecialToken.ID != "" {
				adds["sep"] = trailing == "" && step.Pair[first+1].SpecialToken.ID == eos
			}
		}
	}
	return leading, adds
}

// fill sets every token of tokenizer.json, and those that only the
// configuration adds.
func (v *vocabulary) fill(s *spec, config *config) {
	special := config.specialTokens()
	for _, entry := range s.vocab {
		typ := typeNormal
		if special[entry.token] {
			typ = typeControl
		}
		v.set(entry.id, entry.token, typ, 0)
	}
	for _, token := range slices.Concat(s.added, config.addedTokens()) {
		token.Special = token.Special || special[token.Content]
		v.add(token)
	}
}

func (v *vocabulary) readByteLevel(s *spec, config *config, pre string, metadata *tensor.Metadata) (err error) {
	if pre == "" {
		if pre, err = recognizeSplit(s); err != nil {
			return err
		}
	}
	metadata.Set(keyModel, modelByteLevel)
	metadata.Set(keyPre, pre)
	v.fill(s, config)
	return nil
}

// readFallbackBPE reads a SentencePiece vocabulary that is published only as
// tokenizer.json. Scores follow the order of the merges: the upstream converter
// gives all tokens one score, with which text splits into other tokens.
func (v *vocabulary) readFallbackBPE(s *spec, config *config) {
	v.fill(s, config)
	ranks := make(map[string]int, len(s.merges))
	for rank, merge := range slices.Backward(s.merges) {
		ranks[strings.Replace(merge, " ", "", 1)] = rank
	}
	for id, token := range v.tokens {
		if _, isByte := parseByteToken(token); isByte {
			v.types[id] = typeByte
		} else if rank, merged := ranks[token]; merged {
			v.scores[id] = -float32(rank)
		} else {
			v.scores[id] = -float32(len(s.merges))
		}
	}
}

// parseByteToken reads a token such as "<0x0A>".
func parseByteToken(token string) (byte, bool) {
	if len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	value, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(value), err == nil
}
