//go:build peers

package hub

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
)

func officialClient(t *testing.T, args ...string) {
	t.Helper()
	t.Setenv("HF_HUB_DISABLE_XET", "1")
	peers.Run(t, peers.Python(t), append([]string{filepath.Join("testdata", "official_client.py")}, args...)...)
}

// The official client uploads to the test server and downloads from it, which
// checks the server; ingot then reads the cache that it left, with no network.
func TestOfficialClientFillsTheCache(t *testing.T) {
	server, files, dir := serveUploads(t), modelFiles(), t.TempDir()
	for name, data := range files {
		fixture.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		fixture.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o666))
	}
	officialClient(t, "upload", model.ID, dir)
	repo := server.Repo(model.ID)
	files[".gitattributes"] = repo.Head()[".gitattributes"]
	if diff := cmp.Diff(files, repo.Head()); diff != "" || !repo.Private {
		t.Errorf("private %v, files (-want +got):\n%s", repo.Private, diff)
	}
	if got := puts(server.TakeLog()); got != 5+1 {
		t.Errorf("%d PUT requests, want five parts and one whole file", got)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantFiles(t, open(t), files)
}

// BenchmarkDownload takes a real model's weights from the Hub, each time into an empty cache.
func BenchmarkDownload(b *testing.B) {
	const repo = "HuggingFaceTB/SmolLM2-360M-Instruct"
	for name, download := range map[string]func(b *testing.B){
		"ingot": func(b *testing.B) {
			client, err := New()
			fixture.Must(b, err)
			s, err := client.Snapshot(b.Context(), Repo{ID: repo}, "")
			fixture.Must(b, err)
			fixture.Must(b, errors.Join(s.Fetch(b.Context(), []string{weights}, func(int64) {}), s.Close()))
		},
		"huggingface_hub": func(b *testing.B) {
			peers.Run(b, peers.Python(b), "-c", "import sys, huggingface_hub as h; h.hf_hub_download(*sys.argv[1:])", repo, weights)
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.Setenv("HF_HUB_CACHE", b.TempDir())
				download(b)
			}
		})
	}
}

func TestOfficialClientReadsTheCache(t *testing.T) {
	_, files := serve(t)
	s := open(t)
	names, _ := s.List()
	fixture.Must(t, fetch(t, s, names...))
	t.Setenv("HF_HUB_OFFLINE", "1")
	dir := t.TempDir()
	officialClient(t, "copy", model.ID, dir)
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s has other bytes (%v)", name, err)
		}
	}
}
