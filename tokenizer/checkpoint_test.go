package tokenizer_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

func wantValue[T any](t *testing.T, metadata tensor.Metadata, key string, want T) {
	t.Helper()
	got, _ := tensor.Lookup[T](metadata, key)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s: (-want +got)\n%s", key, diff)
	}
}

func TestShortTokenizerIsPadded(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	editJSON(t, dir, "tokenizer_config.json", func(config map[string]any) {
		config["added_tokens_decoder"] = map[string]any{"2048": map[string]any{"content": "<audio>"}}
	})
	metadata := convert(t, dir, tokenizer.Options{Rows: tinyRows + 2})
	tokens, _ := tensor.Lookup[[]string](metadata, tokenizer.KeyTokens)
	types, _ := tensor.Lookup[[]int32](metadata, "tokenizer.ggml.token_type")
	got := []any{tokens[tinyRows:], types[tinyRows:], types[2030]}
	if diff := cmp.Diff([]any{[]string{"<audio>", "[PAD2049]"}, []int32{4, 5}, int32(3)}, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	wantValue(t, metadata, "tokenizer.ggml.eos_token_id", uint32(2032))
	wantValue(t, metadata, tokenizer.KeyChatTemplate, readFile(t, filepath.Join(dir, "chat_template.jinja")))
}

func TestSplitIsKnownByItsRules(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	spec := readFile(t, filepath.Join(dir, "tokenizer.json"))
	wantValue(t, convert(t, dir, tokenizer.Options{}), "tokenizer.ggml.pre", "qwen35")

	writeFile(t, dir, "tokenizer.json", strings.NewReplacer(`[\\p{L}\\p{M}]`, `\\p{L}`, `\\p{M}`, ``).Replace(spec))
	wantValue(t, convert(t, dir, tokenizer.Options{}), "tokenizer.ggml.pre", "qwen2")

	writeFile(t, dir, "tokenizer.json", strings.Replace(spec, `|\\p{N}|`, `|\\p{N}{2}|`, 1))
	if _, err := tokenizer.FromCheckpoint(fixture.Folder(t, dir), tokenizer.Options{}); !errors.Is(err, tokenizer.ErrUnknownSplit) {
		t.Errorf("an unknown pattern gives %v", err)
	}
	wantValue(t, convert(t, dir, tokenizer.Options{Pre: "jais"}), "tokenizer.ggml.pre", "jais")
}

func TestFilesSavedOnWindows(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	want := convert(t, dir, tokenizer.Options{})
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		writeFile(t, dir, name, "\ufeff"+strings.ReplaceAll(readFile(t, filepath.Join(dir, name)), "\n", "\r\n"))
	}
	if diff := cmp.Diff(want, convert(t, dir, tokenizer.Options{})); diff != "" {
		t.Errorf("(-clean +saved)\n%s", diff)
	}
}

func TestNamedTemplates(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	fixture.Must(t, os.Remove(filepath.Join(dir, "chat_template.jinja")))
	writeFile(t, dir, "tokenizer_config.json", `{"chat_template": [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]}`)
	metadata := convert(t, dir, tokenizer.Options{})
	wantValue(t, metadata, "tokenizer.chat_templates", []string{"tool_use"})
	tok, chat := build(t, metadata), tokenizer.UserChat("hi")
	for _, want := range []string{"plain", "tools"} {
		if got, err := tok.Render(chat); got != want || err != nil {
			t.Errorf("rendered %q, %v; want %q", got, err, want)
		}
		chat.Tools = append(chat.Tools, []byte("{}"))
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		file, content string
		rows          int
		want          string
	}{
		{"notes", "", 2031, `has 2031 rows, and the tokenizer has 4 tokens without one: "<|im_start|>" (id 2031)`},
		{"tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", tinyRows, "git lfs pull"},
		{"tokenizer.model", "version https://git-lfs.github.com/spec/v1\n", tinyRows, "git lfs pull"},
		{"tokenizer.json", `{"model": {"type": "BPE", "vocab": {"a": 0`, tinyRows, "tokenizer.json: "},
		{"tokenizer.json", `{"model": {"type": "Unigram", "vocab": []}}`, tinyRows, "only BPE"},
		{"tokenizer.json", `{"model": {"merges": [["a"]]}}`, tinyRows, "merge 1 is not a pair"},
		{"tokenizer.model", "\x0a\x09ab", tinyRows, "tokenizer.model: "},
		{"tokenizer_config.json", "{", tinyRows, "tokenizer_config.json: "},
	} {
		dir := fixture.Checkpoint(t, "tiny-base")
		writeFile(t, dir, c.file, c.content)
		if _, err := tokenizer.FromCheckpoint(fixture.Folder(t, dir), tokenizer.Options{Rows: c.rows}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s holding %q gives %v, want %q", c.file, c.content, err, c.want)
		}
	}
}

func FuzzFromCheckpoint(f *testing.F) {
	f.Add(`{"model": {"type": "BPE", "byte_fallback": true, "vocab": {"a": 0, "<0x41>": 1, "aa": 2}, "merges": [["a", "a"]]}}`, "")
	f.Add("{}", "\x0a\x08\x0a\x01a\x15\x00\x00\x80\xbf\x12\x02\x18\x02")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, spec, pieces string) {
		writeFile(t, dir, "tokenizer.json", spec)
		writeFile(t, dir, "tokenizer.model", pieces)
		if metadata, err := tokenizer.FromCheckpoint(fixture.Folder(t, dir), tokenizer.Options{Rows: 8}); err == nil {
			if tok := build(t, metadata); tok.Size() != 8 {
				t.Errorf("%d tokens for 8 rows", tok.Size())
			}
		}
	})
}
