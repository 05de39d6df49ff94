// Package report writes a manifest as a model card and as one web page. Both
// show only what the manifest holds.
package report

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	htmltemplate "html/template"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	texttemplate "text/template"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/manifest"
)

//go:embed templates
var templates embed.FS

var formats = map[string]any{
	"bytes":   func(n int64) string { return humanize.Bytes(uint64(max(n, 0))) },
	"comma":   func(n int) string { return humanize.Comma(int64(n)) },
	"count":   manifest.Count,
	"percent": percent,
	"short":   manifest.Short,
	"text":    markdownText,
	"code":    markdownCode,
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Card returns the Hub's model card, README.md.
func Card(m manifest.Stored) ([]byte, error) {
	s, err := summarize(m)
	if err != nil {
		return nil, err
	}
	var card bytes.Buffer
	err = texttemplate.Must(texttemplate.New("card.md").Funcs(formats).ParseFS(templates, "templates/card.md")).Execute(&card, s)
	return stamp(card.Bytes(), m.Seal), err
}

// Page returns a web page that needs no other file and runs no script.
func Page(m manifest.Stored) ([]byte, error) {
	s, err := summarize(m)
	if err != nil {
		return nil, err
	}
	var page bytes.Buffer
	err = htmltemplate.Must(htmltemplate.New("page.html").Funcs(formats).ParseFS(templates, "templates/page.*")).Execute(&page, s)
	return stamp(page.Bytes(), m.Seal), err
}

// stamp ends a page with its manifest's seal, and its own digest, by which Write knows that nobody edited it.
func stamp(page []byte, seal string) []byte {
	page = bytes.TrimSpace(page)
	return fmt.Appendf(nil, "%s\n\n%s%s, %s", page, manifest.PageStamp, url.QueryEscape(manifest.Short(seal)), stampEnd(page))
}

func stampEnd(page []byte) string {
	return manifest.Short(digest.Bytes(bytes.TrimSpace(page))) + " -->\n"
}

func unedited(data []byte) bool {
	text, err := textfile.Decode(data)
	text = bytes.TrimSpace(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	end := bytes.LastIndex(text, []byte(manifest.PageStamp))
	return err == nil && end >= 0 && bytes.HasSuffix(text, []byte(strings.TrimSpace(stampEnd(text[:end]))))
}

// Write puts the card and the page into dir, and with them the in-toto statement
// of a folder's manifest. Unless forced, it replaces no page that was edited.
func Write(m manifest.Stored, dir string, force bool) (paths []string, err error) {
	type file struct {
		name   string
		render func(manifest.Stored) ([]byte, error)
	}
	files := []file{{manifest.CardName, Card}, {manifest.PageName, Page}}
	if m.File == manifest.FileName {
		files = append(files, file{manifest.StatementName, func(m manifest.Stored) ([]byte, error) { return m.Statement() }})
	}
	contents := make([][]byte, len(files))
	for i, f := range files {
		path := filepath.Join(dir, f.name)
		if slices.ContainsFunc(m.Outputs, func(o manifest.Output) bool { return strings.EqualFold(o.Name, f.name) }) && exists(path) {
			return nil, fmt.Errorf("%s is one of the build's files: write the report elsewhere with -o", path)
		}
		if !force && f.name != manifest.StatementName && exists(path) {
			if old, err := os.ReadFile(path); err != nil || !unedited(old) {
				return nil, fmt.Errorf("%s holds text that ingot did not write: write elsewhere with -o, or replace it with --force", path)
			}
		}
		if contents[i], err = f.render(m); err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	for i, path := range paths {
		if err := atomicfile.WriteFile(path, contents[i]); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
