//go:build peers

package report

import (
	"html"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
)

const renderCard = `import sys, huggingface_hub, markdown_it
card = huggingface_hub.ModelCard.load(sys.argv[1])
assert card.data.base_model_relation == "quantized"
print(markdown_it.MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(card.text))`

// The Hub's client parses the card and a Markdown renderer finds the same structure, whatever the text.
func TestCardRendersAsText(t *testing.T) {
	var structures [][]string
	for _, mark := range []string{"", hostile} {
		card, _ := render(t, example(t, mark))
		path := filepath.Join(t.TempDir(), "README.md")
		fixture.Must(t, os.WriteFile(path, []byte(card), 0o666))
		rendered, _ := peers.Run(t, peers.Python(t), "-c", renderCard, path)
		if title := "<h1>name" + strings.Join(strings.Fields(mark), " ") + "</h1>"; !strings.Contains(html.UnescapeString(string(rendered)), title) {
			t.Errorf("no %q in:\n%s", title, rendered)
		}
		// Only plain names become code and links.
		structures = append(structures, slices.DeleteFunc(regexp.MustCompile(`<\w+`).FindAllString(string(rendered), -1), func(tag string) bool {
			return tag == "<code" || tag == "<a" && mark == ""
		}))
	}
	if diff := cmp.Diff(structures[0], structures[1]); diff != "" {
		t.Errorf("(-plain +hostile):\n%s", diff)
	}
}
