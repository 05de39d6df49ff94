package report

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/manifest"
)

// FrontMatter is the YAML by which the Hub files a model.
func (s *summary) FrontMatter() (string, error) {
	var matter struct {
		License     any      `yaml:"license,omitempty"`
		LicenseName string   `yaml:"license_name,omitempty"`
		LicenseLink string   `yaml:"license_link,omitempty"`
		BaseModel   []string `yaml:"base_model,omitempty"`
		Relation    string   `yaml:"base_model_relation,omitempty"`
		Tags        []string `yaml:"tags"`
	}
	var licenses []string
	for _, source := range s.weightSources() {
		licenses = appendNew(licenses, strings.Split(source.License, " AND ")...)
		matter.BaseModel = appendNew(matter.BaseModel, source.Repository)
		if matter.LicenseName == "" {
			matter.LicenseName, matter.LicenseLink = source.LicenseName, source.LicenseLink
		}
	}
	if len(licenses) == 1 {
		matter.License = licenses[0]
	} else if len(licenses) > 1 {
		matter.License = licenses
	}
	matter.Tags = []string{"ingot"}
	for _, m := range s.Models {
		if m.IsGGUF() {
			matter.Tags = appendNew(matter.Tags, "gguf", strings.ToLower(m.Types[0].Type.String()))
		}
		if m.Kind == "export" {
			matter.Tags = appendNew(matter.Tags, "vllm")
		}
		packed := m.has(".weight_packed")
		if packed {
			matter.Tags = appendNew(matter.Tags, "compressed-tensors")
		}
		if m.hasHead() || m.has("mtp.fc.weight") {
			matter.Tags = appendNew(matter.Tags, "mtp", "speculative-decoding")
		}
		if len(matter.BaseModel) > 0 && (packed || m.Types[0].Type.IsQuantized()) {
			matter.Relation = "quantized"
		}
	}
	data, err := yaml.Marshal(matter)
	return string(data), err
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if item != "" && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// A usage is one way to run some of the files.
type usage struct{ Purpose, Command string }

func (s *summary) Usages() (usages []usage) {
	add := func(purpose, format string, names ...string) {
		var quoted []any
		for _, name := range names {
			quoted = append(quoted, shellWord(name))
		}
		usages = append(usages, usage{purpose, fmt.Sprintf(format, quoted...)})
	}
	for _, m := range s.Models {
		served := s.fileOfInput(m.Stage, "from")
		switch {
		case m.Kind == "export":
			add("Serve with vLLM", "vllm serve %s", strings.TrimSuffix("./"+path.Dir(m.Name), "/."))
		case m.isTrunk() && m.Engine == "memra":
			add("Run in memra", "run-spec %s", m.Name)
		case m.isTrunk() && m.hasHead():
			add("Serve with llama.cpp, drafting with the embedded head", "llama-server -m %s --spec-type draft-mtp", m.Name)
		case m.isTrunk():
			add("Serve with llama.cpp", "llama-server -m %s", m.Name)
		case m.Kind == "draft" && m.hasHead() && m.has("d2t"):
			add("Draft with the masked head in memra; llama.cpp does not load it", "MEMRA_MTP_DRAFT=%s run-spec %s", m.Name, served)
			add("Check that drafting is exact, and measure it", "ingot spec %s --draft %s", served, m.Name)
		case m.Kind == "draft" && m.hasHead():
			add("Serve with llama.cpp and the separate draft", "llama-server -m %s -md %s --spec-type draft-mtp", served, m.Name)
		case m.Kind == "draft":
			add("Trim the model's own head to these rows in memra", "MEMRA_FRSPEC_TRIM=%s run-spec %s", m.Name, served)
		case m.has("v.patch_embd.weight"):
			add("Give llama.cpp the vision tower", "llama-server -m MODEL --mmproj %s", m.Name)
		}
	}
	for _, r := range s.Trainings {
		if outputs := s.OutputsOf(r.ID); len(outputs) > 0 {
			add("Graft the trained head onto a model", "ingot graft MODEL --donor %s -o grafted.gguf", outputs[0].Name)
		}
	}
	for _, r := range s.Ranks {
		if outputs := s.OutputsOf(r.ID); len(outputs) > 0 {
			add("Trim an MTP head to the ranked tokens in memra", "MEMRA_FRSPEC_TRIM=%s run-spec %s", outputs[0].Name, s.fileOfInput(r.Stage, "model"))
		}
	}
	return usages
}

// fileOfInput is the name of an input's file in this folder, or a placeholder.
func (s *summary) fileOfInput(stage manifest.Stage, param string) string {
	if id := inputOf(stage, param).Stage; id != "" && len(s.OutputsOf(id)) > 0 {
		return s.OutputsOf(id)[0].Name
	}
	return "MODEL"
}

// Checks are the commands that test what the card says.
func (s *summary) Checks() []usage {
	target, copies := ".", ""
	if s.File != manifest.FileName {
		target = shellWord(path.Base(s.File))
	}
	for _, source := range s.Sources {
		if strings.HasPrefix(source.Name, "./") {
			copies += " --source " + shellWord(source.Name+"=PATH")
		}
	}
	return []usage{
		{"Hash the files and each tensor against the receipts", "ingot verify " + target},
		{"Derive random rows from the sources again", "ingot verify " + target + " --sample" + copies},
		{"Build it all again and compare", "ingot reproduce " + target + copies},
	}
}

var plainWord = regexp.MustCompile(`^[\w./=:,+@-]+$`)

// shellWord quotes a file name for a POSIX shell, on one line, so that it is not taken for a flag.
func shellWord(name string) string {
	if strings.HasPrefix(name, "-") {
		name = "./" + name
	}
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.NewReplacer("'", `'\''`, "\n", "?", "\r", "?").Replace(name) + "'"
}

// markup matches what could start Markdown, HTML, a formula or an automatic link.
var markup = regexp.MustCompile("[\\\\`*\\[\\]<>|&#!~${}@]|\\b_|_\\b|://|(?i:www)\\.|^[-+=]|^\\d+[.)]\\B")

// markdownText keeps any text literal, and on one line.
func markdownText(text string) string {
	return markup.ReplaceAllStringFunc(strings.Join(strings.Fields(text), " "), func(match string) string {
		last := len(match) - 1
		return fmt.Sprintf("%s&#%d;", match[:last], match[last])
	})
}

func markdownCode(text string) string {
	if plainWord.MatchString(text) {
		return "`" + text + "`"
	}
	return markdownText(text)
}

// Link is the address of a source's commit on the Hub, or "".
func (*summary) Link(source manifest.Source) string {
	owner, name, ok := strings.Cut(source.Repository, "/")
	if !ok || !plainWord.MatchString(source.Repository+source.Commit) {
		return ""
	}
	return (&url.URL{Scheme: "https", Host: "huggingface.co", Path: path.Join("/", owner, name, "tree", source.Commit)}).String()
}
