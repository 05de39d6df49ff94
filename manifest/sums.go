package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/ingot-build/ingot/internal/textfile"
)

// A sum is one line of a SHA256SUMS file.
type sum struct {
	name, sha256 string
	line         int
	text         string
}

var (
	plainSum  = regexp.MustCompile(`^\\?([[:xdigit:]]{64})(?: [ *]?|\t)(.+?)[ \t]*$`)
	taggedSum = regexp.MustCompile(`^\\?SHA2?-?256 ?\((.+)\) ?= ([[:xdigit:]]{64})[ \t]*$`)
)

// plainText undoes what editors and checkouts do to a text file.
func plainText(data []byte) ([]byte, error) {
	text, err := textfile.Decode(data)
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", lineAt(text, len(text)), err)
	}
	return append(bytes.TrimRight(text, "\n"), '\n'), nil
}

// parseSums reads what sha256sum, shasum --tag and openssl write.
func parseSums(data []byte) ([]sum, error) {
	data, err := plainText(data)
	if err != nil {
		return nil, err
	}
	var sums []sum
	for i, text := range strings.Split(string(data), "\n") {
		if trimmed := strings.TrimSpace(text); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		s := sum{line: i + 1, text: text}
		if match := plainSum.FindStringSubmatch(text); match != nil {
			s.sha256, s.name = match[1], match[2]
		} else if match := taggedSum.FindStringSubmatch(text); match != nil {
			s.name, s.sha256 = match[1], match[2]
		} else {
			return nil, fmt.Errorf("line %d is not a sha256 and a file name", s.line)
		}
		s.name, s.sha256 = path.Clean(s.name), strings.ToLower(s.sha256)
		if err := CheckName(s.name); err != nil {
			return nil, fmt.Errorf("line %d: %w", s.line, err)
		}
		sums = append(sums, s)
	}
	if len(sums) == 0 {
		return nil, errors.New("it lists no files")
	}
	return sums, nil
}
