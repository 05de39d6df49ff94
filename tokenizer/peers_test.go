//go:build peers

package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

func readMetadata(tb testing.TB, path string) tensor.Metadata {
	tb.Helper()
	model, err := gguf.Open(fixture.Folder(tb, filepath.Dir(path)), filepath.Base(path))
	fixture.Must(tb, err)
	return model.Metadata
}

func vocabularyPath(tb testing.TB, name string) string {
	return filepath.Join(peers.LlamaSource(tb), "models", "ggml-vocab-"+name+".gguf")
}

// llama.cpp keeps real vocabularies with the ids that transformers gave for some texts.
func TestRealVocabularies(t *testing.T) {
	for _, name := range []string{"qwen35", "qwen2", "llama-bpe", "llama-spm", "gpt-2", "starcoder"} {
		t.Run(name, func(t *testing.T) {
			path := vocabularyPath(t, name)
			tok := build(t, readMetadata(t, path))
			texts := strings.Split(readFile(t, path+".inp"), "\n__ggml_vocab_test__\n")
			for i, line := range slices.Collect(strings.Lines(readFile(t, path+".out"))) {
				var got []string
				for _, id := range tok.EncodePart(texts[i]) {
					got = append(got, strconv.Itoa(int(id)))
				}
				if diff := cmp.Diff(strings.Fields(line), got, cmpopts.EquateEmpty()); diff != "" {
					t.Errorf("%q: (-transformers +ingot)\n%s", texts[i], diff)
				}
			}
		})
	}
}

type testChat struct {
	tokenizer.Chat
	Thinking *bool `json:"thinking"`
}

const testChats = `[
{"messages": [{"role": "user", "content": " Grüße, \"world\" <b>&\n"}]},
{"messages": [{"role": "user", "content": "Why?"}], "thinking": false},
{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}], "thinking": true},
{"messages": [{"role": "user", "content": "1+1"}, {"role": "assistant", "content": "<think>\nsum\n</think>\n\n2"}, {"role": "user", "content": "你好"}]},
{"messages": [{"role": "user", "content": "Weather?"}], "tools": TOOLS},
{"messages": [{"role": "user", "content": "Weather?"},
  {"role": "assistant", "content": "", "tool_calls": [{"id": "call12345", "type": "function",
    "function": {"name": "weather", "arguments": {"city": "Zürich", "days": 2.0, "hourly": true, "units": ["C", null]}}}]},
  {"role": "tool", "name": "weather", "tool_call_id": "call12345", "content": "{\"rain\": 0.5}"}], "tools": TOOLS, "thinking": false}
]`

const testTools = `[{"type": "function", "function": {"name": "weather", "description": "Today's <forecast> in °C",
 "parameters": {"type": "object", "required": ["city"], "properties": {
  "city": {"type": "string", "description": "A \"name\"", "enum": ["Zürich", "Bern"]},
  "days": {"type": "number", "description": "How many", "default": 1.0, "minimum": 1e-7}}}}}]`

func randomTexts() []string {
	parts := []string{
		" ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\u0085", "the", " The", "I'M", "'ll", "don't", "12345", "٣", "½", "...", "/*", "_",
		"é", "e\u0301", "ß", "İ", "你好", "こんにちは", "हिन्दी", "ไทย", "🙂", "👩‍💻", "\x00", "\x7f", "▁", "<|im_end|>", "<|im_", "</s>", "<think>",
	}
	random := rand.New(rand.NewPCG(1, 2))
	texts := make([]string, 2000)
	for i := range texts {
		for range random.IntN(12) {
			texts[i] += parts[random.IntN(len(parts))]
		}
	}
	return texts
}

func smolTokenizer(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json"} {
		writeFile(t, dir, name, readFile(t, filepath.Join(peers.Model(t, "SmolLM2-135M-Instruct"), name)))
	}
	return dir
}

func tokenizerKeys(metadata tensor.Metadata) map[string]any {
	keys := map[string]any{}
	for _, entry := range metadata {
		if strings.HasPrefix(entry.Key, "tokenizer.") {
			keys[entry.Key] = entry.Value
		}
	}
	return keys
}

func TestAgainstPython(t *testing.T) {
	smol, llama2, tiny := smolTokenizer(t), t.TempDir(), fixture.Checkpoint(t, "tiny-base")
	writeFile(t, llama2, "config.json", strings.Replace(readFile(t, filepath.Join(smol, "config.json")), "49152", "32004", 1))
	pieces := tokenizerKeys(readMetadata(t, vocabularyPath(t, "llama-spm")))
	paths, err := filepath.Glob(filepath.Join(peers.LlamaSource(t), "models", "templates", "*.jinja"))
	fixture.Must(t, err)
	var templates []string
	for _, path := range paths {
		templates = append(templates, readFile(t, path))
	}
	chats, texts := strings.ReplaceAll(testChats, "TOOLS", testTools), randomTexts()
	questions, err := json.Marshal(map[string]any{
		"llama2": llama2, "pieces": []any{pieces["tokenizer.ggml.tokens"], pieces["tokenizer.ggml.scores"], pieces["tokenizer.ggml.token_type"]},
		"convert": []string{smol, llama2}, "encode": []string{smol, llama2, tiny},
		"texts": texts, "templates": templates, "chats": json.RawMessage(chats),
	})
	fixture.Must(t, err)
	stdout, _ := peers.Run(t, peers.Python(t), "testdata/reference.py", peers.LlamaSource(t), writeFile(t, t.TempDir(), "questions.json", string(questions)))
	var answers struct{ IDs, Chats [][][]int32 }
	fixture.Must(t, json.Unmarshal(stdout, &answers))

	ours := []tensor.Metadata{
		convert(t, smol, tokenizer.Options{Rows: 49152, Architecture: "llama"}),
		convert(t, llama2, tokenizer.Options{Rows: 32004, Architecture: "llama"}),
		convert(t, tiny, tokenizer.Options{Rows: tinyRows}),
	}
	for i, dir := range []string{smol, llama2} {
		if diff := cmp.Diff(tokenizerKeys(readMetadata(t, filepath.Join(dir, "vocabulary.gguf"))), tokenizerKeys(ours[i])); diff != "" {
			t.Errorf("metadata %d: (-converter +ingot)\n%s", i, diff)
		}
	}
	// transformers orders Llama 2's merges its own way, which only tokenizer.json shows.
	fixture.Must(t, os.Remove(filepath.Join(llama2, "tokenizer.model")))
	ours[1] = convert(t, llama2, tokenizer.Options{Rows: 32004, Architecture: "llama"})
	for i, metadata := range ours {
		compareIDs(t, build(t, metadata), texts, answers.IDs[i])
	}
	for i, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { compareChats(t, ours[0], templates[i], chats, answers.Chats[i]) })
	}
}

func compareIDs(t *testing.T, tok *tokenizer.Tokenizer, texts []string, want [][]int32) {
	t.Helper()
	for i, text := range texts {
		if got := tok.Encode(text); !slices.Equal(got, want[i]) {
			t.Errorf("%d tokens: %q gives %v, transformers %v", tok.Size(), text, got, want[i])
			return
		}
	}
}

// otherTools lists the templates, all for architectures that our engine lacks,
// whose tools differ. In the Jinja library "~" joins 1.0 as 1, "safe" does not
// escape what is added to it, and "{%-" trims across a tag before it.
var otherTools = regexp.MustCompile(`GigaChat3|meetkai-functionary|IFM-K2`)

func compareChats(t *testing.T, metadata tensor.Metadata, template, chatsJSON string, want [][]int32) {
	var chats []testChat
	fixture.Must(t, json.Unmarshal([]byte(chatsJSON), &chats))
	metadata = slices.Clone(metadata)
	metadata.Set(tokenizer.KeyChatTemplate, template)
	tok := build(t, metadata)
	for i, chat := range chats {
		if want[i] == nil || len(chat.Tools) > 0 && otherTools.MatchString(t.Name()) {
			continue
		}
		chat.Chat.Thinking = chat.Thinking
		got, err := tok.EncodeChat(chat.Chat)
		if err != nil {
			t.Errorf("chat %d: %v", i, err)
		} else if !slices.Equal(got, want[i]) {
			t.Errorf("chat %d: (-transformers +ingot)\n%s", i, cmp.Diff(tok.Decode(want[i]), tok.Decode(got)))
		}
	}
}

// BenchmarkQwen35 uses the real vocabulary of 248,320 tokens, and this repository's files as text.
func BenchmarkQwen35(b *testing.B) {
	metadata := readMetadata(b, vocabularyPath(b, "qwen35"))
	keys, vocab := tokenizerKeys(metadata), map[string]int{}
	tokens := keys[tokenizer.KeyTokens].([]string)
	for id, token := range tokens {
		vocab[token] = id
	}
	var merges [][]string
	for _, merge := range keys["tokenizer.ggml.merges"].([]string) {
		merges = append(merges, strings.Fields(merge))
	}
	dir := fixture.Checkpoint(b, "tiny-base")
	editJSON(b, dir, "tokenizer.json", func(spec map[string]any) {
		spec["added_tokens"], spec["model"] = []any{}, map[string]any{"type": "BPE", "vocab": vocab, "merges": merges}
	})
	b.Run("FromCheckpoint", func(b *testing.B) {
		for b.Loop() {
			convert(b, dir, tokenizer.Options{Rows: len(tokens)})
		}
	})
	b.Run("New", func(b *testing.B) {
		for b.Loop() {
			build(b, metadata)
		}
	})
	var text string
	for _, pattern := range []string{"docs/*.md", "corpus/pack/*", "engine/*.go"} {
		paths, _ := filepath.Glob(fixture.Path(b, pattern))
		for _, path := range paths {
			text += readFile(b, path)
		}
	}
	b.Run("Encode", func(b *testing.B) {
		tok := build(b, metadata)
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			tok.Encode(text)
		}
	})
	b.Run("HuggingFace", func(b *testing.B) {
		stdout, _ := peers.Run(b, peers.Python(b), "testdata/speed.py", filepath.Join(dir, "tokenizer.json"), writeFile(b, dir, "text", text))
		var load, encode float64
		_, err := fmt.Sscan(string(stdout), &load, &encode)
		fixture.Must(b, err)
		b.ReportMetric(1000*load, "ms/load")
		b.ReportMetric(float64(len(text))/1e6/encode, "MB/s")
	})
}
