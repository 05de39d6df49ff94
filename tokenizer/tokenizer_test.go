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
