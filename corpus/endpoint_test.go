package corpus

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// serve starts a server whose completions come from reply, as a status and a body.
func serve(t *testing.T, model *tensor.Model, reply func(r *http.Request) (int, string)) *Endpoint {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := http.StatusOK, `{"data": [{"id": "served"}]}`
		if r.URL.Path != "/v1/models" {
			status, body = reply(r)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	endpoint, err := NewEndpoint(t.Context(), EndpointOptions{URL: server.URL, APIKey: "secret", Concurrency: 3}, model)
	fixture.Must(t, err)
	endpoint.firstWait = time.Millisecond
	return endpoint
}

func TestEndpointTakesIDsWhereTheyAre(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	for reply, want := range map[string]string{
		`{"prompt_token_ids": [9], "choices": [{"token_ids": [64, 65], "message": {"content": "other"}}]}`:      "ab",
		`{"__verbose": {"tokens": [65, 66]}, "choices": [{"message": {"content": "other"}}]}`:                   "bc",
		`{"usage": {"completion_tokens": 1}, "choices": [{"logprobs": {"content": [{"id": 67}]}}]}`:             "d",
		`{"choices": [{"finish_reason": "stop", "message": {"reasoning_content": "so ", "content": "other"}}]}`: "so other<|im_end|>",
	} {
		endpoint := serve(t, model, func(*http.Request) (int, string) { return http.StatusOK, reply })
		c := mustGenerate(t, endpoint, Job{Prompts: numbered("a", 1), Tokens: 1, Mass: true})
		record := c.Records[0]
		if got := endpoint.tokenizer.Decode(record.Output); got != want || len(record.Prompt) == 0 || c.Mass != nil || endpoint.Retokenized() != (len(want) > 2) {
			t.Errorf("%s gives %q, want %q", reply, got, want)
		}
	}
}

func TestEndpointRequest(t *testing.T) {
	prompt, err := parsePrompt(`{"tools": [{"name": "f"}], "messages": [{"role": "assistant", "tool_calls": [{"arguments": "{\"a\":1}"}]}, {"role": "tool", "content": "ok"}]}`)
	fixture.Must(t, err)
	var got struct {
		Model, Path, Key string
		Messages, Tools  json.RawMessage
		Options          map[string]bool `json:"chat_template_kwargs"`
	}
	endpoint := serve(t, enginetest.Model(t, "tiny-base"), func(r *http.Request) (int, string) {
		got.Path, got.Key = r.URL.Path, r.Header.Get("Authorization")
		return http.StatusOK, fmt.Sprintf(`{"choices": [{"text": "%v"}]}`, json.NewDecoder(r.Body).Decode(&got))
	})
	mustGenerate(t, endpoint, Job{Prompts: []Prompt{prompt}, Settings: Settings{Thinking: new(false)}, Tokens: 1})
	want := `served /v1/chat/completions Bearer secret [{"role":"assistant","content":"","tool_calls":[{"arguments":"{\"a\":1}"}]},{"role":"tool","content":"ok"}] [{"name":"f"}] map[enable_thinking:false]`
	if diff := cmp.Diff(want, fmt.Sprintf("%s %s %s %s %s %v", got.Model, got.Path, got.Key, got.Messages, got.Tools, got.Options)); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestEndpointBoundsAndRetries(t *testing.T) {
	var calls, inFlight atomic.Int32
	endpoint := serve(t, enginetest.Model(t, "tiny-base"), func(*http.Request) (int, string) {
		defer inFlight.Add(-1)
		if inFlight.Add(1) > 3 {
			return http.StatusBadRequest, "too many at once"
		}
		time.Sleep(time.Millisecond)
		if n := calls.Add(1); n <= 5 {
			return []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[n%2], "busy"
		}
		return http.StatusOK, `{"choices": [{"token_ids": [1, 2]}]}`
	})
	c := mustGenerate(t, endpoint, Job{Prompts: numbered("a", 30), Settings: Settings{MaxTokens: 2}, Tokens: 40})
	if len(c.Records) != 20 || calls.Load() != 25 {
		t.Errorf("%d records from %d calls", len(c.Records), calls.Load())
	}
}

func TestEndpointFailures(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	for _, c := range []struct {
		status     int
		body, want string
		calls      int32
	}{
		{http.StatusUnauthorized, "bad key secret", `401 Unauthorized: "bad key ***"`, 1},
		{http.StatusTemporaryRedirect, "", "307", 1},
		{http.StatusBadGateway, "", "tried 6 times", attempts},
		{http.StatusOK, "<html>", "does not answer as an OpenAI-compatible server", 1},
		{http.StatusOK, `{"choices": [{"token_ids": [2048]}]}`, "is from another model", 1},
	} {
		var calls atomic.Int32
		endpoint := serve(t, model, func(*http.Request) (int, string) { calls.Add(1); return c.status, c.body })
		_, err := Generate(t.Context(), endpoint, Job{Prompts: numbered("a", 1), Tokens: 1})
		if err == nil || !strings.Contains(err.Error(), c.want) || calls.Load() != c.calls {
			t.Errorf("status %d gives %v after %d calls, want %q after %d", c.status, err, calls.Load(), c.want, c.calls)
		}
	}
}
