package corpus

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/parquet-go/jsonlite"

	"github.com/ingot-build/ingot/tokenizer"
)

// addChat puts a conversation in a request, where arguments are JSON in a string.
func addChat(body map[string]any, chat tokenizer.Chat, thinking *bool) error {
	quoted := func(arguments *jsonlite.Value) []byte {
		if arguments.Kind() == jsonlite.String {
			return arguments.Compact(nil)
		}
		return jsonlite.AppendQuote(nil, arguments.JSON())
	}
	var messages []json.RawMessage
	for _, message := range chat.Messages {
		parsed, err := jsonlite.Parse(string(message))
		if err != nil {
			return err
		}
		messages = append(messages, appendJSON(nil, parsed, quoted))
	}
	body["messages"] = messages
	if len(chat.Tools) > 0 {
		// The tools still reach the template. Any other choice needs a server that was
		// started with a tool parser, which would also take calls out of the text.
		body["tools"], body["tool_choice"] = chat.Tools, "none"
	}
	if thinking != nil {
		body["chat_template_kwargs"] = map[string]bool{"enable_thinking": *thinking}
	}
	return nil
}

// A completion is a reply of either route, with each server's place for token ids.
type completion struct {
	PromptIDs []int32                  `json:"prompt_token_ids"`
	Verbose   struct{ Tokens []int32 } `json:"__verbose"`
	Usage     struct {
		Tokens int `json:"completion_tokens"`
	}
	Choices []struct {
		PromptIDs []int32 `json:"prompt_token_ids"`
		IDs       []int32 `json:"token_ids"`
		Logprobs  struct{ Content []struct{ ID *int32 } }
		Finish    string `json:"finish_reason"`
		Text      string
		Message   struct {
			Content, Reasoning string
			ReasoningContent   string `json:"reasoning_content"`
		}
	}
}

func (c *completion) ids() (prompt, output []int32) {
	choice := c.Choices[0]
	for _, token := range choice.Logprobs.Content {
		if token.ID != nil {
			output = append(output, *token.ID)
		}
	}
	// That list leaves out the tokens that end inside a character.
	if len(output) != c.Usage.Tokens {
		output = nil
	}
	return longest(c.PromptIDs, choice.PromptIDs), longest(choice.IDs, c.Verbose.Tokens, output)
}

func longest(lists ...[]int32) []int32 {
	return slices.MaxFunc(lists, func(a, b []int32) int { return len(a) - len(b) })
}

// tokenize stands in for ids that the server did not give. Text lacks the stop
// token, which a draft has to be able to propose.
func (c *completion) tokenize(t *tokenizer.Tokenizer) []int32 {
	choice := c.Choices[0]
	thought := t.EncodePart(cmp.Or(choice.Message.ReasoningContent, choice.Message.Reasoning))
	ids := append(thought, t.EncodePart(cmp.Or(choice.Message.Content, choice.Text))...)
	if stop := t.EndOfGeneration(); choice.Finish == "stop" && len(stop) > 0 {
		ids = append(ids, stop[0])
	}
	return ids
}
