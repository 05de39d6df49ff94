package export

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
)

// A module is a weight with its scheme. All experts of a stack share one.
type module struct {
	convert.Stored
	scheme scheme
	// matrices has an entry for each part, unless the scheme is plain.
	matrices []*matrix
}

// name is the module's name without wrappers, and with "*" for an expert's number.
func (m *module) name() string { return strings.TrimSuffix(m.Name, ".weight") }

func (m *module) leaf() string { return strings.TrimPrefix(path.Ext(m.name()), ".") }

func (m *module) cols() int64 { return m.Shape[len(m.Shape)-1] }

// projection reports whether vLLM can take the module quantized. That leaves out
// routers, convolutions, the two ends of the model, and DeltaNet's two gates, whose
// row for each head is too few for its quantized kernels.
func (m *module) projection() bool {
	return len(m.Shape) > 1 && strings.Contains(m.leaf(), "proj") && m.leaf() != "in_proj_a" && m.leaf() != "in_proj_b"
}

// fusedAs names the matrices that vLLM loads as one.
var fusedAs = map[string]string{
	"q_proj": "qkv_proj", "k_proj": "qkv_proj", "v_proj": "qkv_proj",
	"gate_proj": "gate_up_proj", "up_proj": "gate_up_proj",
	"in_proj_qkv": "in_proj_qkvz", "in_proj_z": "in_proj_qkvz",
}

// fusedName is the same for modules that vLLM joins into one matrix.
func (m *module) fusedName() string {
	if fused, ok := fusedAs[m.leaf()]; ok {
		return strings.TrimSuffix(m.name(), m.leaf()) + fused
	}
	return m.name()
}

// kernelName is the same for modules that one of vLLM's kernels runs together.
func (m *module) kernelName() string {
	if experts, _, stack := strings.Cut(m.name(), ".*"); stack {
		return experts
	}
	return m.fusedName()
}

// splitsInputs reports whether tensor parallelism cuts the module's rows short.
func (m *module) splitsInputs() bool {
	return slices.Contains([]string{"o_proj", "out_proj", "down_proj"}, m.leaf())
}

// choose gives the module the scheme of the first rule that finds it.
func (m *module) choose(rules []*rule, otherwise scheme) error {
	if !m.projection() {
		return nil
	}
	var chosen *rule
	for i, part := range m.Parts {
		first := firstMatch(rules, strings.TrimSuffix(part.Name, ".weight"))
		if i > 0 && schemeOf(first, otherwise) != schemeOf(chosen, otherwise) {
			return fmt.Errorf("the rules give the experts of %s different types, and vLLM needs one for all: match any expert's number", m.name())
		}
		chosen = first
	}
	m.scheme = schemeOf(chosen, otherwise)
	return nil
}

func schemeOf(r *rule, otherwise scheme) scheme {
	if r == nil {
		return otherwise
	}
	return r.scheme
}

func firstMatch(rules []*rule, name string) *rule {
	for _, r := range rules {
		if r.pattern.MatchString(name) {
			r.decides = true
			return r
		}
	}
	return nil
}

// checkLoadable refuses schemes that vLLM could not load on that many GPUs.
func checkLoadable(modules []*module, gpus int64) error {
	var mixed, uneven []string
	leaders := map[string]*module{}
	for _, m := range modules {
		if leader := leaders[m.kernelName()]; leader == nil {
			leaders[m.kernelName()] = m
		} else if leader.scheme != m.scheme {
			mixed = append(mixed, fmt.Sprintf("%s is %v, and %s is %v", leader.name(), leader.scheme, m.name(), m.scheme))
		}
		switch {
		case m.scheme == plain:
		case m.cols()%m.scheme.multiple() != 0:
			uneven = append(uneven, fmt.Sprintf("%s has %d inputs, and %v takes multiples of %d", m.name(), m.cols(), m.scheme, m.scheme.multiple()))
		case m.splitsInputs() && m.cols()%(gpus*int64(m.scheme.group)) != 0:
			uneven = append(uneven, fmt.Sprintf("%s has %d inputs to share among %d GPUs, in groups of %d", m.name(), m.cols(), gpus, m.scheme.group))
		}
	}
	return errors.Join(
		convert.Complain("vLLM runs these modules as one, so give them the same type", mixed),
		convert.Complain("groups do not divide these rows; use a smaller group size, or keep the modules in bf16 by a rule", uneven))
}
