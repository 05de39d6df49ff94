package recipes

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
)

// addLineage names, in a model's metadata, the sources that a step took weights
// from and their licences. Earlier steps have named theirs.
func addLineage(model *tensor.Model, s *step) {
	read := map[tensor.File]bool{}
	for _, t := range model.Tensors {
		for _, span := range t.Origin.Spans {
			read[span.File] = read[span.File] || t.Type.IsFloat() || t.Type.IsQuantized()
		}
	}
	for _, from := range sourcesOf(s) {
		if slices.ContainsFunc(from.opened(), func(f *sourceFile) bool { return read[f.Source] }) {
			addAncestor(&model.Metadata, from.record)
		}
	}
}

func addAncestor(metadata *tensor.Metadata, from manifest.Source) {
	setAll := func(prefix string, pairs ...string) {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i+1] != "" {
				metadata.Set(prefix+pairs[i], pairs[i+1])
			}
		}
	}
	license := []string{"license", from.License, "license.name", from.LicenseName, "license.link", from.LicenseLink}
	declared, _ := tensor.Lookup[string](*metadata, "general.license")
	if declared == "" {
		setAll("general.", license...)
	}
	// A local folder has no name that stays the same, so only a second licence is worth an entry.
	if from.Repository == "" && (from.License == "" || declared == "" || declared == from.License) {
		return
	}
	count, _ := metadata.Int("general.base_model.count")
	count = min(max(count, 0), len(*metadata))
	for i := range count {
		prefix := fmt.Sprintf("general.base_model.%d.", i)
		commit, _ := tensor.Lookup[string](*metadata, prefix+"version")
		terms, _ := tensor.Lookup[string](*metadata, prefix+"license")
		if commit == from.Commit && terms == from.License {
			return
		}
	}
	metadata.Set("general.base_model.count", uint32(count+1))
	prefix := fmt.Sprintf("general.base_model.%d.", count)
	if owner, name, ok := strings.Cut(from.Repository, "/"); ok {
		setAll(prefix, "name", name, "organization", owner, "repo_url", "https://huggingface.co/"+from.Repository, "version", from.Commit)
	}
	setAll(prefix, license...)
}

const licensesFolder = "licenses"

// A license is a source's licence or notice file, named as an output.
type license struct {
	name, source string
	text         []byte
}

// licenses lists the files that a build copies from its sources.
func (p *Plan) licenses() (licenses []license) {
	if p.options.Receipt != "" || p.options.Recorded != nil && len(p.options.Recorded.OutputsOf("")) == 0 {
		return nil
	}
	for _, s := range p.sources {
		if s.origin == nil {
			continue
		}
		folder := s.record.Repository
		if folder == "" {
			folder = strings.TrimPrefix(s.record.Name, "./")
		}
		folder = strings.NewReplacer("/", "--", ":", "--", `\`, "--").Replace(folder)
		files := s.origin.License.Files
		for _, file := range slices.Sorted(maps.Keys(files)) {
			name := path.Join(licensesFolder, folder, file)
			// Two files of one repository are two sources with one licence.
			if !slices.ContainsFunc(licenses, func(l license) bool { return l.name == name }) {
				licenses = append(licenses, license{name, s.record.Name, files[file]})
			}
		}
	}
	return licenses
}
