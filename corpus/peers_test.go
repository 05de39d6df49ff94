//go:build peers

package corpus

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/tokenizer"
)

func saveTemporary(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	fixture.Must(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestEndpointGetsLlamaServersIDs(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	var file bytes.Buffer
	fixture.Must(t, gguf.Write(&file, model))
	path := saveTemporary(t, file.Bytes())
	agentic, err := Builtin("agentic")
	fixture.Must(t, err)
	peers.BothLlamas(t, "tiny-base", "llama-server", func(t *testing.T, tool string) {
		server := peers.Serve(t, tool, "-m", path, "--no-cache-prompt")
		endpoint, err := NewEndpoint(t.Context(), EndpointOptions{URL: server.URL + "/v1/", Concurrency: 2}, model)
		fixture.Must(t, err)
		for _, raw := range []bool{false, true} {
			job := Job{Prompts: append(numbered("Write a function: add ", 2), agentic[0]), Settings: Settings{MaxTokens: 16, Raw: raw}, Tokens: 1000, Limit: 3}
			for _, record := range mustGenerate(t, endpoint, job).Records {
				if diff := cmp.Diff(server.Complete(t, record.Prompt, 16).Tokens, record.Output); diff != "" || endpoint.Retokenized() {
					t.Errorf("raw %t, tokenized again %t: (-native route +endpoint)\n%s", raw, endpoint.Retokenized(), diff)
				}
			}
		}
	})
}

func TestSmolLM2FollowsTransformers(t *testing.T) {
	dir := peers.Model(t, *smolLM2)
	model, err := convert.Load(fixture.Folder(t, dir), "")
	fixture.Must(t, err)
	tok, err := tokenizer.New(model.Metadata)
	fixture.Must(t, err)
	prompts, err := Builtin(Mixed)
	fixture.Must(t, err)
	var chats []tokenizer.Chat
	for _, prompt := range prompts {
		chats = append(chats, prompt.Chat)
	}
	c, err := OwnGenerations(t.Context(), model, engine.Options{}, Job{Settings: Settings{MaxTokens: 48}, Tokens: 384})
	fixture.Must(t, err)
	questions, err := json.Marshal(map[string]any{"chats": chats, "records": c.Records})
	fixture.Must(t, err)
	stdout, _ := peers.Run(t, peers.Python(t), "testdata/follow.py", dir, saveTemporary(t, questions))
	var answers struct {
		IDs  [][]int32
		Gaps [][]float64
	}
	fixture.Must(t, json.Unmarshal(stdout, &answers))
	for i, prompt := range prompts {
		if got, err := prompt.Encode(tok, Settings{}); err != nil || !slices.Equal(got, answers.IDs[i]) {
			t.Errorf("%s: %v (-transformers +ingot)\n%s", prompt.Name, err, cmp.Diff(answers.IDs[i], got))
		}
	}
	gaps := slices.Concat(answers.Gaps...)
	others := slices.DeleteFunc(slices.Clone(gaps), func(gap float64) bool { return gap == 0 })
	if t.Logf("%d of %d tokens are not transformers' choice: %v", len(others), len(gaps), others); len(gaps) < 384 || slices.Max(gaps) >= 0.05 {
		t.Error("a token is 0.05 or more below transformers' choice")
	}
}

var smolLM2 = flag.String("model", "SmolLM2-135M-Instruct", "the real model to compare with transformers")
