package peers

import (
	"bytes"
	"encoding/json"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/ingot-build/ingot/internal/fixture"
)

// A Server is a llama-server on the loopback interface.
type Server struct{ URL string }

// Drafting are the arguments with which a server drafts 3 tokens a step from an MTP head.
var Drafting = []string{"--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0"}

// Serve runs the llama-server at tool until the test ends, and waits until it is ready.
func Serve(tb testing.TB, tool string, args ...string) Server {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fixture.Must(tb, err)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	fixture.Must(tb, listener.Close())
	defaults := []string{"--host", "127.0.0.1", "--port", port, "-c", "1024", "-np", "1", "-t", "1", "--no-warmup", "-fit", "off"}
	var log bytes.Buffer
	process := exec.CommandContext(tb.Context(), tool, append(defaults, args...)...)
	process.Stderr = &log
	fixture.Must(tb, process.Start())
	// The end of the test kills the server, so how it ends says nothing.
	ended := make(chan bool, 1)
	go func() { ended <- process.Wait() == nil }()
	tb.Cleanup(func() { <-ended })

	server := Server{"http://127.0.0.1:" + port}
	for ; len(ended) == 0; time.Sleep(50 * time.Millisecond) {
		if response, err := http.Get(server.URL + "/health"); err == nil {
			fixture.Must(tb, response.Body.Close())
			if response.StatusCode == http.StatusOK {
				return server
			}
		}
	}
	tb.Fatalf("llama-server ended:\n%s", &log)
	return server
}

// A Completion is a server's answer.
type Completion struct {
	Tokens  []int32 `json:"tokens"`
	Timings struct {
		Drafted  int `json:"draft_n"`
		Accepted int `json:"draft_n_accepted"`
	} `json:"timings"`
}

// Complete continues a prompt, text or token ids, greedily for at most that many tokens.
func (s Server) Complete(tb testing.TB, prompt any, tokens int) (answer Completion) {
	tb.Helper()
	request, err := json.Marshal(map[string]any{
		"prompt": prompt, "n_predict": tokens, "temperature": 0, "return_tokens": true, "cache_prompt": false,
	})
	fixture.Must(tb, err)
	response, err := http.Post(s.URL+"/completion", "application/json", bytes.NewReader(request))
	fixture.Must(tb, err)
	err = json.NewDecoder(response.Body).Decode(&answer)
	fixture.Must(tb, response.Body.Close())
	if err != nil || response.StatusCode != http.StatusOK {
		tb.Fatalf("llama-server answered %s: %v", response.Status, err)
	}
	return answer
}
