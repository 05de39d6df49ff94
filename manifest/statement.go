package manifest

import (
	"encoding/json"
	"strings"
)

// StatementName is the in-toto statement of a recipe's output folder.
const StatementName = "provenance.intoto.json"

const (
	statementType  = "https://in-toto.io/Statement/v1"
	provenanceType = "https://slsa.dev/provenance/v1"
	builderID      = "https://github.com/ingot-build/ingot"
	buildType      = builderID + "/blob/main/docs/publishing.md#build-type-v1"
)

type statement[P any] struct {
	Type          string     `json:"_type"`
	Subject       []resource `json:"subject"`
	PredicateType string     `json:"predicateType"`
	Predicate     P          `json:"predicate"`
}

type resource struct {
	Name   string            `json:"name"`
	URI    string            `json:"uri,omitempty"`
	Digest map[string]string `json:"digest"`
}

func newResource(name, sha256 string) resource {
	return resource{Name: name, Digest: map[string]string{"sha256": sha256}}
}

type provenance struct {
	BuildDefinition struct {
		BuildType          string `json:"buildType"`
		ExternalParameters struct {
			Recipe json.RawMessage `json:"recipe"`
		} `json:"externalParameters"`
		InternalParameters struct {
			Stages []stageSummary `json:"stages"`
		} `json:"internalParameters"`
		ResolvedDependencies []resource `json:"resolvedDependencies"`
	} `json:"buildDefinition"`
	RunDetails struct {
		Builder struct {
			ID      string            `json:"id"`
			Version map[string]string `json:"version"`
		} `json:"builder"`
	} `json:"runDetails"`
}

type stageSummary struct {
	ID        string `json:"id"`
	Kind      string `json:"kind"`
	Algorithm int    `json:"algorithm"`
	Device    string `json:"device,omitempty"`
	Key       string `json:"key"`
}

// Statement restates the manifest as an in-toto statement with SLSA provenance.
// Verify compares stored statements with it, so its bytes are part of the format.
func (m *Manifest) Statement() ([]byte, error) {
	s := statement[provenance]{Type: statementType, PredicateType: provenanceType}
	for _, output := range m.Outputs {
		s.Subject = append(s.Subject, newResource(output.Name, output.SHA256))
	}
	build := &s.Predicate.BuildDefinition
	build.BuildType, build.ExternalParameters.Recipe = buildType, m.Recipe
	for _, stage := range m.Stages {
		build.InternalParameters.Stages = append(build.InternalParameters.Stages, stageSummary{stage.ID, stage.Kind, stage.Algorithm, stage.Device, stage.Key})
	}
	for _, source := range m.Sources {
		if source.Commit != "" {
			uri := "hf://" + strings.TrimPrefix(source.Repository, "hf:") + "@" + source.Commit
			build.ResolvedDependencies = append(build.ResolvedDependencies, resource{source.Name, uri, map[string]string{"gitCommit": source.Commit}})
		}
		for _, file := range source.Files {
			build.ResolvedDependencies = append(build.ResolvedDependencies, newResource(source.Name+"#"+file.Name, file.SHA256))
		}
	}
	builder := &s.Predicate.RunDetails.Builder
	builder.ID, builder.Version = builderID, map[string]string{"ingot": m.Ingot}
	return indented(s)
}

func indented(value any) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", " ")
	return append(data, '\n'), err
}
