package tokenizer_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

const tinyRows = 2048

func convert(tb testing.TB, dir string, options tokenizer.Options) tensor.Metadata {
	tb.Helper()
	metadata, err := tokenizer.FromCheckpoint(fixture.Folder(tb, dir), options)
	fixture.Must(tb, err)
	return metadata
}

func build(tb testing.TB, metadata tensor.Metadata) *tokenizer.Tokenizer {
	tb.Helper()
	tok, err := tokenizer.New(metadata)
	fixture.Must(tb, err)
	return tok
}

func tinyMetadata(tb testing.TB) tensor.Metadata {
	tb.Helper()
	return convert(tb, fixture.Checkpoint(tb, "tiny-base"), tokenizer.Options{Rows: tinyRows})
}

func TestChatIDsEqualTransformers(t *testing.T) {
	tok := build(t, tinyMetadata(t))
	lines, err := os.ReadFile(fixture.Expected(t, "tiny-base.greedy.jsonl"))
	fixture.Must(t, err)
	for line := range bytes.Lines(lines) {
		var want struct {
			Prompt string
			IDs    []int32 `json:"prompt_ids"`
		}
		fixture.Must(t, json.Unmarshal(line, &want))
		got, err := tok.EncodeChat(tokenizer.UserChat(want.Prompt))
		fixture.Must(t, err)
		if diff := cmp.Diff(want.IDs, got); diff != "" {
			t.Errorf("%q: (-transformers +ingot)\n%s", want.Prompt, diff)
		}
		if text := tok.Decode(got); !strings.Contains(text, strings.TrimSpace(want.Prompt)) {
			t.Errorf("decoded %q, which lacks %q", text, want.Prompt)
		}
	}
}

func readFile(tb testing.TB, path string) string {
	tb.Helper()
	data, err := os.ReadFile(path)
	fixture.Must(tb, err)
	return string(data)
}

func writeFile(tb testing.TB, dir, name, content string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	fixture.Must(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func editJSON(tb testing.TB, dir, name string, edit func(map[string]any)) {
	tb.Helper()
	var value map[string]any
	fixture.Must(tb, json.Unmarshal([]byte(readFile(tb, filepath.Join(dir, name))), &value))
	edit(value)
	data, err := json.MarshalIndent(value, "", "  ")
	fixture.Must(tb, err)
	writeFile(tb, dir, name, string(data))
}

func TestEndOfGeneration(t *testing.T) {
	tok := build(t, tinyMetadata(t))
	if got := tok.Decode(tok.EndOfGeneration()); got != "<|im_end|><|endoftext|>" {
		t.Errorf("answers end at %q", got)
	}
}

func FuzzRoundTrip(f *testing.F) {
	metadata := tinyMetadata(f)
	metadata.Delete("tokenizer.ggml.normalizer.nfc")
	tok := build(f, metadata)
	for _, seed := range []string{"", "a  b\r\n\n 1", "<|im_start|><|im_", "\xff\xc3(é\xe2\x82 x", "👩‍💻I'LL", strings.Repeat("ab", 50000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := tok.Decode(tok.Encode(text)); got != text {
			t.Errorf("%q comes back as %q", text, got)
		}
	})
}

func TestSentencePieceMergesByScore(t *testing.T) {
	metadata := tensor.Metadata{
		{Key: "tokenizer.ggml.model", Value: "llama"},
		{Key: tokenizer.KeyTokens, Value: []string{"<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"}},
		{Key: "tokenizer.ggml.token_type", Value: []int32{3, 6, 6, 1, 1, 1, 1, 1, 1, 1}},
		{Key: "tokenizer.ggml.scores", Value: []float32{0, 0, 0, -9, -9, -9, -9, -2, -1, -3}},
		{Key: "tokenizer.ggml.bos_token_id", Value: uint32(0)},
	}
	tok := build(t, metadata)
	for text, want := range map[string][]int32{"abc": {0, 9, 8}, "ab é": {0, 3, 7, 3, 1, 2}, "a<s>a": {0, 9, 0, 9}} {
		if diff := cmp.Diff(want, tok.Encode(text)); diff != "" {
			t.Errorf("%q: (-want +got)\n%s", text, diff)
		}
	}
	if got := tok.Decode([]int32{9, 1, 2, 99}); got != " aé" {
		t.Errorf("decoded %q", got)
	}
}

// The wanted texts are jinja2's, with transformers' filters.
func TestTemplatesRenderAsInPython(t *testing.T) {
	chat := tokenizer.UserChat("hi")
	chat.Tools, chat.Thinking = []json.RawMessage{[]byte(`{"z": 1.0, "a": ["é<", null, true], "e": {}}`)}, new(false)
	metadata := tinyMetadata(t)
	for template, want := range map[string]string{
		`{{ tools[0]|tojson }}`:                                      `{"z": 1.0, "a": ["é<", null, true], "e": {}}`,
		`{{ tools[0].a | tojson(indent=1, ensure_ascii=true) }}`:     "[\n \"\\u00e9<\",\n null,\n true\n]",
		`{"t": {{tools[0].z}}}`:                                      `{"t": 1.0}`,
		`{{ tools[0] }}`:                                             `{'z': 1.0, 'a': ['é<', None, True], 'e': {}}`,
		`{{ "a|string }}" }} b|tojson`:                               `a|string }} b|tojson`,
		`{% raw %}{{ x|tojson }}{% endraw %}`:                        `{{ x|tojson }}`,
		"{{ enable_thinking is sameas false }}\r\n{{ eos_token }}\n": "True\n<|im_end|>",
		`{{ strftime_now("%d %b %Y") }}`:                             "15 Jan 2026",
		"{% for i in [1] %}\n\n{{ i }}{% endfor %}":                  "\n1",
		"{% for i in range(5, 0, -2) -%} \n{{ i }} {% endfor %}":     "5 3 1 ",
		"{% macro m(x) %}\n{{ x }} {%- endmacro -%} \n{{ m(1) }}":    "1",
	} {
		metadata.Set(tokenizer.KeyChatTemplate, template)
		if got, err := build(t, metadata).Render(chat); got != want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", template, got, err, want)
		}
	}
	metadata.Set(tokenizer.KeyChatTemplate, `{{ raise_exception("no tools") }}`)
	if _, err := build(t, metadata).Render(chat); err == nil || !strings.Contains(err.Error(), "no tools") {
		t.Errorf("a template's refusal gives %v", err)
	}
}

func TestEndlessTemplatesAreRefused(t *testing.T) {
	metadata := tinyMetadata(t)
	for template, want := range map[string]string{
		`{{ range(1000000000000) }}`:                      "range of over",
		`{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}`: "nests over",
		`{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}`: "steps",
	} {
		metadata.Set(tokenizer.KeyChatTemplate, template)
		_, err := build(t, metadata).Render(tokenizer.UserChat("hi"))
		fixture.WantError(t, err, "chat template", want)
	}
}
