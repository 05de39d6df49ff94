package synth

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const chatTemplate = `{%- for m in messages %}{{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}`

const qwenSplit = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?LETTERS+|\p{N}| ?[^\s\p{L}MARKS\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

var controlTokens = []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}

// merges makes up n merges over the lower-case letters and a mark that starts a
// word. They do not depend on the seed, so checkpoints of one geometry share a vocabulary.
func merges(n int, wordStart string) (pairs [][2]string) {
	inner := strings.Split("etaoinshrdlcumwfgypbvkjxqz", "")
	all := append([]string{wordStart}, inner...)
	seen := make(map[string]bool, n)
	random := rand.New(rand.NewPCG(1, 1))
	early := func(tokens []string) string { return tokens[random.IntN(1+random.IntN(len(tokens)))] }
	for len(pairs) < n {
		left, right := early(all), early(inner)
		if random.IntN(4) == 0 {
			left = wordStart
		}
		if random.IntN(2) == 0 {
			right = early(inner[:26])
		}
		if token := left + right; len(token) <= 14 && !seen[token] {
			seen[token] = true
			pairs, all = append(pairs, [2]string{left, right}), append(all, token)
			if !strings.HasPrefix(token, wordStart) {
				inner = append(inner, token)
			}
		}
	}
	return pairs
}

// byteTokens are the characters that stand for the 256 bytes in byte-level BPE.
func byteTokens() (tokens []string) {
	for r := '!'; len(tokens) < 256; r++ {
		if r <= '~' || r > 0xA0 && r != 0xAD {
			tokens = append(tokens, string(r))
		}
	}
	return tokens
}

// putBPE adds a byte-level tokenizer with Qwen's split rule. Like the real ones,
// it is a little shorter than the embedding.
func putBPE(folder *Folder, rows int, architecture string) {
	pairs := merges(rows-rows/1024-256-len(controlTokens), "Ġ")
	tokens := byteTokens()
	var vocabulary, rules, added []string
	for _, pair := range pairs {
		tokens = append(tokens, pair[0]+pair[1])
		rules = append(rules, `"`+pair[0]+" "+pair[1]+`"`)
	}
	for id, token := range tokens {
		vocabulary = append(vocabulary, strconv.Quote(token)+":"+strconv.Itoa(id))
	}
	for i, token := range controlTokens {
		added = append(added, fmt.Sprintf(`{"id":%d,"content":%q,"single_word":false,"lstrip":false,"rstrip":false,"normalized":false,"special":true}`, len(tokens)+i, token))
	}
	letters := strings.NewReplacer("LETTERS", `\p{L}`, "MARKS", "")
	if strings.HasPrefix(architecture, "qwen35") {
		letters = strings.NewReplacer("LETTERS", `[\p{L}\p{M}]`, "MARKS", `\p{M}`)
	}
	const byteLevel = `{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":false,"use_regex":false}`
	folder.Put("tokenizer.json", fmt.Appendf(nil, `{"version":"1.0","added_tokens":[%s],"normalizer":{"type":"NFC"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":%q},"behavior":"Isolated","invert":false},%s]},
"post_processor":null,"decoder":%[3]s,"model":{"type":"BPE","vocab":{%s},"merges":[%s]}}`,
		strings.Join(added, ","), letters.Replace(qwenSplit), byteLevel, strings.Join(vocabulary, ","), strings.Join(rules, ",")))
	folder.Put("tokenizer_config.json", []byte(`{"tokenizer_class":"PreTrainedTokenizerFast","eos_token":"<|im_end|>","pad_token":"<|endoftext|>","add_bos_token":false}`))
	folder.Put("chat_template.jinja", []byte(chatTemplate))
}

// putSentencePiece adds a tokenizer.model with byte fallback, as Mistral and Gemma have.
func putSentencePiece(folder *Folder, rows int) {
	const normal, unknown, control, userDefined, oneByte = 1, 2, 3, 4, 6
	number := func(dst []byte, field protowire.Number, value uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), value)
	}
	bytes := func(dst []byte, field protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(dst, field, protowire.BytesType), value)
	}
	var model []byte
	count := 0
	add := func(kind uint64, pieces ...string) {
		for _, text := range pieces {
			piece := protowire.AppendTag(bytes(nil, 1, []byte(text)), 2, protowire.Fixed32Type)
			piece = protowire.AppendFixed32(piece, math.Float32bits(-float32(count)))
			model = bytes(model, 1, number(piece, 3, kind))
			count++
		}
	}
	add(unknown, "<unk>")
	add(control, "<s>", "</s>")
	add(userDefined, controlTokens[1:]...)
	for b := range 256 {
		add(oneByte, fmt.Sprintf("<0x%02X>", b))
	}
	add(normal, strings.Split("▁abcdefghijklmnopqrstuvwxyz", "")...)
	for _, pair := range merges(rows-count, "▁") {
		add(normal, pair[0]+pair[1])
	}
	const bpe, typeField, byteFallbackField = 2, 3, 35
	model = bytes(model, 2, number(number(nil, typeField, bpe), byteFallbackField, 1))
	folder.Put("tokenizer.model", bytes(model, 3, bytes(nil, 1, []byte("identity"))))
	folder.Put("tokenizer_config.json", []byte(`{"bos_token":"<s>","eos_token":"</s>","unk_token":"<unk>","add_bos_token":true}`))
	folder.Put("chat_template.jinja", []byte(chatTemplate))
}
