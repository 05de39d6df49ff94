package quantize

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

const (
	rulesHeader  = "# ingot type rules, version "
	rulesVersion = "1"
	// A rule for each tensor of the largest models takes about 100 KB.
	maxRulesBytes = 1 << 20
)

// CutRule splits "REGEXP=TYPE". The pattern matches in any letter case. example is
// a rule to show to a user who wrote something else.
func CutRule(text, example string) (pattern *regexp.Regexp, typeName string, err error) {
	cut := strings.LastIndexByte(text, '=')
	if cut <= 0 {
		return nil, "", fmt.Errorf("type rule %q: write it as REGEXP=TYPE, such as %s", text, example)
	}
	if pattern, err = regexp.Compile("(?i)" + strings.TrimSpace(text[:cut])); err != nil {
		return nil, "", fmt.Errorf("type rule %q: %w", text, err)
	}
	return pattern, text[cut+1:], nil
}

// ReadRules reads a file of rules for Options.Rules, one to a line. Lines that start
// with # are comments.
func ReadRules(file tensor.File) (rules []string, err error) {
	if file.Size() > maxRulesBytes {
		return nil, fmt.Errorf("%s is over %d bytes, so it is no file of type rules", file.Name(), maxRulesBytes)
	}
	data, err := io.ReadAll(textfile.NewReader(io.NewSectionReader(file, 0, file.Size())))
	if err != nil {
		return nil, fmt.Errorf("%s: %w: save it as UTF-8 text", file.Name(), err)
	}
	for _, line := range strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		if version, ok := strings.CutPrefix(line, rulesHeader); ok && version != rulesVersion {
			return nil, fmt.Errorf("%s holds type rules of version %s: update ingot", file.Name(), version)
		}
		if line != "" && line[0] != '#' {
			rules = append(rules, line)
		}
	}
	if len(rules) == 0 {
		return nil, fmt.Errorf("%s holds no type rules: write each as REGEXP=TYPE", file.Name())
	}
	return rules, nil
}

// FormatRules returns the file that pins the rules of opts.
func FormatRules(opts Options) []byte {
	return fmt.Appendf(nil, "%s%s\n# Use with type %s.\n%s\n", rulesHeader, rulesVersion, opts.Type, strings.Join(opts.Rules, "\n"))
}

// rulesFor writes one rule for each role and type, such as `^blk\.(0|7)\.attn_v\.weight$=q6_k`.
func rulesFor(types map[string]tensor.Type) (rules []string) {
	blocks := map[string][]int{}
	for name, typ := range types {
		block, rest := tensor.BlockOf(name)
		tail := regexp.QuoteMeta(rest) + "$=" + strings.ToLower(typ.String())
		if block < 0 {
			rules = append(rules, "^"+tail)
		} else {
			blocks[tail] = append(blocks[tail], block)
		}
	}
	slices.Sort(rules)
	for _, tail := range slices.Sorted(maps.Keys(blocks)) {
		slices.Sort(blocks[tail])
		numbers := strings.ReplaceAll(strings.Trim(fmt.Sprint(blocks[tail]), "[]"), " ", "|")
		rules = append(rules, `^blk\.(`+numbers+`)\.`+tail)
	}
	return rules
}
