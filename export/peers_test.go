//go:build peers

package export_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/export"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/recipes"
)

var realModel = flag.String("model", "SmolLM2-135M-Instruct", "the real model to export")

func build(tb testing.TB, dir string, params *recipes.Export) {
	tb.Helper()
	_, err := recipes.Build(tb.Context(), recipes.New("export", &recipes.Stage{ID: "export", Params: params, File: "."}), recipes.Options{Dir: dir})
	fixture.Must(tb, err)
}

func TestCompressedTensorsDecodesOurValues(t *testing.T) {
	cases := []struct {
		source     string
		options    export.Options
		leastCount int
		answer     string
	}{
		{fixture.Checkpoint(t, "tiny-moe"), mixed, 114, ""},
		{peers.Model(t, *realModel), export.Options{Type: "w4a16", GroupSize: 64, Rules: []string{"down_proj=int8", "o_proj=nvfp4"}}, 7 * 24, "Paris"},
	}
	args := []string{"testdata/check.py"}
	for _, c := range cases {
		dir := t.TempDir()
		build(t, filepath.Join(dir, "packed"), &recipes.Export{From: recipes.From(c.source), Options: c.options})
		build(t, filepath.Join(dir, "ours"), &recipes.Export{From: recipes.From(filepath.Join(dir, "packed")), Options: export.Options{Type: "bf16"}})
		args = append(args, dir)
	}
	out, _ := peers.Run(t, peers.Python(t), args...)
	results := json.NewDecoder(bytes.NewReader(out))
	for _, c := range cases {
		var got struct {
			Decoded   int
			Different []string
			Text      string
		}
		fixture.Must(t, results.Decode(&got))
		if t.Logf("%+v", got); got.Decoded < c.leastCount || len(got.Different) > 0 || !strings.Contains(got.Text, c.answer) {
			t.Errorf("%s: want at least %d tensors decoded alike, and an answer with %q", c.source, c.leastCount, c.answer)
		}
	}
}
