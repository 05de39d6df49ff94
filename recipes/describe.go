package recipes

import (
	"github.com/ingot-build/ingot/manifest"
)

// A Description is what a plan knows before any work.
type Description struct {
	Name    string              `json:"name"`
	Sources []SourceDescription `json:"sources"`
	Stages  []StageDescription  `json:"stages"`
}

// A SourceDescription counts the files of a source that the build reads.
type SourceDescription struct {
	Name     string `json:"name"`
	License  string `json:"license,omitempty"`
	Files    int    `json:"files"`
	Bytes    int64  `json:"bytes"`
	Download int64  `json:"download"`
}

// A StageDescription is one planned stage.
type StageDescription struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	// Pending says that the stage can be planned only after an earlier one has run.
	Pending   bool     `json:"pending,omitempty"`
	RunsModel bool     `json:"runs_model,omitempty"`
	Written   bool     `json:"written"`
	Notes     []string `json:"notes,omitempty"`
	// Files have no digests. Those that running makes have no size either.
	Files []manifest.Output `json:"files,omitempty"`
}

// Describe returns the plan's sources, stages, files and tensors.
func (p *Plan) Describe() *Description {
	d := &Description{Name: p.recipe.Name}
	for _, s := range p.sources {
		described := SourceDescription{Name: s.record.Name, License: s.record.License}
		for _, file := range s.pinned() {
			described.Files++
			described.Bytes += file.Size()
			if s.origin != nil {
				described.Download += s.origin.Missing([]string{file.name})
			}
		}
		d.Sources = append(d.Sources, described)
	}
	for _, s := range p.steps {
		described := StageDescription{ID: s.ID, Kind: kindOf(s.Params).name, Pending: s.work == nil, RunsModel: s.pinned(), Written: s.written(), Notes: s.notes()}
		for _, file := range s.files {
			described.Files = append(described.Files, p.describe(s, file))
		}
		if s.work != nil {
			for _, name := range s.work.Writes {
				described.Files = append(described.Files, manifest.Output{File: manifest.File{Name: name}, Stage: s.ID})
			}
		}
		d.Stages = append(d.Stages, described)
	}
	return d
}
