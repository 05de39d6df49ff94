package source

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

func mustOpen(t *testing.T, spec, base string) *Source {
	t.Helper()
	s, err := Open(t.Context(), spec, base)
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, s.Close()) })
	return s
}

func TestParse(t *testing.T) {
	for spec, want := range map[string]Ref{
		"1.7B-q4.gguf":                 {Path: "1.7B-q4.gguf"},
		`C:\models\a@b`:                {Path: `C:\models\a@b`},
		"builtin:tiny-base":            {Builtin: "tiny-base"},
		"hf:a/b":                       {Repo: hub.Repo{ID: "a/b"}},
		"hf:a/b:Q4_K@x":                {Repo: hub.Repo{ID: "a/b"}, Match: "Q4_K@x"},
		"hf:datasets/a/b@refs/pr/1:c/": {Repo: hub.Repo{ID: "a/b", Dataset: true}, Revision: "refs/pr/1", Match: "c/"},
	} {
		if got, err := Parse(spec); err != nil || got != want || got.String() != spec {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", spec, got, err, want)
		}
	}
	for _, spec := range []string{"", "builtin:", "hf:", "hf:a/b/c", "hf:../b", "hf:a--b/c", "hf:a/b@", "hf:a/b:", "hf:a/b?x", "https://example.com/a/b"} {
		if got, err := Parse(spec); err == nil {
			t.Errorf("Parse(%q) = %+v, want an error", spec, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("hf:datasets/a/b@main:c")
	f.Fuzz(func(t *testing.T, spec string) {
		if ref, err := Parse(spec); err == nil {
			if again, err := Parse(ref.String()); err != nil || again != ref {
				t.Errorf("%q parses as %+v, and its String as %+v, %v", spec, ref, again, err)
			}
		}
	})
}

func TestEveryKindGivesTheSameTensors(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	hubtest.New(t).Use(t).Add("owner/base", hubtest.ReadDir(t, dir))
	var want []byte
	for _, spec := range []string{dir, "tiny-base", "builtin:tiny-base", "hf:owner/base"} {
		s := mustOpen(t, spec, filepath.Dir(dir))
		tensors, err := safetensors.Open(s)
		fixture.Must(t, err)
		last := tensors[len(tensors)-1]
		got, err := last.ReadAll()
		if fixture.Must(t, err); want == nil {
			want = got
		}
		name, _ := s.NameOf(last.Origin.Spans[0].File)
		if used := s.Used(); !bytes.Equal(got, want) || len(used) != 3 || name != used[1] {
			t.Errorf("%s: other bytes, or file %q is not the second shard of %q", spec, name, used)
		}
	}
}

func TestFetchTakesOnlyWhatIsNamed(t *testing.T) {
	files := hubtest.Files{"a.safetensors": []byte("first"), "b.safetensors": []byte("second")}
	server := hubtest.New(t).Use(t)
	commit := server.Add("owner/model", files).Commits[0]
	s := mustOpen(t, "hf:owner/model:B.SAFE", "")
	if got, want := s.Ref.String(), "hf:owner/model@"+commit+":b.safetensors"; got != want || s.Digest(s.File) != digest.Bytes([]byte("second")) {
		t.Errorf("pinned as %s with digest %s, want %s", got, s.Digest(s.File), want)
	}
	names, _ := s.List()
	before := s.Missing(names)
	fixture.Must(t, s.Fetch(t.Context(), []string{s.File}, nil))
	if got := []int64{before, int64(server.Downloaded()), s.Missing(names)}; !cmp.Equal(got, []int64{11, 6, 5}) || s.Path(s.File) == "" {
		t.Errorf("missing, downloaded, still missing: %v", got)
	}
}

func TestPick(t *testing.T) {
	files := hubtest.Files{}
	for _, name := range []string{"ranks.gguf", "ranks.gguf.txt", "m-Q4.gguf", "m-Q4.gguf.manifest.json", "q8/m-00001-of-00002.gguf", "q8/m-00002-of-00002.gguf"} {
		files[name] = []byte(name)
	}
	hubtest.New(t).Use(t).Add("datasets/owner/files", files)
	for match, want := range map[string]string{"ranks.gguf": "ranks.gguf", "q4": "m-Q4.gguf", "q8": "q8/m-00001-of-00002.gguf", "manifest": "m-Q4.gguf.manifest.json"} {
		s := mustOpen(t, "hf:datasets/owner/files:"+match, "")
		if data, err := tensor.ReadFile(s, s.File); err != nil || string(data) != want {
			t.Errorf("%q picked %q (%v), want %q", match, data, err, want)
		}
	}
	for match, want := range map[string]string{"ranks": "2 files", "q5": `no file with "q5"`} {
		if _, err := Open(t.Context(), "hf:datasets/owner/files:"+match, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", match, err, want)
		}
	}
}

func TestLicense(t *testing.T) {
	for card, want := range map[string]License{
		"---\nlicense: apache-2.0\n---\n# Model":                                       {ID: "apache-2.0"},
		"\ufeff\r\n---\r\nlicense: other\r\nlicense_name: x\r\nlicense_link: y\r\n---": {ID: "other", Name: "x", Link: "y"},
		"---\nlicense:\n- mit\n- cc0-1.0\n---":                                         {ID: "mit AND cc0-1.0"},
		"---\nlicense: [\n---":                                                         {},
		"license: mit":                                                                 {},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"README.md": card, "License.txt": "terms", "license_check.py": "code"} {
			fixture.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
		}
		want.Files = map[string][]byte{"License.txt": []byte("terms")}
		s := mustOpen(t, dir, "")
		if diff := cmp.Diff(want, s.License); diff != "" || len(s.Used()) > 0 {
			t.Errorf("card %q, used %q (-want +got):\n%s", card, s.Used(), diff)
		}
		if lone := mustOpen(t, "README.md", dir); lone.File != "README.md" || len(lone.License.Files) > 0 {
			t.Errorf("the lone file %q took its neighbours' licence", lone.File)
		}
	}
}

func TestMissingSources(t *testing.T) {
	if _, err := Open(t.Context(), "owner/repo", t.TempDir()); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "hf:owner/repo") {
		t.Errorf("got %v, want a hint at hf:", err)
	}
	if _, err := Open(t.Context(), "builtin:huge", ""); err == nil || !strings.Contains(err.Error(), "tiny-base") {
		t.Errorf("got %v, want the built-in names", err)
	}
}
