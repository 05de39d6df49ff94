package corpus

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/parquet-go/jsonlite"
	"golang.org/x/text/unicode/norm"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/tokenizer"
)

// A Prompt is one thing to ask a model.
type Prompt struct {
	// Name says where the prompt came from, for messages.
	Name string
	// Class groups prompts for weighting and for evidence.
	Class string
	Chat  tokenizer.Chat
	// Raw asks for the text to be continued as it is, whatever the settings say.
	Raw bool
	// Answer is the reply that the source gave to the chat, if any. Generating ignores it.
	Answer string
}

// key identifies a prompt by its content alone.
func (p Prompt) key() string {
	h := digest.New()
	for _, part := range slices.Concat(p.Chat.Messages, p.Chat.Tools) {
		h.Write(norm.NFC.Bytes(part))
	}
	return digest.Hex(h)
}

// rawText is the prompt without a template: the contents of its messages.
func (p Prompt) rawText() (string, error) {
	var contents []string
	for _, message := range p.Chat.Messages {
		parsed, err := jsonlite.Parse(string(message))
		if err != nil {
			return "", err
		}
		contents = append(contents, stringField(parsed, "content"))
	}
	return strings.Join(contents, "\n\n"), nil
}

// Encode returns the ids that the model is given for the prompt. A model that
// has no chat template gets the bare text.
func (p Prompt) Encode(t *tokenizer.Tokenizer, settings Settings) (ids []int32, err error) {
	if p.Raw || settings.Raw || !t.HasTemplate() {
		var text string
		text, err = p.rawText()
		ids = t.Encode(text)
	} else {
		p.Chat.Thinking = settings.Thinking
		ids, err = t.EncodeChat(p.Chat)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	return ids, nil
}

// In a file of the pack, a string is a prompt and a list sets the tools of the
// prompts after it. The prompts are model-written.
//
//go:embed pack/*.jsonl
var pack embed.FS

// Mixed names the whole built-in pack.
const Mixed = "mixed"

// BuiltinClasses are the parts of the built-in pack.
var BuiltinClasses = []string{"agentic", "chat", "code", "multilingual", "reasoning", "writing"}

// Builtin returns the built-in prompts: Mixed, or one class of them.
func Builtin(name string) ([]Prompt, error) {
	var prompts []Prompt
	for _, class := range BuiltinClasses {
		if strings.EqualFold(name, Mixed) || strings.EqualFold(name, class) {
			some, err := readClass(class)
			if err != nil {
				return nil, err
			}
			prompts = append(prompts, some...)
		}
	}
	if prompts == nil {
		return nil, fmt.Errorf("no built-in prompts are called %q: use %s or %s", name, strings.Join(BuiltinClasses, ", "), Mixed)
	}
	return prompts, nil
}

// DocumentsClass is the class of Documents. It is no part of Mixed.
const DocumentsClass = "documents"

// Documents returns the first lines of many kinds of document, for a model to go on
// with. They draw out what its answers seldom show, but its users paste in.
func Documents() ([]Prompt, error) { return readClass(DocumentsClass) }

func readClass(class string) (prompts []Prompt, err error) {
	data, err := pack.ReadFile("pack/" + class + ".jsonl")
	if err != nil {
		return nil, err
	}
	var tools []json.RawMessage
	for i, line := range slices.Collect(bytes.Lines(data)) {
		var text string
		if line[0] == '[' {
			tools = nil
			err = json.Unmarshal(line, &tools)
		} else if err = json.Unmarshal(line, &text); err == nil {
			prompt := Prompt{Name: fmt.Sprintf("builtin:%s:%d", class, i+1), Class: class, Chat: tokenizer.UserChat(text), Raw: class == DocumentsClass}
			prompt.Chat.Tools = tools
			prompts = append(prompts, prompt)
		}
		if err != nil {
			return nil, err
		}
	}
	return prompts, nil
}
