package hub

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

var (
	// ErrOffline means that the cache lacks something and the network is switched off.
	ErrOffline = errors.New("not in the cache, and HF_HUB_OFFLINE is set: unset it to use the Hub")
	// ErrDigest means that a file's bytes are not those that the Hub lists.
	ErrDigest = errors.New("the bytes differ from the Hub's digest")

	errUnreachable = errors.New("cannot reach")
)

// A StatusError is a refusal by the Hub or its storage.
type StatusError struct {
	Status int
	// Code is the Hub's name for the cause, such as "GatedRepo".
	Code    string
	Message string

	hadToken bool
}

func (e *StatusError) Error() string {
	login := "set HF_TOKEN or run `hf auth login`"
	if e.hadToken {
		login = "use a token that has access"
	}
	switch {
	case e.Code == "GatedRepo":
		return "the repository is gated: accept its terms on its Hub page, and " + login
	case e.Code == "RevisionNotFound":
		return "no such branch, tag or commit: check the name after @"
	case e.Code == "RepoNotFound", e.Status == http.StatusUnauthorized:
		return fmt.Sprintf("no such repository, or no access (HTTP %d): check the name; if it is private, %s", e.Status, login)
	case e.Status == http.StatusTooManyRequests:
		return "the Hub's rate limit was reached (a token raises it)"
	}
	return fmt.Sprintf("HTTP %d: %q", e.Status, cmp.Or(e.Message, http.StatusText(e.Status)))
}

func (c *Client) statusError(reply *http.Response) *StatusError {
	var body struct{ Error string }
	// The body only improves the message, and need not be JSON.
	_ = json.NewDecoder(io.LimitReader(reply.Body, 4<<10)).Decode(&body)
	message := cmp.Or(reply.Header.Get("X-Error-Message"), body.Error)
	if c.token != "" {
		message = strings.ReplaceAll(message, c.token, "[token]")
	}
	return &StatusError{reply.StatusCode, reply.Header.Get("X-Error-Code"), message, c.token != "" && c.implicit}
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*StatusError](err)
	return ok && refusal.Status == status
}
