package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A config is tokenizer_config.json.
type config struct {
	Added          map[int]addedToken `json:"added_tokens_decoder"`
	ChatTemplate   json.RawMessage    `json:"chat_template"`
	AddPrefixSpace *bool              `json:"add_prefix_space"`
	CleanSpaces    *bool              `json:"clean_up_tokenization_spaces"`

	// fields holds the keys that are named after a role, such as "eos_token".
	fields map[string]json.RawMessage
}

type addedToken struct {
	ID      int    `json:"id"`
	Content string `json:"content"`
	Special bool   `json:"special"`
}

func readConfig(folder tensor.Folder) (*config, error) {
	const name = "tokenizer_config.json"
	c := &config{}
	if err := readJSON(folder, name, c); err != nil {
		return nil, err
	}
	return c, readJSON(folder, name, &c.fields)
}

func (c *config) addedTokens() []addedToken {
	var tokens []addedToken
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		token := c.Added[id]
		token.ID = id
		tokens = append(tokens, token)
	}
	return tokens
}

// as decodes a field that may be absent or have another type, such as null.
func as[T any](field json.RawMessage) (value T, ok bool) {
	var decoded *T
	if json.Unmarshal(field, &decoded) != nil || decoded == nil {
		return value, false
	}
	return *decoded, true
}

// token is the text of the token that has a role, given alone or in an object.
func (c *config) token(role string) string {
	text, _ := as[string](c.fields[role+"_token"])
	object, _ := as[addedToken](c.fields[role+"_token"])
	return cmp.Or(text, object.Content)
}

// specialTokens lists the tokens that transformers treats as special because
// the configuration names them.
func (c *config) specialTokens() map[string]bool {
	named := map[string]bool{}
	for _, role := range roles {
		named[c.token(role.name)] = true
	}
	for _, field := range []string{"additional_special_tokens", "extra_special_tokens"} {
		list, _ := as[[]string](c.fields[field])
		byName, _ := as[map[string]string](c.fields[field])
		for _, token := range slices.AppendSeq(list, maps.Values(byName)) {
			named[token] = true
		}
	}
	delete(named, "")
	return named
}

// A modelConfig is config.json.
type modelConfig map[string]json.RawMessage

// numbers returns a field's value at the top level and then in text_config, where it has one.
func (m modelConfig) numbers(field string) (values []int) {
	text, _ := as[modelConfig](m["text_config"])
	for _, fields := range []modelConfig{m, text} {
		if value, ok := as[int](fields[field]); ok {
			values = append(values, value)
		}
	}
	return values
}

// setRoles takes each role's token from the tokenizer, or else from config.json,
// and records which of them surround a text.
func setRoles(metadata *tensor.Metadata, model modelConfig, spec *spec, config *config, rows int) {
	added := config.addedTokens()
	var leading string
	adds := map[string]bool{}
	if spec != nil {
		added = append(slices.Clip(spec.added), added...)
		leading, adds = spec.surroundings(config.token("eos"))
	}
	for _, role := range roles {
		name := config.token(role.name)
		if role.name == "bos" {
			name = cmp.Or(name, leading)
		}
		var ids []int
		if i := slices.IndexFunc(added, func(t addedToken) bool { return t.Content == name }); i >= 0 {
			ids = append(ids, added[i].ID)
		}
		ids = append(ids, model.numbers(role.name+"_token_id")...)
		if i := slices.IndexFunc(ids, func(id int) bool { return id >= 0 && id < rows }); i >= 0 {
			metadata.Set(role.key, uint32(ids[i]))
		}
	}
	for _, name := range []string{"bos", "eos", "sep"} {
		field := "add_" + name + "_token"
		add, stated := adds[name]
		if !stated {
			add, stated = as[bool](config.fields[field])
		}
		if stated {
			metadata.Set(keyPrefix+field, add)
		}
	}
}

type namedTemplate struct {
	Name     string `json:"name"`
	Template string `json:"template"`
}

func setTemplates(metadata *tensor.Metadata, folder tensor.Folder, config *config) error {
	templates, err := readTemplates(folder, config)
	if err != nil {
		return err
	}
	var names []string
	for _, t := range templates {
		if t.Name == "default" {
			metadata.Set(KeyChatTemplate, t.Template)
			continue
		}
		name := nonAlphanumeric.ReplaceAllString(t.Name, "_")
		names = append(names, name)
		metadata.Set(KeyChatTemplate+"."+name, t.Template)
	}
	if len(names) > 0 {
		metadata.Set("tokenizer.chat_templates", names)
	}
	return nil
}

var nonAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)

// readTemplates prefers template files to the configuration, as transformers does.
func readTemplates(folder tensor.Folder, config *config) ([]namedTemplate, error) {
	const mainFile = "chat_template.jinja"
	files, err := folder.List()
	if err != nil {
		return nil, err
	}
	if !slices.Contains(files, mainFile) {
		return configuredTemplates(folder, config)
	}
	var templates []namedTemplate
	for _, file := range files {
		name := strings.TrimSuffix(path.Base(file), ".jinja")
		if file == mainFile {
			name = "default"
		} else if extra, _ := path.Match("additional_chat_templates/*.jinja", file); !extra {
			continue
		}
		text, _, err := readText(folder, file)
		if err != nil {
			return nil, err
		}
		templates = append(templates, namedTemplate{name, unixNewlines.Replace(string(text))})
	}
	return templates, nil
}

var unixNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func configuredTemplates(folder tensor.Folder, c *config) ([]namedTemplate, error) {
	var separate config
	if err := readJSON(folder, "chat_template.json", &separate); err != nil {
		return nil, err
	}
	field := c.ChatTemplate
	if separate.ChatTemplate != nil {
		field = separate.ChatTemplate
	}
	if text, ok := as[string](field); ok {
		return []namedTemplate{{"default", text}}, nil
	}
	var templates []namedTemplate
	if field != nil {
		if err := json.Unmarshal(field, &templates); err != nil {
			return nil, fmt.Errorf("chat_template is neither a string nor a list of named templates: %w", err)
		}
	}
	return templates, nil
}
