package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/tensor"
)

const (
	filesPerCall = 256
	sampleBytes  = 512
	// maxInlineBytes is what the Hub accepts in the body of one commit.
	maxInlineBytes = 1 << 30
	// uploadTimeout leaves the Hub time to join parts and to commit.
	uploadTimeout = 5 * time.Minute
)

// An Upload is a file for a commit.
type Upload struct {
	Name   string
	SHA256 string
	File   tensor.File

	large bool
}

// A Commit adds or replaces files on a repository's main branch.
type Commit struct {
	Repo    Repo
	Summary string
	Files   []Upload
	// Obsolete names files to delete if the repository has them.
	Obsolete []string
	// Public applies to a repository that has to be created.
	Public bool
	// Progress counts bytes as they are sent or found to be there already.
	Progress func(bytes int64)
}

// Committed is the outcome of Push.
type Committed struct {
	Commit  string `json:"commit"`
	Created bool   `json:"created"`
	// Others names the repository's files that the commit neither wrote nor deleted.
	Others []string `json:"others,omitempty"`
}

// Push uploads large files, then makes one commit; until then the repository
// shows nothing new. After a failure, pushing again sends only what is missing.
func (c *Client) Push(ctx context.Context, commit Commit) (done Committed, err error) {
	if c.offline {
		return done, errors.New("HF_HUB_OFFLINE is set: unset it to upload")
	}
	if c.token == "" {
		return done, errors.New("uploading needs a token with write access: set HF_TOKEN or run `hf auth login`")
	}
	// Uploads carry the token even where reads may not.
	explicit := *c
	explicit.implicit = true
	explicit.http = &http.Client{Transport: authorizer{c.http.Transport.(authorizer).next, &explicit}}
	commit.Files = slices.Clone(commit.Files)
	if done, err = (&push{&explicit, commit}).run(ctx); err != nil {
		return done, fmt.Errorf("uploading to hf:%s: %w", commit.Repo, err)
	}
	return done, nil
}

type push struct {
	*Client
	Commit
}

func (p *push) run(ctx context.Context) (done Committed, err error) {
	if done.Created, err = p.create(ctx); err != nil {
		return done, err
	}
	before, err := p.Snapshot(ctx, p.Repo, "")
	if err != nil {
		return done, err
	}
	for files := range slices.Chunk(p.Files, filesPerCall) {
		if err := p.classify(ctx, files); err != nil {
			return done, err
		}
		if err := p.sendLarge(ctx, files); err != nil {
			return done, err
		}
	}
	var deletions []string
	names, _ := before.List()
	for _, name := range names {
		if slices.ContainsFunc(p.Files, func(u Upload) bool { return u.Name == name }) {
			continue
		}
		if slices.Contains(p.Obsolete, name) {
			deletions = append(deletions, name)
		} else if name != ".gitattributes" {
			done.Others = append(done.Others, name)
		}
	}
	done.Commit, err = p.commit(ctx, deletions)
	return done, err
}

type object = map[string]any

func (p *push) post(ctx context.Context, address, mediaType string, body, result any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {mediaType}, "Accept": {mediaType}}
	_, err = p.call(ctx, request{http.MethodPost, address, header, sectionOf(data), uploadTimeout}, result)
	return err
}

func (p *push) create(ctx context.Context) (created bool, err error) {
	body := object{"name": p.Repo.ID, "type": p.Repo.kind(), "visibility": "private"}
	if owner, name, ok := strings.Cut(p.Repo.ID, "/"); ok {
		body["organization"], body["name"] = owner, name
	}
	if p.Public {
		body["visibility"] = "public"
	}
	err = p.post(ctx, p.endpoint.String()+"/api/repos/create", "application/json", body, nil)
	if hasStatus(err, http.StatusConflict) {
		return false, nil
	}
	// A token may be allowed to write to a repository and not to create one.
	if hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusUnauthorized) {
		if _, readErr := p.call(ctx, p.get(p.Repo.apiPath("revision", "main")), nil); readErr == nil {
			return false, nil
		}
		return false, fmt.Errorf("the token may not create the repository: check the owner's name and the token's write access (%w)", err)
	}
	return err == nil, err
}

// classify asks which files belong in large-file storage.
func (p *push) classify(ctx context.Context, files []Upload) error {
	var described []object
	for _, u := range files {
		sample, err := io.ReadAll(io.NewSectionReader(u.File, 0, min(sampleBytes, u.File.Size())))
		if err != nil {
			return err
		}
		described = append(described, object{"path": u.Name, "size": u.File.Size(), "sample": sample})
	}
	type answer struct {
		Path, UploadMode string
		ShouldIgnore     bool
	}
	var reply struct{ Files []answer }
	if err := p.post(ctx, p.endpoint.String()+p.Repo.apiPath("preupload", "main"), "application/json", object{"files": described}, &reply); err != nil {
		return err
	}
	for i, u := range files {
		at := slices.IndexFunc(reply.Files, func(a answer) bool { return a.Path == u.Name })
		if at < 0 {
			return fmt.Errorf("the Hub did not say how to upload %s", u.Name)
		}
		if reply.Files[at].ShouldIgnore {
			return fmt.Errorf("the repository's .gitignore excludes %s, and the receipts need it: change the .gitignore", u.Name)
		}
		files[i].large = reply.Files[at].UploadMode == "lfs" && u.File.Size() > 0
	}
	return nil
}

func (p *push) sendLarge(ctx context.Context, files []Upload) error {
	var wanted []object
	byDigest := map[string]Upload{}
	for _, u := range files {
		if _, twice := byDigest[u.SHA256]; u.large && !twice {
			wanted, byDigest[u.SHA256] = append(wanted, object{"oid": u.SHA256, "size": u.File.Size()}), u
		} else {
			p.Progress(u.File.Size())
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	var reply struct{ Objects []lfsObject }
	batch := object{"operation": "upload", "transfers": []string{"basic", "multipart"}, "objects": wanted, "hash_algo": "sha256", "ref": object{"name": "main"}}
	if err := p.post(ctx, p.endpoint.String()+p.Repo.webPath()+".git/info/lfs/objects/batch", lfsMediaType, batch, &reply); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, u := range byDigest {
		group.Go(func() error {
			err := errors.New("the Hub did not say where to send it")
			if at := slices.IndexFunc(reply.Objects, func(o lfsObject) bool { return o.OID == u.SHA256 }); at >= 0 {
				err = p.sendObject(ctx, u, reply.Objects[at])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", u.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (p *push) commit(ctx context.Context, deletions []string) (string, error) {
	lines := []object{{"key": "header", "value": object{"summary": p.Summary, "description": ""}}}
	var inline int64
	for _, u := range p.Files {
		if u.large {
			lines = append(lines, object{"key": "lfsFile", "value": object{"path": u.Name, "algo": "sha256", "oid": u.SHA256, "size": u.File.Size()}})
			continue
		}
		if inline += u.File.Size(); inline > maxInlineBytes {
			return "", fmt.Errorf("with %s, the files that the Hub keeps out of large-file storage pass %d bytes", u.Name, maxInlineBytes)
		}
		content, err := io.ReadAll(io.NewSectionReader(u.File, 0, u.File.Size()))
		if err != nil || digest.Bytes(content) != u.SHA256 {
			return "", cmp.Or(err, fmt.Errorf("%s changed after it was verified", u.Name))
		}
		lines = append(lines, object{"key": "file", "value": object{"path": u.Name, "encoding": "base64", "content": content}})
	}
	for _, name := range deletions {
		lines = append(lines, object{"key": "deletedFile", "value": object{"path": name}})
	}
	var body []byte
	for _, line := range lines {
		data, err := json.Marshal(line)
		if err != nil {
			return "", err
		}
		body = append(append(body, data...), '\n')
	}
	var reply struct{ CommitOID string }
	header := http.Header{"Content-Type": {"application/x-ndjson"}}
	_, err := p.call(ctx, request{http.MethodPost, p.endpoint.String() + p.Repo.apiPath("commit", "main"), header, sectionOf(body), uploadTimeout}, &reply)
	return reply.CommitOID, err
}
