package source

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

// A License is what a source says about its terms.
type License struct {
	// ID is the model card's licence, such as "apache-2.0"; Name and Link go with "other".
	ID, Name, Link string
	// Files holds the licence and notice files by name.
	Files map[string][]byte
}

var licenseFile = regexp.MustCompile(`(?i)^(licen[cs]e|notice|copying|use_policy)([-_][\w-]+)?(\.(md|txt|rst))?$`)

// IsLicense reports whether a file's name is that of a licence or a notice.
func IsLicense(name string) bool { return licenseFile.MatchString(name) }

// readLicense reads the model card's front matter and the licence files, without
// counting them as used. A lone local file has none: its neighbours may be
// about anything.
func (s *Source) readLicense() error {
	license := &s.License
	license.Files = map[string][]byte{}
	if s.snapshot == nil && s.File != "" {
		return nil
	}
	names, err := s.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		isCard := strings.EqualFold(name, "README.md")
		if !isCard && !IsLicense(name) {
			continue
		}
		data, err := tensor.ReadFile(s.folder, name)
		if err != nil {
			return err
		}
		if isCard {
			license.readCard(data)
		} else {
			license.Files[name] = data
		}
	}
	return nil
}

var frontMatter = regexp.MustCompile(`(?s)\A\s*---[ \t]*\r?\n(.*?)\r?\n---`)

// readCard takes a card that it cannot read to declare nothing, as the Hub does.
func (l *License) readCard(data []byte) {
	text, _ := textfile.Decode(data)
	match := frontMatter.FindSubmatch(text)
	var card struct {
		License yaml.Node `yaml:"license"`
		Name    string    `yaml:"license_name"`
		Link    string    `yaml:"license_link"`
	}
	if match == nil || yaml.NewDecoder(bytes.NewReader(match[1])).Decode(&card) != nil {
		return
	}
	var ids []string
	for _, node := range append(card.License.Content, &card.License) {
		ids = append(ids, node.Value)
	}
	l.ID, l.Name, l.Link = strings.Join(slices.DeleteFunc(ids, func(id string) bool { return id == "" }), " AND "), card.Name, card.Link
}
