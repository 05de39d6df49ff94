package corpus

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// Remote is the device of a run that went through an Endpoint.
const Remote = "endpoint"

// DefaultConcurrency is the most requests in flight unless options say otherwise.
const DefaultConcurrency = 32

const (
	attempts      = 6
	maxReplyBytes = 64 << 20
	// A request may wait in a busy server's queue, and then for a slow model.
	requestTimeout = 30 * time.Minute
	longestWait    = 2 * time.Minute
)

// EndpointOptions say how to reach an OpenAI-compatible server.
type EndpointOptions struct {
	// URL is the server's address, with or without /v1.
	URL string
	// Model is its name for the model; it may be empty if it serves only one.
	Model       string
	APIKey      string
	Concurrency int
}

// An Endpoint is a Generator that asks a server. It gives no probability mass.
type Endpoint struct {
	options EndpointOptions
	base    *url.URL
	client  *http.Client
	model   Identity
	// tokenizer is needed only for a server that gives no token ids.
	tokenizer    *tokenizer.Tokenizer
	tokenizerErr error
	// llama says that the server is a llama-server, which is asked for ids in its own way.
	llama bool
	// firstWait is the pause before the first retry; it doubles from there.
	firstWait   time.Duration
	retokenized atomic.Bool
}

// NewEndpoint connects to a server that serves model, of which only the
// tokenizer is read.
func NewEndpoint(ctx context.Context, options EndpointOptions, model *tensor.Model) (*Endpoint, error) {
	base, err := url.Parse(options.URL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the endpoint is not a URL such as http://localhost:8000/v1")
	}
	base.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/completions"), "/chat")
	base.Path = cmp.Or(base.Path, "/v1")
	if options.Concurrency = cmp.Or(options.Concurrency, DefaultConcurrency); options.Concurrency < 1 {
		return nil, fmt.Errorf("concurrency is %d: use 1 or more", options.Concurrency)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = options.Concurrency
	e := &Endpoint{options: options, base: base, firstWait: 250 * time.Millisecond, client: &http.Client{
		Transport: transport, Timeout: requestTimeout,
		// The key and the prompts go to the server that the user named, and no other.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	e.tokenizer, e.tokenizerErr = tokenizer.New(model.Metadata)
	if e.model, err = Identify(model); err != nil {
		return nil, err
	}
	return e, e.findModel(ctx)
}

// findModel picks the served model, and compares its vocabulary where the server tells it.
func (e *Endpoint) findModel(ctx context.Context) error {
	var list struct {
		Data []struct {
			ID   string
			Meta struct {
				Vocabulary int `json:"n_vocab"`
			}
		}
	}
	if err := e.call(ctx, "models", nil, &list); err != nil {
		var refused *statusError
		if errors.As(err, &refused) && refused.code == http.StatusNotFound {
			return nil
		}
		return err
	}
	var names []string
	for _, served := range list.Data {
		names, e.llama = append(names, served.ID), served.Meta.Vocabulary != 0
		if e.options.Model == "" && len(list.Data) == 1 {
			e.options.Model = served.ID
		}
		if size := served.Meta.Vocabulary; served.ID == e.options.Model && size != 0 && size != e.model.Vocabulary {
			return fmt.Errorf("the server's model has %d tokens and the given one %d: name the model that it serves", size, e.model.Vocabulary)
		}
	}
	if e.options.Model == "" && len(names) > 1 {
		return fmt.Errorf("the server has several models (%s): choose one with --endpoint-model", strings.Join(names, ", "))
	}
	return nil
}

// Retokenized reports whether some answer came without token ids, so that its
// text had to be tokenized here.
func (e *Endpoint) Retokenized() bool { return e.retokenized.Load() }

func (e *Endpoint) describe() (Identity, string, bool) { return e.model, Remote, false }

func (e *Endpoint) encode(prompt Prompt, settings Settings) ([]int32, error) {
	if e.tokenizer == nil {
		return nil, nil
	}
	return prompt.Encode(e.tokenizer, settings)
}

func (e *Endpoint) generate(ctx context.Context, b *batch) error {
	group, ctx := errgroup.WithContext(ctx)
	var mu sync.Mutex
	ended := make(chan struct{}, len(b.requests))
	for next, running := 0, 0; next < len(b.requests) && ctx.Err() == nil; {
		mu.Lock()
		start := running < e.options.Concurrency && b.more(next)
		mu.Unlock()
		if !start {
			if running == 0 {
				break
			}
			<-ended
			running--
			continue
		}
		request := next
		next, running = next+1, running+1
		group.Go(func() error {
			defer func() { ended <- struct{}{} }()
			prompt, output, err := e.answer(ctx, b, request)
			if err != nil {
				return fmt.Errorf("%s: %w", b.requests[request].Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			return b.done(request, prompt, output, nil)
		})
	}
	stopped := ctx.Err()
	return cmp.Or(group.Wait(), stopped)
}

func (e *Endpoint) answer(ctx context.Context, b *batch, index int) (prompt, output []int32, err error) {
	request := b.requests[index]
	body := map[string]any{
		"model": e.options.Model, "max_tokens": request.MaxTokens, "seed": request.Seed % math.MaxInt32,
		"temperature": request.Sampling.Temperature, "top_p": cmp.Or(request.Sampling.TopP, 1),
		"return_token_ids": true,
	}
	if request.Sampling.TopK > 0 {
		body["top_k"] = request.Sampling.TopK
	}
	if e.llama {
		body["return_tokens"], body["verbose"] = true, true
		// Older ones give ids only beside probabilities, of which these are the cheapest.
		body["n_probs"], body["post_sampling_probs"] = 1, true
	}
	route := "chat/completions"
	if b.settings.Raw || e.tokenizer != nil && !e.tokenizer.HasTemplate() {
		route = "completions"
		body["prompt"], err = b.prompts[index].rawText()
	} else {
		err = addChat(body, b.prompts[index].Chat, b.settings.Thinking)
	}
	if err != nil {
		return nil, nil, err
	}
	var reply completion
	if err := e.call(ctx, route, body, &reply); err != nil {
		return nil, nil, err
	}
	if len(reply.Choices) == 0 {
		return nil, nil, errors.New("the server's reply has no choices")
	}
	prompt, output = reply.ids()
	if len(prompt) == 0 {
		prompt = request.Prompt
	}
	if len(output) == 0 {
		if e.tokenizer == nil {
			return nil, nil, fmt.Errorf("the server gives no token ids, and its text cannot be tokenized here: %w", e.tokenizerErr)
		}
		e.retokenized.Store(true)
		output = reply.tokenize(e.tokenizer)
	}
	// Tokenizing again can give a few more tokens than were asked for, and the budget counts on the limit.
	return prompt, output[:min(len(output), request.MaxTokens)], nil
}

// A statusError is a reply other than 200.
type statusError struct {
	code  int
	text  string
	after time.Duration
}

func (s *statusError) Error() string {
	return fmt.Sprintf("the server answered %d %s: %.300q", s.code, http.StatusText(s.code), s.text)
}

// call retries what a busy or restarting server causes. A nil body makes a GET.
func (e *Endpoint) call(ctx context.Context, route string, body, reply any) error {
	for attempt, wait := 1, e.firstWait; ; attempt, wait = attempt+1, 2*wait {
		data, err := e.send(ctx, route, body)
		if err == nil {
			if err := json.Unmarshal(data, reply); err != nil {
				return fmt.Errorf("%s does not answer as an OpenAI-compatible server: %w", e.base.Host, err)
			}
			return nil
		}
		var refused *statusError
		if errors.As(err, &refused) {
			if refused.code < 500 && refused.code != http.StatusTooManyRequests && refused.code != http.StatusRequestTimeout {
				return err
			}
			wait = min(max(wait, refused.after), longestWait)
		}
		if attempt == attempts {
			return fmt.Errorf("%w (tried %d times)", err, attempts)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

func (e *Endpoint) send(ctx context.Context, route string, body any) (data []byte, err error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
		if data, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, e.base.JoinPath(route).String(), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.options.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+e.options.APIKey)
	}
	response, err := e.client.Do(request)
	if err != nil {
		// The wrapper repeats the URL, whose query may hold a secret.
		return nil, fmt.Errorf("reaching %s: %w", e.base.Host, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, response.Body.Close()) }()
	if data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); err != nil || response.StatusCode == http.StatusOK {
		return data, err
	}
	if e.options.APIKey != "" {
		data = bytes.ReplaceAll(data, []byte(e.options.APIKey), []byte("***"))
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return nil, &statusError{response.StatusCode, string(bytes.TrimSpace(data)), time.Duration(seconds) * time.Second}
}
