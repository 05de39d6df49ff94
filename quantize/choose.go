package quantize

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A rule is a type that the user asked for, and the tensors that it is for.
type rule struct {
	// text names the rule in messages.
	text    string
	matches func(name string) bool
	typ     tensor.Type
	used    bool
}

// A chooser gives each matrix its type. It must see them in file order.
type chooser struct {
	mix          mix
	target       target
	geometry     geometry
	architecture string
	// The rules from firstPattern on are regular expressions.
	rules        []rule
	firstPattern int
	tied         bool
	count, seen  map[kind]int
}

func newChooser(model *tensor.Model, opts Options) (c *chooser, err error) {
	c = &chooser{architecture: model.Architecture(), geometry: geometryOf(model), count: map[kind]int{}, seen: map[kind]int{}}
	c.geometry.weighted = opts.Imatrix != nil || opts.Calibrated
	for _, t := range model.Tensors {
		c.count[kindOf(t.Name)]++
	}
	c.tied = c.count[output] == 0
	c.count[down], _ = model.Metadata.Int(model.Key("block_count"))
	if c.mix, err = findMix(opts.Type); err != nil {
		return nil, err
	}
	if c.target, err = parseTarget(opts.Engine); err != nil {
		return nil, err
	}
	if !c.target.runs(other, c.mix.base) {
		return nil, fmt.Errorf("%s does not run %s: choose another type or engine", opts.Engine, c.mix.base)
	}
	return c, c.addRules(opts)
}

func geometryOf(model *tensor.Model) geometry {
	// Architectures whose heads vary by layer store arrays; the first layer decides.
	number := func(key string) int {
		if list, _ := tensor.Lookup[[]int32](model.Metadata, model.Key(key)); len(list) > 0 {
			return int(list[0])
		}
		if list, _ := tensor.Lookup[[]uint32](model.Metadata, model.Key(key)); len(list) > 0 {
			return int(list[0])
		}
		n, _ := model.Metadata.Int(model.Key(key))
		return n
	}
	g := geometry{falcon: model.Architecture() == "falcon", experts: number("expert_count")}
	if keyHeads := number("attention.head_count_kv"); keyHeads > 0 {
		g.queriesPerKey = number("attention.head_count") / keyHeads
	}
	switch blocks, _ := model.Blocks(); model.Architecture() {
	case "llama":
		g.seventyB = blocks == 80 && g.queriesPerKey > 1
	case "deci", "olmo", "qwen2":
		g.seventyB = blocks == 80
	case "jais2":
		g.seventyB = blocks == 68
	}
	return g
}

func (c *chooser) addRules(opts Options) error {
	add := func(text, typeName string, matches func(string) bool) error {
		typ, err := tensor.ParseType(strings.TrimSpace(typeName))
		if err != nil {
			return fmt.Errorf("%s: %w: give one tensor's type, such as q5_k or q8_0", text, err)
		}
		if !codec.CanEncode(typ) {
			return fmt.Errorf("%s: ingot does not write %s", text, typ)
		}
		c.rules = append(c.rules, rule{text: text, matches: matches, typ: typ})
		return nil
	}
	if opts.Embeddings != "" {
		if err := add("embedding type", opts.Embeddings, func(name string) bool { return kindOf(name) == embeddings }); err != nil {
			return err
		}
	}
	if opts.Output != "" {
		if err := add("output type", opts.Output, c.isOutput); err != nil {
			return err
		}
	}
	c.firstPattern = len(c.rules)
	for _, text := range opts.Rules {
		pattern, typeName, err := CutRule(text, "ffn_down=q6_k")
		if err != nil {
			return err
		}
		if err := add(fmt.Sprintf("type rule %q", text), typeName, pattern.MatchString); err != nil {
			return err
		}
	}
	return nil
}

func (c *chooser) isOutput(name string) bool {
	return kindOf(name) == output || c.tied && kindOf(name) == embeddings
}

func (c *chooser) quantizable(t tensor.Tensor) bool { return quantizable(c.architecture, t) }

func (c *chooser) choose(t tensor.Tensor) (Choice, error) {
	choice := Choice{Name: t.Name, Values: t.Values(), From: t.Type, Wanted: c.mixType(t)}
	if i := slices.IndexFunc(c.rules, func(r rule) bool { return r.matches(t.Name) }); i >= 0 {
		r := &c.rules[i]
		if !c.target.runs(kindOf(t.Name), r.typ) {
			return choice, fmt.Errorf("%s: memra does not run %s as %s: choose another type or engine", r.text, t.Name, r.typ)
		}
		choice.Wanted, choice.Explicit, r.used = r.typ, true, true
	}
	choice.Type = c.target.fit(t, choice.Wanted)
	return choice, nil
}

// mixType also counts t, so that a rule for one tensor changes no other.
func (c *chooser) mixType(t tensor.Tensor) tensor.Type {
	k := kindOf(t.Name)
	s := site{geometry: c.geometry, kind: k, index: c.seen[k], count: c.count[k], stacked: containsAny(t.Name, "_exps.", "_chexps.")}
	c.seen[k]++
	if k == down && c.geometry.experts > 1 {
		s.index, _ = tensor.BlockOf(t.Name)
	}
	switch {
	case !c.mix.base.IsQuantized(), c.mix.base == tensor.NVFP4 && t.Type == tensor.NVFP4:
		return c.mix.base
	case containsAny(t.Name, eightBitParts[c.architecture]...):
		return tensor.Q8_0
	case c.isOutput(t.Name):
		return c.mix.outputType(c.geometry, t.Cols())
	}
	return c.mix.blockType(s)
}

func (c *chooser) checkRulesUsed() error {
	for _, r := range c.rules[c.firstPattern:] {
		if !r.used {
			return fmt.Errorf("%s decides no tensor's type: it matches no matrix, or only those that an earlier rule or the embedding or output type decides; ingot inspect lists the names", r.text)
		}
	}
	return nil
}
