// Package hubtest is a Hub for tests, on the loopback interface. It answers as
// huggingface_hub's source expects; a peers test runs that client against it.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ingot-build/ingot/internal/fixture"
)

// Token is the made-up token that has access to everything.
const Token = "hf_madeUpForTests"

const (
	pageFiles = 3
	// Files above largeBytes go to large-file storage, those above PartBytes in parts.
	largeBytes = 128 << 10
	// PartBytes is the size of the parts of an upload.
	PartBytes = 256 << 10
)

// Files holds a commit's files by name.
type Files map[string][]byte

// A Repo is a repository with the one branch "main".
type Repo struct {
	Private, Gated bool
	// Commits lists the commit ids, oldest first.
	Commits []string
	trees   map[string]Files
}

// Head returns the files of the newest commit.
func (r *Repo) Head() Files { return r.trees[r.Commits[len(r.Commits)-1]] }

func (r *Repo) commit(files Files) string {
	sum := sha1.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sum.Write(fmt.Appendf(nil, "%d %s %s", len(r.Commits), name, sha256Of(files[name])))
	}
	id := fmt.Sprintf("%x", sum.Sum(nil))
	r.Commits, r.trees[id] = append(r.Commits, id), files
	return id
}

// A Request is one entry of the log.
type Request struct {
	// Storage tells the host that holds large files from the Hub itself.
	Storage                     bool
	Method, Path, Authorization string
	// Sent is the size of the reply's body.
	Sent int
}

// A Server is a Hub and, on another port, the storage that it redirects to.
type Server struct {
	URL string

	storageURL string
	mu         sync.Mutex
	repos      map[string]*Repo
	objects    map[string][]byte
	uploads    map[string]map[int][]byte
	// epoch is part of each signed address.
	epoch     int
	log       []Request
	intercept func(w http.ResponseWriter, r *http.Request) (handled bool)
}

// New starts a server until the test ends.
func New(tb testing.TB) *Server {
	s := &Server{repos: map[string]*Repo{}, objects: map[string][]byte{}, uploads: map[string]map[int][]byte{}}
	hub, storage := httptest.NewServer(s.handler(false, s.serveHub)), httptest.NewServer(s.handler(true, s.serveStorage))
	tb.Cleanup(hub.Close)
	tb.Cleanup(storage.Close)
	// The official client tells storage from the Hub by the host's name.
	s.URL, s.storageURL = hub.URL, strings.Replace(storage.URL, "127.0.0.1", "localhost", 1)
	return s
}

// Use points the HF_* variables at the server and at an empty home, with no token.
func (s *Server) Use(tb testing.TB) *Server {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") {
			tb.Setenv(name, "")
			fixture.Must(tb, os.Unsetenv(name))
		}
	}
	tb.Setenv("HF_ENDPOINT", s.URL)
	tb.Setenv("HF_HOME", tb.TempDir())
	return s
}

// Add commits files to a repository, such as "owner/name" or "datasets/owner/name", in place of its earlier ones.
func (s *Server) Add(id string, files Files) *Repo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.add(id, files)
}

func (s *Server) add(id string, files Files) *Repo {
	if s.repos[id] == nil {
		s.repos[id] = &Repo{trees: map[string]Files{}}
	}
	for _, data := range files {
		s.objects[sha256Of(data)] = data
	}
	s.repos[id].commit(files)
	return s.repos[id]
}

// ReadDir returns the files of a flat folder, for Add.
func ReadDir(tb testing.TB, dir string) Files {
	names, err := fs.Glob(os.DirFS(dir), "*")
	fixture.Must(tb, err)
	files := Files{}
	for _, name := range names {
		files[name], err = os.ReadFile(filepath.Join(dir, name))
		fixture.Must(tb, err)
	}
	return files
}

// Repo returns a repository, or nil.
func (s *Server) Repo(id string) *Repo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.repos[id]
}

// Intercept lets a test answer requests in the server's place, one at a time. nil ends that.
func (s *Server) Intercept(intercept func(w http.ResponseWriter, r *http.Request) (handled bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// ExpireAddresses voids the signed addresses given out so far.
func (s *Server) ExpireAddresses() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch++
}

// TakeLog returns the requests since it was last called.
func (s *Server) TakeLog() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.log
	s.log = nil
	return log
}

// Downloaded is the number of bytes that storage sent since the log was last taken. It takes the log.
func (s *Server) Downloaded() (bytes int) {
	for _, request := range s.TakeLog() {
		if request.Storage {
			bytes += request.Sent
		}
	}
	return bytes
}

// handler works out each reply under the lock and sends it after. A reply
// shorter than its Content-Length reaches the client as a cut connection.
func (s *Server) handler(storage bool, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		s.mu.Lock()
		if s.intercept == nil || !s.intercept(reply, r) {
			serve(reply, r)
		}
		s.log = append(s.log, Request{storage, r.Method, r.URL.Path, r.Header.Get("Authorization"), reply.Body.Len()})
		s.mu.Unlock()
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}
}

func sha256Of(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func gitID(data []byte) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

func isLarge(name string, size int) bool {
	return size > largeBytes || strings.HasSuffix(name, ".gguf") || strings.HasSuffix(name, ".safetensors")
}

type object = map[string]any

func sendJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
	sendJSON(w, object{"error": code})
}

func authorized(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer "+Token }

// route splits a path into its repository, its action and the rest.
func route(path string) (id, action, rest string) {
	path = strings.TrimPrefix(strings.TrimPrefix(path[1:], "api/models/"), "api/")
	kind := ""
	if after, ok := strings.CutPrefix(path, "datasets/"); ok {
		kind, path = "datasets/", after
	}
	parts := append(strings.SplitN(path, "/", 4), "", "", "")
	return kind + parts[0] + "/" + strings.TrimSuffix(parts[1], ".git"), parts[2], parts[3]
}

func (s *Server) serveHub(w http.ResponseWriter, r *http.Request) {
	id, action, rest := route(r.URL.Path)
	repo := s.repos[id]
	switch {
	case r.Method == http.MethodPost:
		s.serveUpload(w, r, id, action)
	case repo == nil || repo.Private && !authorized(r):
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
	case repo.Gated && !authorized(r) && (action == "resolve" || action == "auth-check"):
		refuse(w, http.StatusUnauthorized, "GatedRepo")
	case action != "auth-check":
		commit, name, _ := strings.Cut(rest, "/")
		if commit == "main" || commit == "" {
			commit = repo.Commits[len(repo.Commits)-1]
		}
		switch files := repo.trees[commit]; {
		case files == nil:
			refuse(w, http.StatusNotFound, "RevisionNotFound")
		case action == "tree":
			s.serveTree(w, r, files, repo.Gated && !authorized(r))
		case action == "resolve":
			w.Header().Set("X-Repo-Commit", commit)
			s.serveFile(w, r, files, name)
		default:
			sendJSON(w, object{"id": strings.TrimPrefix(id, "datasets/"), "sha": commit})
		}
	}
}

func (s *Server) serveTree(w http.ResponseWriter, r *http.Request, files Files, blank bool) {
	names := slices.Sorted(maps.Keys(files))
	first, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if first+pageFiles < len(names) {
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, s.URL, r.URL.Path, first+pageFiles))
	}
	page := []object{}
	for _, name := range names[first:min(first+pageFiles, len(names))] {
		data := files[name]
		entry := object{"type": "file", "path": name, "size": len(data), "oid": gitID(data)}
		if isLarge(name, len(data)) {
			oid := sha256Of(data)
			entry["oid"] = gitID([]byte(oid))
			if blank {
				oid = strings.Repeat("*", len(oid))
			}
			entry["lfs"] = object{"oid": oid, "size": len(data), "pointerSize": 134}
		}
		page = append(page, entry)
	}
	sendJSON(w, page)
}

func (s *Server) signed(path string) string {
	return fmt.Sprintf("%s/%s?signature=secret%d", s.storageURL, path, s.epoch)
}

func (s *Server) serveFile(w http.ResponseWriter, r *http.Request, files Files, name string) {
	switch data, ok := files[name]; {
	case !ok:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case isLarge(name, len(data)):
		w.Header().Set("X-Linked-Etag", strconv.Quote(sha256Of(data)))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(data)))
		http.Redirect(w, r, s.signed(sha256Of(data)), http.StatusFound)
	default:
		w.Header().Set("ETag", strconv.Quote(gitID(data)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func (s *Server) serveStorage(w http.ResponseWriter, r *http.Request) {
	switch data, ok := s.objects[r.URL.Path[1:]]; {
	case r.URL.Query().Get("signature") != fmt.Sprint("secret", s.epoch):
		w.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodPut:
		s.servePut(w, r)
	case ok:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}
