package corpus

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/internal/source"
)

// readFiles returns each prompt of a folder as "class chat".
func readFiles(t *testing.T, files map[string]string) ([]string, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		fixture.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		fixture.Must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	folder, err := source.Open(t.Context(), dir, "")
	fixture.Must(t, err)
	defer func() { fixture.Must(t, folder.Close()) }()
	prompts, err := ReadPrompts(folder, "")
	var described []string
	for _, prompt := range prompts {
		chat, err := json.Marshal(prompt.Chat)
		fixture.Must(t, err)
		described = append(described, prompt.Class+" "+string(chat))
	}
	return described, err
}

func asked(class, text string) string {
	return class + ` {"messages":[{"role":"user","content":"` + text + `"}]}`
}

func TestReadPrompts(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"folder": {
			map[string]string{
				"a.txt": "one\ntwo\n", "Code/deep/b.MD": "# 三", "empty.txt": " \n", "README.md": "about", ".git/x.txt": "no", "c.png": "no", "Math.jsonl": `"sum"`,
			},
			[]string{asked("code", "# 三"), asked("math", "sum"), asked("default", `one\ntwo`)},
		},
		"lines": {
			map[string]string{"p.jsonl": "\"a\"\n{\"Prompt\": \"b\", \"CLASS\": \"Chat \"}\n\"\"\n{\"instruction\": \"c\", \"input\": \"d\"}\n"},
			[]string{asked("p", "a"), asked("chat", "b"), asked("p", `c\n\nd`)},
		},
		"list": {
			map[string]string{"p.json": "[\n \"a\",\n {\"body\": {\"messages\": [{\"role\": \"user\", \"content\": \"b\"}]}}\n]\n"},
			[]string{asked("p", "a"), asked("p", "b")},
		},
		"bare messages": {
			map[string]string{"p.jsonl": `[{"role": "user", "content": [{"type": "text", "text": "a"}]}]` + "\n" + `[{"role": "USER", "content": "b"}]`},
			[]string{asked("p", "a"), asked("p", "b")},
		},
		"ShareGPT": {
			map[string]string{"p.json": `[{"system": "s", "tools": "[{\"z\": 1, \"a\": 2}]", "conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
				{"conversations": [{"from": "gpt", "value": "unasked"}]}]`},
			[]string{`p {"messages":[{"role":"system","content":"s"},{"role":"user","content":"a"}],"tools":[{"z":1,"a":2}]}`},
		},
		"tool calls": {
			map[string]string{"p.jsonl": `{"messages": [{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{\"z\": 1.0}"}}]},
				{"role": "tool", "content": "ok"}, {"role": "assistant", "content": "done"}]}`},
			[]string{`p {"messages":[{"role":"assistant","content":"","tool_calls":[{"function":{"name":"f","arguments":{"z":1.0}}}]},{"role":"tool","content":"ok"}]}`},
		},
	} {
		for form, save := range savedForms {
			files := map[string]string{}
			for file, content := range c.files {
				files[file] = save(content)
			}
			got, err := readFiles(t, files)
			if diff := cmp.Diff(c.want, got); diff != "" || err != nil {
				t.Errorf("%s, %s: %v (-want +got)\n%s", name, form, err, diff)
			}
		}
	}
}

var savedForms = map[string]func(string) string{
	"clean":   func(s string) string { return s },
	"Notepad": func(s string) string { return "\ufeff\r\n" + strings.ReplaceAll(s, "\n", "\r\n") + "\r\n\r\n" },
	"PowerShell": func(s string) string {
		data := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(s)) {
			data = append(data, byte(unit), byte(unit>>8))
		}
		return string(data)
	},
}

func TestReadParquet(t *testing.T) {
	type message struct {
		Role    string  `parquet:"role"`
		Content string  `parquet:"content"`
		Name    *string `parquet:"name,optional"`
	}
	type tool struct {
		Z string `parquet:"z"`
		A int    `parquet:"a"`
	}
	type row struct {
		Messages []message `parquet:"messages,list"`
		Tools    []tool    `parquet:"tools,list"`
		Category string    `parquet:"category"`
	}
	var data bytes.Buffer
	fixture.Must(t, parquet.Write(&data, []row{
		{[]message{{"user", "é", nil}, {"assistant", "b", nil}}, nil, "QA"},
		{[]message{{"user", "c", new("n")}}, []tool{{"t", 1}}, ""},
	}))
	got, err := readFiles(t, map[string]string{"data/train.parquet": data.String()})
	want := []string{asked("qa", "é"), `data {"messages":[{"role":"user","content":"c","name":"n"}],"tools":[{"z":"t","a":1}]}`}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v (-want +got)\n%s", err, diff)
	}
}

func TestHubDataset(t *testing.T) {
	hubtest.New(t).Use(t).Add("datasets/owner/asks", hubtest.Files{
		"README.md": []byte("# Asks"), "data/train.jsonl": []byte(`{"question": "a"}`), "data/test.jsonl": []byte(`{"question": "b"}`),
	})
	for spec, want := range map[string]int{"hf:datasets/owner/asks": 2, "hf:datasets/owner/asks:train": 1} {
		dataset, err := source.Open(t.Context(), spec, "")
		fixture.Must(t, err)
		if prompts, err := ReadPrompts(dataset, dataset.File); len(prompts) != want || err != nil {
			t.Errorf("%s gives %d prompts, %v", spec, len(prompts), err)
		}
		fixture.Must(t, dataset.Close())
	}
}

func TestBadPrompts(t *testing.T) {
	for _, c := range [][3]string{
		{"p.jsonl", "\"a\"\n\nplain text\n", "p.jsonl: line 3: "},
		{"p.jsonl", "\"a\"\n{\"title\": \"b\"}", "line 2: the object has a value in none of the fields"},
		{"p.json", "[\"a\",\n7]", "line 2: a prompt is a string or a list of messages, not 7"},
		{"p.json", `["a", "b"`, "must end where its list"},
		{"p.json", `["a"] ["b"]`, "must end where its list"},
		{"p.jsonl", `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, `message 1: it has a part of type "image_url"`},
		{"p.jsonl", `{"messages": ["a"]}`, `message 1 has no "role"`},
		{"p.jsonl", `{"prompt": "a", "tools": ` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}", "nested more than"},
		{"p.txt", "caf\xe9", "p.txt: it is not UTF-8"},
		{"p.parquet", "PAR1 cut", "p.parquet: "},
		{"p.txt", "\n", "holds no prompts"},
		{"p.csv", "a", "holds no .txt"},
	} {
		if _, err := readFiles(t, map[string]string{c[0]: c[1]}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s holding %.60q gives %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func FuzzParsePrompt(f *testing.F) {
	f.Add(`{"messages": [{"role": "user", "content": "a", "x": [{"arguments": "{}"}]}], "tools": "[1]"}`)
	f.Fuzz(func(t *testing.T, row string) {
		if !json.Valid([]byte(row)) {
			return
		}
		if prompt, err := parsePrompt(row); err == nil {
			if _, err := json.Marshal(prompt.Chat); err != nil {
				t.Errorf("%q gives a chat that is not JSON: %v", row, err)
			}
		}
	})
}

func TestBuiltinPromptsAreVaried(t *testing.T) {
	prompts, err := Builtin("Mixed")
	fixture.Must(t, err)
	// Prompts that were filled into a template would share their openings.
	openings, withTools := map[string]bool{}, 0
	for _, prompt := range prompts {
		text, err := prompt.rawText()
		fixture.Must(t, err)
		openings[text[:min(len(text), 32)]] = true
		withTools += min(len(prompt.Chat.Tools), 1)
	}
	if len(openings) < 600 || withTools < 50 {
		t.Errorf("%d distinct openings, %d prompts with tools", len(openings), withTools)
	}
}
