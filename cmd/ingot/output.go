package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/ingot-build/ingot/recipes"
)

// show prints a command's result: value as JSON under --json, and else what text
// writes, with tab-separated cells aligned.
func show(c *cli.Context, value any, text func(w io.Writer)) error {
	terminal.clear()
	if c.Bool("json") {
		encoder := json.NewEncoder(c.App.Writer)
		encoder.SetIndent("", " ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	var buffer strings.Builder
	text(&buffer)
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, printable(buffer.String())); err != nil {
		return err
	}
	return table.Flush()
}

// line prints one line of the text of show, which cannot fail.
func line(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }

// printable keeps names from strangers' files from steering the terminal.
func printable(text string) string { return strings.Map(printableRune, text) }

func printableRune(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

// terminal is standard error.
var terminal = &display{interactive: term.IsTerminal(int(os.Stderr.Fd()))}

// A display shows log lines, and one progress bar at a time if a person is watching.
type display struct {
	interactive bool

	mu    sync.Mutex
	label string
	bar   *progressbar.ProgressBar
}

// progress is a recipes.ProgressFunc.
func (d *display) progress(label, unit string, done, total int64) {
	if !d.interactive || total <= 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bar == nil || label != d.label || total != d.bar.GetMax64() {
		d.erase()
		options := []progressbar.Option{
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(shorten(printable(label))),
			progressbar.OptionThrottle(100 * time.Millisecond), progressbar.OptionSetWidth(12),
			progressbar.OptionSetPredictTime(true), progressbar.OptionClearOnFinish(),
			progressbar.OptionShowBytes(true),
		}
		if unit != recipes.Bytes {
			options = append(options, progressbar.OptionShowBytes(false), progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit))
		}
		d.label, d.bar = label, progressbar.NewOptions64(total, options...)
	}
	_ = d.bar.Set64(min(done, total))
}

// shorten keeps a bar within 80 columns, past which it could not be erased.
func shorten(label string) string {
	const most = 28
	if runes := []rune(label); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return label
}

// log prints a line that is not a result.
func (d *display) log(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	fmt.Fprintln(os.Stderr, printable(line))
}

// clear removes the bar.
func (d *display) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.erase()
}

func (d *display) erase() {
	if d.bar != nil {
		_ = d.bar.Clear()
		d.bar = nil
	}
}
