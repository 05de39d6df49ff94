package calibrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tokenizer"
)

func counting(first, end int32) (ids []int32) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

func TestCuttingSamples(t *testing.T) {
	text := &Sample{Text: counting(0, 18), start: []int32{99}}
	chats := &Sample{Chats: []corpus.Record{{Prompt: counting(0, 2), Output: counting(2, 11)}, {Prompt: counting(11, 14), Output: counting(14, 16)}}}
	for name, c := range map[string]struct{ got, want [][]int32 }{
		"spread over the text":   {text.Calibration(8, 4), [][]int32{{99, 1, 2, 3}, {99, 9, 10, 11}}},
		"shorter than a context": {(&Sample{Text: counting(0, 3)}).Calibration(64, 16), [][]int32{{0, 1, 2}}},
		"chats":                  {chats.Calibration(64, 3), [][]int32{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}, {11, 12, 13}}},
	} {
		if diff := cmp.Diff(c.want, c.got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	for sample, want := range map[*Sample][]Stretch{text: {{0, 5, 8}, {1, 5, 8}}, chats: {{0, 2, 11}, {1, 3, 5}}} {
		if _, scored := sample.Evaluation(64, 8); !cmp.Equal(want, scored) {
			t.Errorf("scored %v, want %v", scored, want)
		}
	}
}

func TestReadSample(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	words, err := tokenizer.New(model.Metadata)
	fixture.Must(t, err)
	read := func(name, content string) (*Sample, error) {
		dir := t.TempDir()
		fixture.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
		return ReadSample(model, fixture.Folder(t, dir), name)
	}
	for _, content := range []string{"def f():\n    pass", "\uFEFFdef f():\r\n    pass\r\n\r\n"} {
		sample, err := read("wiki.raw", content)
		if fixture.Must(t, err); words.Decode(sample.Text) != "def f():\n    pass" {
			t.Errorf("%q was read as %q", content, words.Decode(sample.Text))
		}
	}
	sample, err := read("chats.JSONL", `{"messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]}`)
	fixture.Must(t, err)
	if chat := sample.Chats[0]; !strings.Contains(words.Decode(chat.Prompt), "user\nWhy?") || words.Decode(chat.Output) != "Because." {
		t.Errorf("the chat was read as %q and %q", words.Decode(chat.Prompt), words.Decode(chat.Output))
	}
	for message, file := range map[string][2]string{
		"holds no text":    {"empty.txt", " \n"},
		"save it as UTF-8": {"latin.txt", "caf\xE9"},
		"has no answer":    {"prompts.jsonl", `{"prompt": "Why?"}`},
	} {
		if _, err := read(file[0], file[1]); err == nil || !strings.Contains(err.Error(), message) || !strings.Contains(err.Error(), file[0]) {
			t.Errorf("got error %v, want one with %q and %q", err, file[0], message)
		}
	}
}
