//go:build peers

package graft_test

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/quantize"
)

type completion struct {
	Content string `json:"content"`
	Timings struct {
		Drafted  int `json:"draft_n"`
		Accepted int `json:"draft_n_accepted"`
	} `json:"timings"`
}

// complete starts llama-server on the loopback interface and asks it for one greedy answer.
func complete(t *testing.T, tool string, args ...string) (answer completion) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fixture.Must(t, err)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	fixture.Must(t, listener.Close())
	var log strings.Builder
	server := exec.CommandContext(t.Context(), tool, append(args, "--host", "127.0.0.1", "--port", port, "-c", "256", "-np", "1", "-t", "1", "--no-warmup", "-fit", "off")...)
	server.Stderr = &log
	fixture.Must(t, server.Start())
	ended := make(chan struct{}, 1)
	go func() {
		_ = server.Wait() // The end of the test kills it.
		ended <- struct{}{}
	}()
	t.Cleanup(func() { <-ended })
	const request = `{"prompt": "<|im_start|>user\nReturn the mean of an array.<|im_end|>\n<|im_start|>assistant\n", "n_predict": 64, "temperature": 0, "ignore_eos": true}`
	for len(ended) == 0 {
		time.Sleep(50 * time.Millisecond)
		response, err := http.Post("http://127.0.0.1:"+port+"/completion", "application/json", strings.NewReader(request))
		if err != nil {
			continue
		}
		err = json.NewDecoder(response.Body).Decode(&answer)
		fixture.Must(t, response.Body.Close())
		if response.StatusCode != http.StatusServiceUnavailable {
			fixture.Must(t, err)
			return answer
		}
	}
	t.Fatalf("llama-server ended:\n%s", &log)
	return answer
}

func TestLlamaLoadsTheTrunkWithMTPOffAndDraftsWithItOn(t *testing.T) {
	for trunk, donor := range map[string]string{"tiny-tuned": "tiny-base", "tiny-moe": "tiny-moe"} {
		grafted, err := source{fixture.Folder(t, fixture.Checkpoint(t, donor)), ""}.onto(load(t, fixture.Folder(t, fixture.Checkpoint(t, trunk))))
		fixture.Must(t, err)
		path := filepath.Join(t.TempDir(), "trunk.gguf")
		fixture.Must(t, os.WriteFile(path, encode(t, quantized(t, grafted.Model, quantize.Options{Type: "nvfp4", Embeddings: "q5_k", Output: "q5_k"})), 0o666))
		peers.BothLlamas(t, trunk, "llama-server", func(t *testing.T, tool string) {
			off := complete(t, tool, "-m", path)
			on := complete(t, tool, "-m", path, "--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0")
			t.Logf("accepted %d of %d drafts", on.Timings.Accepted, on.Timings.Drafted)
			if off.Content == "" || off.Timings.Drafted != 0 || on.Timings.Accepted <= on.Timings.Drafted/5 {
				t.Errorf("MTP off: %+v\nMTP on: %+v", off, on)
			}
		})
	}
}
