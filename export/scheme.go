package export

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// A scheme is how one module's weights are stored. The zero value is plain floats.
type scheme struct {
	// bits and group describe integers; NVFP4 has 4 and 16.
	bits, group int
	nvfp4       bool
}

var (
	plain = scheme{}
	nvfp4 = scheme{bits: 4, group: 16, nvfp4: true}

	// groupSizes are those that vLLM's kernels take.
	groupSizes = []int{32, 64, 128}
)

func (s scheme) String() string {
	switch s {
	case plain:
		return "bf16"
	case nvfp4:
		return "nvfp4"
	}
	return fmt.Sprintf("int%d:%d", s.bits, s.group)
}

// multiple is the number that a row's length must be a multiple of.
func (s scheme) multiple() int64 {
	if s.nvfp4 {
		return tensor.NVFP4.BlockValues()
	}
	return int64(s.group)
}

// parseScheme reads names such as "w4a16" or "int8:64". group is the default size.
func parseScheme(name string, group int) (scheme, error) {
	kind, size, sized := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
	bits := map[string]int{"int4": 4, "w4a16": 4, "int8": 8, "w8a16": 8}[kind]
	switch {
	case kind == "bf16" && !sized:
		return plain, nil
	case kind == "nvfp4" && !sized:
		return nvfp4, nil
	case bits == 0:
		return plain, fmt.Errorf("unknown type %q: use w4a16 (or int4), w8a16 (or int8), nvfp4 or bf16", name)
	}
	size = cmp.Or(size, strconv.Itoa(group))
	if group, _ = strconv.Atoi(size); !slices.Contains(groupSizes, group) {
		return plain, fmt.Errorf("vLLM has no kernels for groups of %s: use 32, 64 or 128", size)
	}
	return scheme{bits: bits, group: group}, nil
}

// A rule gives a scheme to the modules in whose names its expression is found.
type rule struct {
	text    string
	pattern *regexp.Regexp
	scheme  scheme
	// decides is set once the rule is the first to find a module.
	decides bool
}

func parseRules(texts []string, group int) (rules []*rule, err error) {
	for _, text := range texts {
		pattern, typeName, err := quantize.CutRule(text, "linear_attn=int8")
		if err != nil {
			return nil, err
		}
		s, err := parseScheme(typeName, group)
		if err != nil {
			return nil, fmt.Errorf("type rule %q: %w", text, err)
		}
		rules = append(rules, &rule{text: text, pattern: pattern, scheme: s})
	}
	return rules, nil
}
