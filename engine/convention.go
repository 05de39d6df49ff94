package engine

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A Convention says which hidden state a draft head is given, from the trunk and
// between its own steps. It changes acceptance, never the output.
type Convention string

// The conventions that serving engines use.
const (
	// AfterNorm is what llama.cpp, vLLM and SGLang do.
	AfterNorm Convention = "after-norm"
	// BeforeNorm is memra's default.
	BeforeNorm Convention = "before-norm"
)

// ConventionKey is the metadata key for the convention that a head was trained under.
const ConventionKey = "ingot.head.hidden_states"

// ConventionOf returns the convention of a serving engine such as "memra", or the
// empty one if none is named.
func ConventionOf(server string) Convention {
	switch server {
	case "":
		return ""
	case "memra":
		return BeforeNorm
	}
	return AfterNorm
}

// TrainedConvention is the one that model's head was trained under, or empty if
// the model does not say.
func TrainedConvention(model *tensor.Model) Convention {
	trained, _ := tensor.Lookup[string](model.Metadata, ConventionKey)
	return Convention(trained)
}

// For is Resolve, except that the empty convention stands first for the one that
// model's head was trained under.
func (c Convention) For(model *tensor.Model) (Convention, error) {
	return cmp.Or(c, TrainedConvention(model)).Resolve()
}

// Resolve returns the convention that c stands for, or an error if it is unknown.
// The empty one stands for AfterNorm.
func (c Convention) Resolve() (Convention, error) {
	if c = Convention(strings.ToLower(string(cmp.Or(c, AfterNorm)))); c != AfterNorm && c != BeforeNorm {
		return "", fmt.Errorf("unknown hidden-state convention %q: use %s or %s", c, AfterNorm, BeforeNorm)
	}
	return c, nil
}
