package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/ardanlabs/jinja"
	"github.com/parquet-go/jsonlite"

	"github.com/ingot-build/ingot/tensor"
)

// A Chat is a conversation that the model is to answer. Messages and tools are
// objects in OpenAI's form, kept as JSON because templates print their keys in order.
type Chat struct {
	Messages []json.RawMessage `json:"messages"`
	Tools    []json.RawMessage `json:"tools,omitempty"`
	// Thinking is the template's enable_thinking; nil leaves its default.
	Thinking *bool `json:"-"`
}

// Message returns a message of plain text.
func Message(role, content string) json.RawMessage {
	return json.RawMessage(`{"role":` + jsonlite.Quote(role) + `,"content":` + jsonlite.Quote(content) + `}`)
}

// UserChat is a conversation of one user turn.
func UserChat(text string) Chat { return Chat{Messages: []json.RawMessage{Message("user", text)}} }

// ErrNoTemplate means that the model has no chat template.
var ErrNoTemplate = errors.New("the model has no chat template")

// HasTemplate reports whether the model has a chat template.
func (t *Tokenizer) HasTemplate() bool {
	_, ok := tensor.Lookup[string](t.metadata, KeyChatTemplate)
	return ok
}

// EncodeChat returns the ids that transformers' apply_chat_template gives with
// a generation prompt.
func (t *Tokenizer) EncodeChat(chat Chat) ([]int32, error) {
	text, err := t.Render(chat)
	if err != nil {
		return nil, err
	}
	return t.EncodePart(text), nil
}

// Render applies the chat template, ending with the opening of the answer.
func (t *Tokenizer) Render(chat Chat) (string, error) {
	compiled := t.template
	if len(chat.Tools) > 0 {
		compiled = t.toolTemplate
	}
	template, err := compiled()
	if err != nil {
		return "", err
	}
	values, err := t.templateValues(chat)
	if err != nil {
		return "", err
	}
	return template.render(values)
}

func (t *Tokenizer) templateValues(chat Chat) (values map[string]jinja.Value, err error) {
	values = pythonFunctions()
	maps.Copy(values, limitFunctions())
	values["add_generation_prompt"] = jinja.NewBool(true)
	values["documents"], values["tools"] = jinja.None(), jinja.None()
	if values["messages"], err = listValue(chat.Messages); err != nil {
		return nil, fmt.Errorf("messages: %w", err)
	}
	if len(chat.Tools) > 0 {
		if values["tools"], err = listValue(chat.Tools); err != nil {
			return nil, fmt.Errorf("tools: %w", err)
		}
	}
	if chat.Thinking != nil {
		values["enable_thinking"] = jinja.NewBool(*chat.Thinking)
	}
	for _, role := range roles {
		if id := t.id(role.key); id != none {
			values[role.name+"_token"] = jinja.NewString(t.tokens[id])
		}
	}
	return values, nil
}

type template struct{ compiled *jinja.Template }

// compile compiles the template under the first of keys that is there.
func (t *Tokenizer) compile(keys ...string) (*template, error) {
	for _, key := range keys {
		source, ok := tensor.Lookup[string](t.metadata, key)
		if !ok {
			continue
		}
		compiled, err := jinja.Compile(asInPython(source))
		if err != nil {
			return nil, fmt.Errorf("chat template: %w", err)
		}
		return &template{compiled}, nil
	}
	return nil, ErrNoTemplate
}

func (t *template) render(values map[string]jinja.Value) (text string, err error) {
	// The library panics on an operand of the wrong type, where Python raises.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("chat template: %v", cause)
		}
	}()
	if text, err = t.compiled.RenderValues(values); err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	return text, nil
}
