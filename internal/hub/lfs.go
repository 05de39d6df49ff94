package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/digest"
)

const lfsMediaType = "application/vnd.git-lfs+json"

// An lfsObject is the Hub's answer for one large file. No action means that it is stored already.
type lfsObject struct {
	OID     string
	Actions struct{ Upload, Verify *lfsAction }
	Error   *struct{ Message string }
}

type lfsAction struct {
	Href string `json:"href"`
	// Header holds, for a multipart upload, chunk_size and each part's address under its number.
	Header map[string]any `json:"header"`
}

func (p *push) sendObject(ctx context.Context, u Upload, o lfsObject) (err error) {
	switch upload := o.Actions.Upload; {
	case o.Error != nil:
		return fmt.Errorf("the Hub refuses it: %q", o.Error.Message)
	case upload == nil:
		p.Progress(u.File.Size())
		return nil
	case upload.Header["chunk_size"] != nil:
		err = p.sendMultipart(ctx, u, *upload)
	default:
		if _, err = p.put(ctx, upload.Href, io.NewSectionReader(u.File, 0, u.File.Size())); err == nil {
			p.Progress(u.File.Size())
		}
	}
	if err != nil || o.Actions.Verify == nil {
		return err
	}
	return p.post(ctx, o.Actions.Verify.Href, "application/json", object{"oid": u.SHA256, "size": u.File.Size()}, nil)
}

func (p *push) put(ctx context.Context, address string, body *io.SectionReader) (etag string, err error) {
	p.slots <- struct{}{}
	defer func() { <-p.slots }()
	header, err := p.call(ctx, request{http.MethodPut, address, nil, body, uploadTimeout}, nil)
	return header.Get("ETag"), err
}

// A multipart is an upload in parts. It is kept on disk as it goes, because the
// Hub opens a new one each time that it is asked and forgets the parts sent.
type multipart struct {
	Action lfsAction `json:"action"`
	// ETags holds the storage's receipt for each part sent, by number.
	ETags map[int]string `json:"etags"`
}

func (p *push) sendMultipart(ctx context.Context, u Upload, action lfsAction) error {
	// The addresses are signed, so the folder is private.
	path := filepath.Join(p.home, "ingot-uploads", digest.Bytes([]byte(p.URL(p.Repo)+" "+u.SHA256))+".json")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	var earlier multipart
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &earlier) == nil && earlier.ETags != nil {
		err := p.sendParts(ctx, u, earlier, path)
		// A refusal means that the earlier addresses have expired.
		if refusal, ok := errors.AsType[*StatusError](err); !ok || refusal.Status >= http.StatusInternalServerError {
			return err
		}
	}
	return p.sendParts(ctx, u, multipart{action, map[int]string{}}, path)
}

func (m multipart) parts(size int64) (chunk int64, addresses []string, err error) {
	text, _ := json.Marshal(m.Action.Header["chunk_size"])
	if chunk, err = strconv.ParseInt(strings.Trim(string(text), `"`), 10, 64); err != nil || chunk <= 0 {
		return 0, nil, fmt.Errorf("the Hub gave %s as the size of a part", text)
	}
	numbered := map[int]string{}
	for key, value := range m.Action.Header {
		if number, err := strconv.Atoi(key); err == nil {
			numbered[number], _ = value.(string)
		}
	}
	for offset := int64(0); offset < size; offset += chunk {
		address := numbered[len(addresses)+1]
		if address == "" {
			return 0, nil, fmt.Errorf("the Hub gave no address for part %d", len(addresses)+1)
		}
		addresses = append(addresses, address)
	}
	return chunk, addresses, nil
}

func (p *push) sendParts(ctx context.Context, u Upload, m multipart, path string) error {
	chunk, addresses, err := m.parts(u.File.Size())
	if err != nil {
		return err
	}
	var mu sync.Mutex
	parts := make([]object, len(addresses))
	group, partsCtx := errgroup.WithContext(ctx)
	group.SetLimit(cap(p.slots))
	for i, address := range addresses {
		offset := int64(i) * chunk
		body := io.NewSectionReader(u.File, offset, min(chunk, u.File.Size()-offset))
		mu.Lock()
		etag := m.ETags[i+1]
		mu.Unlock()
		group.Go(func() (err error) {
			if etag == "" {
				if etag, err = p.put(partsCtx, address, body); err != nil {
					return fmt.Errorf("part %d: %w", i+1, err)
				}
				mu.Lock()
				defer mu.Unlock()
				m.ETags[i+1] = etag
				err = m.save(path)
			}
			parts[i] = object{"partNumber": i + 1, "etag": etag}
			p.Progress(body.Size())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := p.post(ctx, m.Action.Href, lfsMediaType, object{"oid": u.SHA256, "parts": parts}, nil); err != nil {
		return err
	}
	return os.Remove(path)
}

func (m multipart) save(path string) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(path, data)
}
