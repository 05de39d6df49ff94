package audit

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
)

const (
	servingName = "serving.gguf"
	ffnName     = "blk.1.ffn_up.weight"
)

// A built is a build's folder, which a test may damage or forge.
type built struct {
	*manifest.Manifest
	dir string
}

// build runs the given stages, the first of which quantizes from.
func build(tb testing.TB, from, more string) built {
	tb.Helper()
	recipe, err := recipes.Parse([]byte(`version: 1
name: test
stages:
  - id: serving
    file: `+servingName+`
    quantize:
      from: '`+from+`'
      type: nvfp4
`+more), nil)
	fixture.Must(tb, err)
	dir := filepath.Join(tb.TempDir(), "out")
	result, err := recipes.Build(tb.Context(), recipe, recipes.Options{Dir: dir, Device: "cpu"})
	fixture.Must(tb, err)
	return built{result.Manifest, dir}
}

func (b built) path(name string) string { return filepath.Join(b.dir, name) }

func read(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	fixture.Must(tb, err)
	return data
}

func write(tb testing.TB, path string, data []byte) {
	tb.Helper()
	fixture.Must(tb, os.WriteFile(path, data, 0o666))
}

// fork copies the build, so that one build serves many cases.
func (b built) fork(tb testing.TB) built {
	dir := filepath.Join(tb.TempDir(), "out")
	fixture.Must(tb, os.CopyFS(dir, os.DirFS(b.dir)))
	m, err := manifest.Read(bytes.NewReader(read(tb, b.path(manifest.FileName))))
	fixture.Must(tb, err)
	return built{m, dir}
}

// change edits one tensor of the first output.
func (b built) change(tb testing.TB, name string, edit func(data []byte)) {
	data := read(tb, b.path(servingName))
	t := b.Outputs[0].Tensors[slices.IndexFunc(b.Outputs[0].Tensors, func(t manifest.Tensor) bool { return t.Name == name })]
	edit(data[t.Offset:][:t.Size])
	write(tb, b.path(servingName), data)
}

// forge makes every receipt fit the files and each other again.
func (b built) forge(tb testing.TB) built {
	var files []manifest.File
	for i := range b.Outputs {
		output := &b.Outputs[i]
		data := read(tb, b.path(output.Name))
		output.SHA256 = digest.Bytes(data)
		for j, t := range output.Tensors {
			output.Tensors[j].SHA256 = digest.Bytes(data[t.Offset:][:t.Size])
		}
		files = append(files, output.File)
	}
	for i := range b.Stages {
		stage := &b.Stages[i]
		for j, input := range stage.Inputs {
			if earlier, ok := b.Stage(input.Stage); ok {
				stage.Inputs[j].Digest = earlier.Result(b.OutputsOf(earlier.ID))
			}
		}
		stage.Key, _ = stage.ComputeKey()
	}
	data, err := b.Encode()
	fixture.Must(tb, err)
	write(tb, b.path(manifest.FileName), data)
	write(tb, b.path(manifest.SumsName), manifest.EncodeSums(append(files, manifest.File{Name: manifest.FileName, SHA256: digest.Bytes(data)})))
	return b
}

// renameSource gives the first source another name wherever the manifest has it.
func (b built) renameSource(tb testing.TB, name string) {
	data, err := b.Encode()
	fixture.Must(tb, err)
	renamed, err := manifest.Read(strings.NewReader(strings.ReplaceAll(string(data), `"`+b.Sources[0].Name+`"`, `"`+filepath.ToSlash(name)+`"`)))
	fixture.Must(tb, err)
	*b.Manifest = *renamed
}

// outcome renders what a check of spec found, one finding to a line, or its error.
func outcome(tb testing.TB, spec string, check func(*Target) (manifest.Findings, error)) string {
	tb.Helper()
	target, err := Open(tb.Context(), spec)
	fixture.Must(tb, err)
	findings, err := check(target)
	if fixture.Must(tb, target.Close()); err != nil {
		return "failed error: " + err.Error()
	}
	var text string
	for _, f := range findings {
		text += string(f.Status) + " " + f.Subject + ": " + f.Detail + "\n"
	}
	return text
}

func verify(tb testing.TB, spec string, opts VerifyOptions) string {
	tb.Helper()
	return outcome(tb, spec, func(t *Target) (manifest.Findings, error) { return t.Verify(tb.Context(), opts) })
}

func reproduce(tb testing.TB, spec string, opts ReproduceOptions) string {
	tb.Helper()
	opts.Build.Device = "cpu"
	return outcome(tb, spec, func(t *Target) (manifest.Findings, error) { return t.Reproduce(tb.Context(), opts) })
}

// want requires each of parts in got, and a failure only if the first part is one.
func want(tb testing.TB, got string, parts ...string) {
	tb.Helper()
	missing := slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(got, part) })
	if missing || strings.Contains("\n"+got, "\nfailed") != strings.HasPrefix(parts[0], "failed") {
		tb.Errorf("want %q, got:\n%s", parts, got)
	}
}
