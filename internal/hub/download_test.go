package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/tensor"
)

const (
	weights   = "model.safetensors"
	testChunk = 64 << 10
)

var model = Repo{ID: "owner/model"}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func modelFiles() hubtest.Files {
	return hubtest.Files{
		weights: noise(1, 1<<20+17), "config.json": []byte("{}"), "empty": {},
		"sub dir/a#b?%.txt": []byte("odd name"), "other.gguf": noise(2, 200<<10),
	}
}

func serve(t *testing.T) (*hubtest.Server, hubtest.Files) {
	server, files := hubtest.New(t).Use(t), modelFiles()
	server.Add(model.ID, files)
	return server, files
}

func newClient(t *testing.T) *Client {
	t.Helper()
	c, err := New()
	fixture.Must(t, err)
	c.backoff, c.chunkBytes = time.Millisecond, testChunk
	return c
}

func open(t *testing.T) *Snapshot {
	t.Helper()
	s, err := newClient(t).Snapshot(t.Context(), model, "")
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, s.Close()) })
	return s
}

func fetch(t *testing.T, s *Snapshot, names ...string) error {
	return s.Fetch(t.Context(), names, func(int64) {})
}

func wantFiles(t *testing.T, s *Snapshot, files hubtest.Files) {
	t.Helper()
	for name, want := range files {
		if got, err := tensor.ReadFile(s, name); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %d bytes and %v, want its %d bytes", name, len(got), err, len(want))
		}
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
	if strings.Contains(err.Error(), hubtest.Token) || strings.Contains(err.Error(), "secret") {
		t.Errorf("the error tells a secret: %v", err)
	}
}

// rangeOf returns the range that a request to storage asks for.
func rangeOf(r *http.Request) (first, last int, ok bool) {
	_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
	return first, last, err == nil && r.URL.Query().Has("signature")
}

func TestFetchFillsTheStandardCache(t *testing.T) {
	server, files := serve(t)
	s := open(t)
	names, _ := s.List()
	if diff := cmp.Diff(slices.Sorted(maps.Keys(files)), names); diff != "" {
		t.Fatalf("listing over two pages (-want +got):\n%s", diff)
	}
	var counted atomic.Int64
	missing := int64(len(slices.Concat(slices.Collect(maps.Values(files))...)))
	fixture.Must(t, s.Fetch(t.Context(), names, func(n int64) { counted.Add(n) }))
	if counted.Load() != missing {
		t.Errorf("progress counted %d bytes of %d", counted.Load(), missing)
	}
	root := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--owner--model")
	commit := server.Repo(model.ID).Commits[0]
	for path, want := range map[string][]byte{
		"refs/main": []byte(commit), "snapshots/" + commit + "/" + weights: files[weights],
		"blobs/" + digest.Bytes(files[weights]):          files[weights],
		"blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b": []byte("{}"), // from git hash-object
	} {
		if got, err := os.ReadFile(filepath.Join(root, path)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has other bytes (%v)", path, err)
		}
	}
	server.TakeLog()
	wantFiles(t, open(t), files)
	if log := server.TakeLog(); len(log) != 1 {
		t.Errorf("a full cache needs the pin alone, got %v", log)
	}
}

func TestWeightsAreReadByRanges(t *testing.T) {
	server, files := serve(t)
	s := open(t)
	file, err := s.Open(weights)
	fixture.Must(t, err)
	for _, read := range [][2]int{{0, 8}, {8, 1000}, {500_000, 64}, {700_000, 100}, {len(files[weights]) - 5, 5}} {
		got := make([]byte, read[1])
		if _, err := file.ReadAt(got, int64(read[0])); err != nil || !bytes.Equal(got, files[weights][read[0]:][:read[1]]) {
			t.Errorf("read %v gave other bytes (%v)", read, err)
		}
		server.ExpireAddresses()
	}
	if got, want := server.Downloaded(), minReadAhead+64+100+5; got != want || s.Path(weights) != "" {
		t.Errorf("downloaded %d bytes to %q, want %d and no file", got, s.Path(weights), want)
	}
	if n, err := file.ReadAt(make([]byte, 10), file.Size()-3); n != 3 || !errors.Is(err, io.EOF) {
		t.Errorf("reading past the end gave %d, %v", n, err)
	}
	if _, err := s.Open("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening an absent file gave %v", err)
	}
}

func TestRevisionsArePinned(t *testing.T) {
	server, files := serve(t)
	s := open(t)
	server.Add(model.ID, hubtest.Files{weights: []byte("newer")})
	wantFiles(t, s, files)
	wantFiles(t, open(t), hubtest.Files{weights: []byte("newer")})
	for revision, want := range map[string]string{"v2": "no such branch", "../../x": "not a branch", strings.Repeat("0", 40): "no such branch"} {
		_, err := newClient(t).Snapshot(t.Context(), model, revision)
		wantError(t, err, want)
	}
}

func TestAccess(t *testing.T) {
	tokenFile := filepath.Join(t.TempDir(), "token")
	fixture.Must(t, os.WriteFile(tokenFile, []byte("\ufeff"+hubtest.Token+"\r\n"), 0o600))
	for name, test := range map[string]struct {
		gated bool
		env   []string
		want  string
	}{
		"private":        {want: "if it is private, set HF_TOKEN"},
		"gated":          {gated: true, want: "gated: accept its terms"},
		"wrong token":    {gated: true, env: []string{"HF_TOKEN=hf_wrong"}, want: "use a token that has access"},
		"token":          {gated: true, env: []string{"HF_TOKEN=" + hubtest.Token, "HUGGING_FACE_HUB_TOKEN=hf_wrong"}},
		"older variable": {env: []string{"HUGGING_FACE_HUB_TOKEN=" + hubtest.Token}},
		"token file":     {env: []string{"HF_TOKEN_PATH=" + tokenFile}},
		"token in home":  {env: []string{"HF_HOME=" + filepath.Dir(tokenFile)}},
		"withheld":       {env: []string{"HF_TOKEN=" + hubtest.Token, "HF_HUB_DISABLE_IMPLICIT_TOKEN=yes"}, want: "no access"},
	} {
		t.Run(name, func(t *testing.T) {
			server, files := serve(t)
			server.Repo(model.ID).Gated, server.Repo(model.ID).Private = test.gated, !test.gated
			for _, variable := range test.env {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			if test.want != "" {
				_, err := newClient(t).Snapshot(t.Context(), model, "")
				wantError(t, err, test.want)
				return
			}
			wantFiles(t, open(t), files)
			wantTokenKeptFromStorage(t, server.TakeLog())
		})
	}
}

func wantTokenKeptFromStorage(t *testing.T, log []hubtest.Request) {
	t.Helper()
	storage := slices.DeleteFunc(slices.Clone(log), func(r hubtest.Request) bool { return !r.Storage })
	if len(storage) == 0 || slices.ContainsFunc(storage, func(r hubtest.Request) bool { return r.Authorization != "" }) {
		t.Errorf("storage must be asked, and never with a token: %v", storage)
	}
}

func TestTokenStaysOutOfPagesElsewhereAndErrors(t *testing.T) {
	server, _ := serve(t)
	t.Setenv("HF_TOKEN", hubtest.Token)
	seen := make(chan string, 1)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Authorization")
		w.Header().Set("X-Error-Message", "bad token "+hubtest.Token)
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer elsewhere.Close()
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Link", "<"+elsewhere.URL+`/page?signature=secret>; rel="next"`)
		return false
	})
	_, err := newClient(t).Snapshot(t.Context(), Repo{ID: "owner/few"}, server.Add("owner/few", hubtest.Files{}).Commits[0])
	wantError(t, err, "bad token [token]")
	if got := <-seen; got != "" {
		t.Errorf("another host got %q", got)
	}
}

func TestUnusableListings(t *testing.T) {
	oid := strings.Repeat("a", 40)
	for body, want := range map[string]string{
		`[{"type":"file","path":"../../escape","oid":"` + oid + `"}]`: "unusable name",
		`[{"type":"file","path":"a","oid":"../../escape"}]`:           "unusable name or digest",
		`<html>a login page</html>`:                                   "check HF_ENDPOINT",
		`[]`:                                                          "does not end",
	} {
		server, _ := serve(t)
		server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "/tree/") {
				return false
			}
			w.Header().Set("Link", "<"+r.URL.String()+`>; rel="next"`)
			_, _ = io.WriteString(w, body)
			return true
		})
		_, err := newClient(t).Snapshot(t.Context(), model, "")
		wantError(t, err, want)
	}
}

func TestRetries(t *testing.T) {
	for name, test := range map[string]struct {
		status, times int
		header, value string
		want          string
	}{
		"five failures":      {status: 503, times: 5},
		"six failures":       {status: 502, times: 6, want: "gave up after attempt 6: HTTP 502"},
		"rate limit":         {status: 429, times: 2, header: "RateLimit", value: `"api";r=0;t=0`},
		"endless rate limit": {status: 429, times: 1, header: "RateLimit", value: `"api";r=0;t=99999999999999999999`, want: "after attempt 1: the Hub's rate limit"},
		"retry in an hour":   {status: 429, times: 1, header: "Retry-After", value: "3600", want: "after attempt 1"},
		"final":              {status: 400, times: 1, want: "HTTP 400"},
	} {
		t.Run(name, func(t *testing.T) {
			server, _ := serve(t)
			server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				if test.times--; test.times < 0 {
					return false
				}
				if test.header != "" {
					w.Header().Set(test.header, test.value)
				}
				w.WriteHeader(test.status)
				return true
			})
			if _, err := newClient(t).Snapshot(t.Context(), model, ""); test.want != "" {
				wantError(t, err, test.want)
			} else {
				fixture.Must(t, err)
			}
		})
	}
}

func TestLongWaitsAreAnnounced(t *testing.T) {
	server, _ := serve(t)
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("RateLimit", `"api";r=0;t=55`)
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer func(before func(time.Duration, error)) { OnWait = before }(OnWait)
	var announced time.Duration
	OnWait = func(wait time.Duration, _ error) { announced = wait; cancel() }
	if _, err := newClient(t).Snapshot(ctx, model, ""); !errors.Is(err, context.Canceled) || announced != 55*time.Second {
		t.Errorf("announced %v and ended with %v", announced, err)
	}
}

func TestFaultyStorage(t *testing.T) {
	data := modelFiles()[weights]
	for name, test := range map[string]struct {
		answer func(w http.ResponseWriter, first, last int)
		want   string
	}{
		"every body is cut": {answer: func(w http.ResponseWriter, first, last int) {
			w.Header().Set("Content-Length", fmt.Sprint(last+1-first))
			w.WriteHeader(http.StatusPartialContent)
			_, _ = w.Write(data[first:min(last+1, first+9000)])
		}},
		"ranges are ignored": {answer: func(w http.ResponseWriter, _, _ int) { _, _ = w.Write(data) }},
		"other bytes": {want: "differ from the Hub's digest", answer: func(w http.ResponseWriter, first, last int) {
			w.WriteHeader(http.StatusPartialContent)
			_, _ = w.Write(make([]byte, last+1-first))
		}},
		"another range": {want: `got "bytes 1-2/3"`, answer: func(w http.ResponseWriter, _, _ int) {
			w.Header().Set("Content-Range", "bytes 1-2/3")
			w.WriteHeader(http.StatusPartialContent)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			server, _ := serve(t)
			server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				first, last, ok := rangeOf(r)
				if ok {
					test.answer(w, first, last)
				}
				return ok
			})
			s := open(t)
			err := fetch(t, s, weights)
			if test.want == "" {
				fixture.Must(t, err)
				wantFiles(t, s, hubtest.Files{weights: data})
				return
			}
			wantError(t, err, test.want)
			if left, _ := os.ReadDir(s.cachePath("blobs")); len(left) > 0 {
				t.Errorf("left %v in the cache", left)
			}
		})
	}
}

func TestDownloadResumes(t *testing.T) {
	const outage = 10 * testChunk
	for _, damaged := range []bool{false, true} {
		server, files := serve(t)
		server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			first, _, ok := rangeOf(r)
			if ok && first >= outage {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return ok && first >= outage
		})
		s := open(t)
		wantError(t, fetch(t, s, weights), "HTTP 503")
		partial := s.cachePath("blobs", digest.Bytes(files[weights])+".ingot.incomplete")
		kept, err := os.ReadFile(partial)
		if err != nil || len(kept) == 0 || s.Path(weights) != "" {
			t.Fatalf("kept %d bytes (%v), with the final name %q", len(kept), err, s.Path(weights))
		}
		want := len(files[weights]) - len(kept)
		if damaged {
			kept[7]++
			fixture.Must(t, os.WriteFile(partial, kept, 0o666))
			want += len(files[weights])
		}
		server.Intercept(nil)
		server.TakeLog()
		fixture.Must(t, fetch(t, s, weights))
		if got := server.Downloaded(); got != want {
			t.Errorf("damaged %v: downloaded %d more bytes, want %d", damaged, got, want)
		}
		wantFiles(t, s, files)
	}
}

func TestEditsInTheCacheAreRefusedAndKept(t *testing.T) {
	for _, edited := range []string{"[]", `{"longer": true}`} {
		serve(t)
		s := open(t)
		fixture.Must(t, fetch(t, s, "config.json"))
		path := s.Path("config.json")
		fixture.Must(t, os.WriteFile(path, []byte(edited), 0o666))
		_, err := tensor.ReadFile(open(t), "config.json")
		wantError(t, err, "was changed in the cache")
		if kept, _ := os.ReadFile(path); string(kept) != edited {
			t.Errorf("the edit became %q", kept)
		}
	}
}

func TestClientsShareOneDownload(t *testing.T) {
	server, files := serve(t)
	var clients sync.WaitGroup
	for _, s := range []*Snapshot{open(t), open(t), open(t)} {
		clients.Go(func() {
			if err := fetch(t, s, weights); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	if got := server.Downloaded(); got != len(files[weights]) {
		t.Errorf("downloaded %d bytes of a file of %d", got, len(files[weights]))
	}
}

func TestWithoutNetwork(t *testing.T) {
	server, files := serve(t)
	s := open(t)
	fixture.Must(t, fetch(t, s, weights))
	cached := hubtest.Files{weights: files[weights]}

	gone := httptest.NewServer(nil)
	gone.Close()
	t.Setenv("HF_ENDPOINT", gone.URL)
	wantFiles(t, open(t), cached)

	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_OFFLINE", "1")
	server.TakeLog()
	wantFiles(t, open(t), cached)
	wantError(t, fetch(t, open(t), "config.json"), "HF_HUB_OFFLINE")
	fixture.Must(t, os.RemoveAll(s.cachePath("trees")))
	wantFiles(t, open(t), cached)
	_, err := newClient(t).Snapshot(t.Context(), Repo{ID: "owner/other"}, "")
	wantError(t, err, "HF_HUB_OFFLINE")
	if log := server.TakeLog(); len(log) > 0 {
		t.Errorf("requests while offline: %v", log)
	}
}

func TestTimeouts(t *testing.T) {
	serve(t)
	for text, want := range map[string]time.Duration{"": 10 * time.Second, "2.5": 2500 * time.Millisecond, "1500000000": maxTimeout, "1e300": maxTimeout} {
		t.Setenv("HF_HUB_ETAG_TIMEOUT", text)
		if got := newClient(t).apiTimeout; got != want {
			t.Errorf("%q gave %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"soon", "-1", "0", "NaN"} {
		t.Setenv("HF_HUB_ETAG_TIMEOUT", text)
		_, err := New()
		wantError(t, err, "HF_HUB_ETAG_TIMEOUT is")
	}
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	t.Setenv("HF_ENDPOINT", silent.URL)
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.01")
	_, err := newClient(t).Snapshot(t.Context(), model, "")
	wantError(t, err, "nothing arrived for 10ms")
}
