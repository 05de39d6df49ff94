// Package hub talks to the Hugging Face Hub and keeps its standard cache.
package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ingot-build/ingot/internal/textfile"
)

// A Client reads from and uploads to one Hub.
type Client struct {
	endpoint    *url.URL
	home, cache string
	offline     bool
	token       string
	// implicit says whether reads carry the token too; uploads always do.
	implicit bool

	// apiTimeout and fileTimeout bound the silence within one request.
	apiTimeout, fileTimeout time.Duration
	backoff                 time.Duration
	chunkBytes              int64

	http *http.Client
	// slots bounds the transfers in flight, and with them the memory in use.
	slots chan struct{}
}

const (
	connections    = 8
	defaultTimeout = 10 * time.Second
	maxTimeout     = 24 * time.Hour
)

// New returns the client that the HF_* variables describe.
func New() (*Client, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "https" && endpoint.Scheme != "http") {
		return nil, errors.New("HF_ENDPOINT is not an http or https address: correct or unset it")
	}
	home, err := homeDir()
	if err != nil {
		return nil, err
	}
	c := &Client{
		endpoint:   endpoint,
		home:       home,
		cache:      cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		offline:    switchVariable("HF_HUB_OFFLINE"),
		implicit:   !switchVariable("HF_HUB_DISABLE_IMPLICIT_TOKEN"),
		backoff:    time.Second,
		chunkBytes: 8 << 20,
		slots:      make(chan struct{}, connections),
	}
	if c.token, err = findToken(home); err != nil {
		return nil, err
	}
	if c.apiTimeout, err = timeoutVariable("HF_HUB_ETAG_TIMEOUT"); err != nil {
		return nil, err
	}
	if c.fileTimeout, err = timeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT"); err != nil {
		return nil, err
	}
	// HTTP/2 would squeeze all parallel transfers through one connection.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, Protocols: &protocols, MaxIdleConnsPerHost: 4 * connections, IdleConnTimeout: time.Minute}
	c.http = &http.Client{Transport: authorizer{transport, c}}
	return c, nil
}

// URL is the address of a repository's page.
func (c *Client) URL(repo Repo) string {
	page := *c.endpoint
	page.User = nil
	return page.String() + repo.webPath()
}

func homeDir() (string, error) {
	if home := pathVariable("HF_HOME"); home != "" {
		return home, nil
	}
	if cache := pathVariable("XDG_CACHE_HOME"); cache != "" {
		return filepath.Join(cache, "huggingface"), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for the Hub's cache (%w): set HF_HOME", err)
	}
	return filepath.Join(user, ".cache", "huggingface"), nil
}

func findToken(home string) (string, error) {
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if token := strings.TrimSpace(os.Getenv(name)); token != "" {
			return token, nil
		}
	}
	path := cmp.Or(pathVariable("HF_TOKEN_PATH"), filepath.Join(home, "token"))
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err == nil {
		data, err = textfile.Decode(data)
	}
	if err != nil {
		return "", fmt.Errorf("reading the Hub token from %s: %w", path, err)
	}
	return strings.TrimSpace(string(data)), nil
}

// pathVariable expands a leading ~ as huggingface_hub does, so both use one cache.
func pathVariable(name string) string {
	path := os.Getenv(name)
	if user, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return user + path[1:]
	}
	return path
}

func switchVariable(name string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(strings.TrimSpace(os.Getenv(name))))
}

func timeoutVariable(name string) (time.Duration, error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return defaultTimeout, nil
	}
	timeout, ok := parseSeconds(text)
	if !ok || timeout == 0 {
		return 0, fmt.Errorf("%s is %q: give a number of seconds above 0", name, text)
	}
	return timeout, nil
}

// parseSeconds caps its result before converting, so that no number overflows.
func parseSeconds(text string) (time.Duration, bool) {
	seconds, err := strconv.ParseFloat(text, 64)
	return time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second)), err == nil && seconds >= 0
}
