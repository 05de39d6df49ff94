package hub

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/tensor"
)

func serveUploads(t *testing.T) *hubtest.Server {
	server := hubtest.New(t).Use(t)
	t.Setenv("HF_TOKEN", hubtest.Token)
	return server
}

func commitOf(files hubtest.Files) Commit {
	commit := Commit{Repo: model, Summary: "Add files", Progress: func(int64) {}}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		commit.Files = append(commit.Files, Upload{Name: name, SHA256: digest.Bytes(files[name]), File: tensor.NewFile(name, files[name])})
	}
	return commit
}

func puts(log []hubtest.Request) int {
	return len(slices.DeleteFunc(log, func(r hubtest.Request) bool { return r.Method != http.MethodPut }))
}

func TestPush(t *testing.T) {
	server, files := serveUploads(t), modelFiles()
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	files["copy.gguf"], files["empty.gguf"] = files["other.gguf"], []byte{}
	commit := commitOf(files)
	var counted atomic.Int64
	commit.Progress = func(n int64) { counted.Add(n) }
	done, err := newClient(t).Push(t.Context(), commit)
	fixture.Must(t, err)
	repo := server.Repo(model.ID)
	if diff := cmp.Diff(Committed{Commit: repo.Commits[1], Created: true}, done); diff != "" || len(repo.Commits) != 2 || !repo.Private {
		t.Errorf("want one commit to a new private repository, got %+v:\n%s", repo.Commits, diff)
	}
	if want := len(slices.Concat(slices.Collect(maps.Values(files))...)); counted.Load() != int64(want) {
		t.Errorf("progress counted %d bytes of %d", counted.Load(), want)
	}
	wantTokenKeptFromStorage(t, server.TakeLog())

	delete(files, "empty")
	delete(files, "config.json")
	commit = commitOf(files)
	commit.Obsolete = []string{"empty", "never there", weights}
	done, err = newClient(t).Push(t.Context(), commit)
	fixture.Must(t, err)
	if diff := cmp.Diff(Committed{Commit: repo.Commits[2], Others: []string{"config.json"}}, done); diff != "" || repo.Head()["empty"] != nil {
		t.Errorf("second push (-want +got):\n%s", diff)
	}
	if n := puts(server.TakeLog()); n > 0 {
		t.Errorf("sent %d stored objects again", n)
	}
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")
	wantFiles(t, open(t), files)
}

func TestPushResumesWithinAFile(t *testing.T) {
	for expired, wantPuts := range map[bool]int{false: 1, true: 1 + 5} {
		server, files := serveUploads(t), hubtest.Files{weights: modelFiles()[weights]}
		server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			failing := r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/5")
			if failing {
				w.WriteHeader(http.StatusInternalServerError)
			}
			return failing
		})
		// With one connection, the first four parts are in before the last one fails.
		client := newClient(t)
		client.slots = make(chan struct{}, 1)
		_, err := client.Push(t.Context(), commitOf(files))
		wantError(t, err, "model.safetensors: part 5")
		if commits := server.Repo(model.ID).Commits; len(commits) != 1 {
			t.Fatalf("a failed upload left %d commits", len(commits))
		}
		server.Intercept(nil)
		server.TakeLog()
		if expired {
			server.ExpireAddresses()
		}
		_, err = client.Push(t.Context(), commitOf(files))
		fixture.Must(t, err)
		if got := puts(server.TakeLog()); got != wantPuts {
			t.Errorf("expired %v: sent %d parts, want %d", expired, got, wantPuts)
		}
		wantFiles(t, open(t), files)
	}
}

func TestPushRefusals(t *testing.T) {
	server := serveUploads(t)
	commit := commitOf(hubtest.Files{"a.txt": []byte("a")})
	for token, want := range map[string]string{"": "needs a token", "hf_wrong": "may not create"} {
		t.Setenv("HF_TOKEN", token)
		_, err := newClient(t).Push(t.Context(), commit)
		wantError(t, err, want)
	}
	t.Setenv("HF_TOKEN", hubtest.Token)
	commit.Files[0].SHA256 = digest.Bytes([]byte("b"))
	_, err := newClient(t).Push(t.Context(), commit)
	wantError(t, err, "a.txt changed after it was verified")
	server.Add(model.ID, hubtest.Files{".gitignore": []byte("a.txt")})
	_, err = newClient(t).Push(t.Context(), commit)
	wantError(t, err, ".gitignore excludes a.txt")
}
