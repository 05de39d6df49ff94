package hub

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"
)

const (
	retries        = 5
	noticeableWait = 4 * time.Second
	// maxWait is twice the Hub's rate-limit window.
	maxWait = 10 * time.Minute
	// maxReplyBytes is far above a listing page of 1,000 files.
	maxReplyBytes = 64 << 20
)

// OnWait hears of each long pause before another attempt. A program may set it as it starts.
var OnWait = func(time.Duration, error) {}

// An authorizer adds the token to each request for the Hub's own scheme, host
// and port. It sits below redirects, paging and upload links, so none of them
// can carry the token anywhere else.
type authorizer struct {
	next   http.RoundTripper
	client *Client
}

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	c := a.client
	if c.implicit && c.token != "" && req.URL.Scheme == c.endpoint.Scheme && req.URL.Host == c.endpoint.Host {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return a.next.RoundTrip(req)
}

type request struct {
	method, url string
	header      http.Header
	body        *io.SectionReader
	timeout     time.Duration
}

// A transientError is worth another attempt.
type transientError struct {
	error
	wait time.Duration
}

func (e transientError) Unwrap() error { return e.error }

// retry calls attempt until it succeeds, fails for good or runs out of tries.
func (c *Client) retry(ctx context.Context, attempt func() error) error {
	for try := 0; ; try++ {
		err := attempt()
		var transient transientError
		if !errors.As(err, &transient) {
			return err
		}
		if try == retries || transient.wait > maxWait {
			return fmt.Errorf("gave up after attempt %d: %w", try+1, transient.error)
		}
		wait := max(transient.wait, c.backoff<<min(try, 3))
		if wait >= noticeableWait {
			OnWait(wait, transient.error)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

// send makes one attempt, and hands a successful reply to read.
func (c *Client) send(ctx context.Context, r request, read func(*http.Response) error) error {
	if c.offline {
		return ErrOffline
	}
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(r.timeout, func() {
		cancel(fmt.Errorf("nothing arrived for %v (HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT set the limit)", r.timeout))
	})
	defer watchdog.Stop()
	watch := func(body io.Reader) io.ReadCloser {
		return io.NopCloser(watchedReader{ctx, body, func() { watchdog.Reset(r.timeout) }})
	}

	req, err := http.NewRequestWithContext(watched, r.method, r.url, nil)
	if err != nil {
		return errors.New("the Hub named a malformed address")
	}
	maps.Copy(req.Header, r.header)
	req.Header.Set("User-Agent", "ingot")
	if r.body != nil && r.body.Size() > 0 {
		req.ContentLength = r.body.Size()
		req.GetBody = func() (io.ReadCloser, error) { return watch(io.NewSectionReader(r.body, 0, r.body.Size())), nil }
		req.Body, _ = req.GetBody()
	}
	reply, err := c.http.Do(req)
	if err != nil {
		return networkError(ctx, fmt.Errorf("%w %s: %w", errUnreachable, req.URL.Host, withoutURL(err)))
	}
	defer func() { _ = reply.Body.Close() }()
	watchedReply := *reply
	if watchedReply.Body = watch(reply.Body); reply.StatusCode >= http.StatusMultipleChoices {
		return c.refusal(&watchedReply)
	}
	return read(&watchedReply)
}

// withoutURL drops the address from an error, because a signed one is a secret.
func withoutURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}

func networkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	dns, _ := errors.AsType[*net.DNSError](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || dns != nil && dns.IsNotFound {
		return err
	}
	return transientError{error: err}
}

// A watchedReader reports signs of life, and marks its failures as transient.
type watchedReader struct {
	ctx   context.Context
	body  io.Reader
	alive func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		err = networkError(r.ctx, err)
	}
	return n, err
}

var rateLimitReset = regexp.MustCompile(`\bt=(\d+)`)

func (c *Client) refusal(reply *http.Response) error {
	err := c.statusError(reply)
	if !slices.Contains([]int{408, 429, 500, 502, 503, 504}, reply.StatusCode) {
		return err
	}
	seconds := reply.Header.Get("Retry-After")
	if match := rateLimitReset.FindStringSubmatch(reply.Header.Get("RateLimit")); match != nil && reply.StatusCode == http.StatusTooManyRequests {
		seconds = match[1]
	}
	wait, _ := parseSeconds(seconds)
	return transientError{err, wait}
}

// call retries a request, decodes its JSON reply into result unless that is nil, and returns its header.
func (c *Client) call(ctx context.Context, r request, result any) (header http.Header, err error) {
	err = c.retry(ctx, func() error { return c.callOnce(ctx, r, result, &header) })
	return header, err
}

func (c *Client) callOnce(ctx context.Context, r request, result any, header *http.Header) error {
	return c.send(ctx, r, func(reply *http.Response) error {
		*header = reply.Header
		data, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))
		if err != nil || result == nil {
			return err
		}
		if err := json.Unmarshal(data, result); err != nil {
			return fmt.Errorf("%s does not answer like a Hub (%w): check HF_ENDPOINT", c.endpoint.Host, err)
		}
		return nil
	})
}

func (c *Client) get(path string) request {
	return request{method: http.MethodGet, url: c.endpoint.String() + path, timeout: c.apiTimeout}
}

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}
