package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/parquet-go/jsonlite"

	"github.com/ingot-build/ingot/tokenizer"
)

// The fields that hold a conversation and a prompt's text, best first.
var (
	conversationFields = []string{"messages", "conversations", "conversation"}
	textFields         = []string{"prompt", "instruction", "question", "problem", "text"}
)

// roleNames maps ShareGPT's speakers to OpenAI's roles.
var roleNames = map[string]string{
	"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant", "model": "assistant",
	"function_call": "assistant", "observation": "tool", "function": "tool",
}

var errBlank = errors.New("the prompt is blank")

// field finds the first of names that an object has, in any letter case. A
// null, which is how tables leave a field out, counts as absent.
func field(object *jsonlite.Value, names ...string) *jsonlite.Value {
	if object == nil || object.Kind() != jsonlite.Object {
		return nil
	}
	for _, name := range names {
		for key, value := range object.Object {
			if strings.EqualFold(strings.TrimSpace(key), name) && value.Kind() != jsonlite.Null {
				return value
			}
		}
	}
	return nil
}

func stringField(object *jsonlite.Value, names ...string) string {
	if value := field(object, names...); value != nil && value.Kind() == jsonlite.String {
		return value.String()
	}
	return ""
}

// maxNesting is several times the depth of real tool schemas.
const maxNesting = 64

// parseJSON refuses deep nesting, which the walks over a value would be slow on.
func parseJSON(text string) (*jsonlite.Value, error) {
	for it := jsonlite.Iterate(text); it.Next(); {
		if it.Depth() > maxNesting {
			return nil, fmt.Errorf("it is nested more than %d deep", maxNesting)
		}
	}
	return jsonlite.Parse(text)
}

// parsePrompt reads a string, a list of messages, or an object that holds either.
func parsePrompt(row string) (prompt Prompt, err error) {
	record, err := parseJSON(row)
	if err != nil {
		return prompt, err
	}
	// A request of OpenAI's batch API has the chat in its body.
	record = cmp.Or(field(record, "body"), record)
	body := record
	if record.Kind() == jsonlite.Object {
		if body = cmp.Or(field(record, conversationFields...), field(record, textFields...)); body == nil {
			return prompt, fmt.Errorf("the object has a value in none of the fields %s", strings.Join(slices.Concat(conversationFields, textFields), ", "))
		}
	}
	prompt.Class = className(stringField(record, "class", "category"))
	if system := stringField(record, "system"); system != "" {
		prompt.Chat.Messages = append(prompt.Chat.Messages, tokenizer.Message("system", system))
	}
	var messages []json.RawMessage
	switch body.Kind() {
	case jsonlite.String:
		messages, err = userTurn(body.String(), record)
	case jsonlite.Array:
		messages, prompt.Answer, err = parseMessages(body)
	default:
		err = fmt.Errorf("a prompt is a string or a list of messages, not %.40s", body.JSON())
	}
	if err != nil {
		return prompt, err
	}
	prompt.Chat.Messages = append(prompt.Chat.Messages, messages...)
	prompt.Chat.Tools, err = parseTools(field(record, "tools"))
	return prompt, err
}

// userTurn joins an instruction to its input, as Alpaca's and Dolly's are given.
func userTurn(text string, record *jsonlite.Value) ([]json.RawMessage, error) {
	if input := stringField(record, "input", "context"); input != "" && field(record, "prompt") == nil {
		text += "\n\n" + input
	}
	if strings.TrimSpace(text) == "" {
		return nil, errBlank
	}
	return []json.RawMessage{tokenizer.Message("user", text)}, nil
}

// parseMessages leaves out the answers at the end, which the model is to give,
// and returns the text of the first.
func parseMessages(list *jsonlite.Value) (messages []json.RawMessage, answer string, err error) {
	asked := 0
	for item := range list.Array {
		role := className(stringField(item, "role", "from"))
		if role == "" {
			return nil, "", fmt.Errorf(`message %d has no "role" or "from"`, len(messages)+1)
		}
		role = cmp.Or(roleNames[role], role)
		message, err := parseMessage(role, item)
		if err != nil {
			return nil, "", fmt.Errorf("message %d: %w", len(messages)+1, err)
		}
		if messages = append(messages, message); role == "user" || role == "tool" {
			asked = len(messages)
		}
	}
	if asked == 0 {
		return nil, "", errBlank
	}
	if asked < len(messages) {
		answer, err = parseContent(field(list.Index(asked), "content", "value"))
	}
	return messages[:asked], answer, err
}

// parseMessage gives templates what servers give them: text for content, and an
// object for a tool call's arguments.
func parseMessage(role string, item *jsonlite.Value) (json.RawMessage, error) {
	content, err := parseContent(field(item, "content", "value"))
	if err != nil {
		return nil, err
	}
	message := tokenizer.Message(role, content)
	message = message[:len(message)-1]
	for key, value := range item.Object {
		key = className(key)
		if value.Kind() == jsonlite.Null || slices.Contains([]string{"role", "from", "content", "value"}, key) {
			continue
		}
		message = append(jsonlite.AppendQuote(append(message, ','), key), ':')
		message = appendJSON(message, value, func(arguments *jsonlite.Value) []byte { return appendJSON(nil, unwrap(arguments), nil) })
	}
	return append(message, '}'), nil
}

func parseContent(content *jsonlite.Value) (string, error) {
	switch {
	case content == nil:
		return "", nil
	case content.Kind() == jsonlite.String:
		return content.String(), nil
	case content.Kind() != jsonlite.Array:
		return "", fmt.Errorf("its content is %.40s, not text", content.JSON())
	}
	var text strings.Builder
	for part := range content.Array {
		if field(part, "text") == nil {
			return "", fmt.Errorf("it has a part of type %q, and only text can be used: remove the part or the prompt", stringField(part, "type"))
		}
		text.WriteString(stringField(part, "text"))
	}
	return text.String(), nil
}

// unwrap parses the JSON in a string, as tools and arguments often come. It
// returns any other value as it is.
func unwrap(value *jsonlite.Value) *jsonlite.Value {
	if value.Kind() == jsonlite.String && json.Valid([]byte(value.String())) {
		if inner, err := parseJSON(value.String()); err == nil {
			return inner
		}
	}
	return value
}

// appendJSON appends value in one spelling, whatever its spaces and escapes were.
// rewrite, if set, replaces each tool call's arguments.
func appendJSON(out []byte, value *jsonlite.Value, rewrite func(*jsonlite.Value) []byte) []byte {
	switch value.Kind() {
	case jsonlite.String:
		return jsonlite.AppendQuote(out, value.String())
	case jsonlite.Array:
		return jsonlite.AppendArray(out, value.Array, func(out []byte, item *jsonlite.Value) []byte {
			return appendJSON(out, item, rewrite)
		})
	case jsonlite.Object:
		arguments := value.Lookup("arguments")
		return jsonlite.AppendObject(out, value.Object, func(out []byte, item *jsonlite.Value) []byte {
			if item == arguments && rewrite != nil {
				return append(out, rewrite(item)...)
			}
			return appendJSON(out, item, rewrite)
		})
	}
	return value.Compact(out)
}

func parseTools(list *jsonlite.Value) ([]json.RawMessage, error) {
	if list == nil || list.JSON() == `""` {
		return nil, nil
	}
	if list = unwrap(list); list.Kind() != jsonlite.Array {
		return nil, fmt.Errorf("its tools are %.40s, not a list", list.JSON())
	}
	var tools []json.RawMessage
	for tool := range list.Array {
		tools = append(tools, appendJSON(nil, unwrap(tool), nil))
	}
	return tools, nil
}
