package frspec_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

func written(tb testing.TB, model *tensor.Model) string {
	tb.Helper()
	var data bytes.Buffer
	fixture.Must(tb, gguf.Write(&data, model))
	return data.String()
}

func TestContainerIsMemras(t *testing.T) {
	data := written(t, frspec.LowestIDs(32768).Model(tensor.I32))
	want := "GGUF\x03\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00" +
		"\x11\x00\x00\x00\x00\x00\x00\x00general.alignment\x04\x00\x00\x00\x20\x00\x00\x00" +
		"\x03\x00\x00\x00\x00\x00\x00\x00d2t\x01\x00\x00\x00\x00\x80\x00\x00\x00\x00\x00\x00\x1a\x00\x00\x00" + strings.Repeat("\x00", 12) +
		"\x00\x00\x00\x00\x01\x00\x00\x00"
	if len(data) != 131168 || !strings.HasPrefix(data, want) {
		t.Errorf("%d bytes that start with %q", len(data), data[:len(want)])
	}
}

func TestEveryFormReadsTheSame(t *testing.T) {
	want := frspec.Ranks{7, 0, 299, 12}
	for name, data := range map[string]string{
		"I32": written(t, want.Model(tensor.I32)), "I64": written(t, want.Model(tensor.I64)), "text": string(want.Text()),
		"Notepad": "\ufeff7\r\n\r\n 0\r\n299\t\r\n12", "UTF-16": "\xff\xfe7\x00\n\x000\x00\n\x002\x009\x009\x00\n\x001\x002\x00",
	} {
		got, err := frspec.ReadRanks(tensor.NewFile(name, []byte(data)), 300, 0)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got)\n%s", name, err, diff)
		}
	}
}

func TestBadRanks(t *testing.T) {
	for data, want := range map[string]string{
		"1\n\n2\n1\n":              "r: line 4: id 1 is a duplicate of line 1",
		"1\n300\n":                 "line 2: id 300 is outside the model's vocabulary of 300",
		"-1\n":                     "line 1: id -1 is outside",
		"1\n2.0\n":                 `line 2: "2.0" is not a token id`,
		"1\n2\n":                   "it ends at line 2 after 2 ids, and 3 are needed",
		"":                         "holds no ids",
		"PK\x03\x04":               "SGLang's form",
		"GGUF\x03\x00":             "cut short",
		strings.Repeat("1", 1<<17): "line 1: ",
		written(t, frspec.Ranks{5, 6, 5}.Model(tensor.I64)): "entry 3: id 5 is a duplicate of entry 1",
		written(t, frspec.LowestIDs(301).Model(tensor.I32)): "it ranks 301 ids, and the model has 300",
		written(t, &tensor.Model{}):                         "no d2t tensor",
	} {
		if _, err := frspec.ReadRanks(tensor.NewFile("r", []byte(data)), 300, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gives %v, want %q", data, err, want)
		}
	}
}
