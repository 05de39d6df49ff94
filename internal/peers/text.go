package peers

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
)

// HeldOutText returns about 9,000 tokens of prose and Go code from Go's own tree,
// which are unlike any model's answers.
func HeldOutText(tb testing.TB) []byte {
	tb.Helper()
	root, _ := Run(tb, "go", "env", "GOROOT")
	const prose = "testdata/Isaac.Newton-Opticks.txt"
	var text []byte
	for _, piece := range []struct {
		file        string
		first, size int
	}{{prose, 20000, 8000}, {"net/http/server.go", 20000, 6500}, {prose, 300000, 8000}, {"go/parser/parser.go", 20000, 6500}} {
		data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src", piece.file))
		fixture.Must(tb, err)
		text = append(text, data[piece.first:][:piece.size]...)
	}
	return bytes.TrimSpace(text)
}
