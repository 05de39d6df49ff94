package main

import (
	"io"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
)

func TestAnswersCannotSteerATerminal(t *testing.T) {
	pieces := []string{"a\x1b[2J", "\xe2\x82", "\xac\t\n", "\xc2", "\x9b"}
	for toTerminal, want := range map[bool]string{true: "a\uFFFD[2J€\t\n\uFFFD", false: strings.Join(pieces, "")} {
		var got strings.Builder
		w := answerWriter(&got, toTerminal)
		for _, piece := range pieces {
			_, err := io.WriteString(w, piece)
			fixture.Must(t, err)
		}
		if got.String() != want {
			t.Errorf("to a terminal %v: wrote %q, want %q", toTerminal, got.String(), want)
		}
	}
}
