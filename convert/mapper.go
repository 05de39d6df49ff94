package convert

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/tensor"
)

// A mapper matches the stored tensors of one part with the weights that its
// architecture expects. It collects all that does not fit, to report it at once.
type mapper struct {
	config *Config
	// floats is the type of matrices, or nil to keep the stored one.
	floats *tensor.Type
	stored map[string]tensor.Tensor
	unused map[string]bool

	converted []tensor.Tensor
	dropped   []string
	// expanded names the NVFP4 weights that had to become floats.
	expanded         []string
	missing, misfits []string
}

func newMapper(config *Config, floats *tensor.Type, stored []tensor.Tensor) *mapper {
	m := &mapper{config: config, floats: floats, stored: map[string]tensor.Tensor{}, unused: map[string]bool{}}
	for _, t := range stored {
		name := ShortName(t.Name)
		if other, taken := m.stored[name]; taken {
			m.misfits = append(m.misfits, fmt.Sprintf("%s repeats %s", t.Name, other.Name))
		}
		m.stored[name], m.unused[name] = t, true
	}
	return m
}

// take returns a stored tensor, and counts it as mapped.
func (m *mapper) take(name string) (tensor.Tensor, bool) {
	delete(m.unused, name)
	t, ok := m.stored[name]
	return t, ok
}

// unneeded matches the rotary frequencies, which follow from the config, and the
// scales of activations and of the KV cache, which say nothing about the weights.
var unneeded = regexp.MustCompile(`(rotary_emb\.inv_freq|[._](input|output|q|k|v|kv|prob)_(scale|global_scale|scale_ub|zero_point))$`)

func (m *mapper) convert(weights []Weight) error {
	for _, w := range weights {
		m.add(w)
	}
	var unknown []string
	for _, name := range slices.Sorted(maps.Keys(m.unused)) {
		switch {
		case unneeded.MatchString(name):
			m.dropped = append(m.dropped, m.stored[name].Name)
		case strings.HasSuffix(name, ".absmax") || strings.HasSuffix(name, ".SCB"):
			return errBitsAndBytes
		default:
			unknown = append(unknown, m.stored[name].Name)
		}
	}
	return errors.Join(
		Complain("these tensors are missing; check that every shard is there", m.missing),
		Complain("these tensors do not fit the model's configuration", m.misfits),
		Complain("no rule of "+m.config.architecture.title+" maps these tensors; remove them if the model does not need them", unknown))
}

// Complain lists the first few of items under a heading, or returns nil for none.
func Complain(heading string, items []string) error {
	const shown = 12
	if len(items) == 0 {
		return nil
	}
	if len(items) > shown {
		items = append(items[:shown:shown], fmt.Sprintf("and %d more", len(items)-shown))
	}
	return fmt.Errorf("%s:\n  %s", heading, strings.Join(items, "\n  "))
}

// A piece is a stored matrix, vector or fused stack. packed is nil for floats;
// otherwise the tensor gives only the shape and the type that it expands to.
type piece struct {
	tensor.Tensor
	packed *packed
}

func (m *mapper) add(w Weight) {
	pieces, which := m.find(w)
	if pieces == nil {
		return
	}
	apart := len(pieces[0].Shape) < len(w.Shape)
	lossless := w.takesScale(m.config.Architecture()) && !slices.ContainsFunc(pieces, func(p piece) bool { return !p.fitsNVFP4() })
	parts := make([]tensor.Tensor, len(pieces))
	typ := m.floatType(w, pieces)
	for i, p := range pieces {
		switch {
		case lossless:
			parts[i] = p.packed.nvfp4()
		case p.packed != nil:
			parts[i] = p.packed.expand(typ)
		default:
			parts[i] = cast(p.Tensor, typ)
		}
	}
	t := parts[0]
	if apart {
		t = stack(parts)
	} else if which >= 0 {
		t = half(t, which)
	}
	m.converted = append(m.converted, w.transform(t))
	if lossless {
		m.addSide(tensor.ScaleName(w.GGUF), pieces, func(p *packed) *tensor.Tensor { return p.global })
		m.addSide(tensor.InputScaleName(w.GGUF), pieces, func(p *packed) *tensor.Tensor { return p.input })
	} else if slices.ContainsFunc(pieces, piece.isNVFP4) {
		m.expanded = append(m.expanded, w.GGUF)
	}
}

func (p piece) isFourBit() bool { return p.packed != nil && p.packed.bits == 4 }
func (p piece) isNVFP4() bool   { return p.packed != nil && p.packed.global != nil }
func (p piece) fitsNVFP4() bool { return p.isNVFP4() && p.Cols()%tensor.NVFP4.BlockValues() == 0 }

// addSide adds the vector that pick finds in every piece, if it does.
func (m *mapper) addSide(name string, pieces []piece, pick func(*packed) *tensor.Tensor) {
	var vectors []tensor.Tensor
	for _, p := range pieces {
		if pick(p.packed) == nil {
			return
		}
		vectors = append(vectors, *pick(p.packed))
	}
	side := vectors[0]
	if len(vectors) > 1 {
		side = joinVectors(vectors)
	}
	side.Name = name
	m.converted = append(m.converted, side)
}

// floatType is the type of a weight unless it stays NVFP4.
func (m *mapper) floatType(w Weight, pieces []piece) tensor.Type {
	switch {
	case w.f32 || len(w.Shape) == 1:
		return tensor.F32
	case m.floats != nil:
		return *m.floats
	}
	types := map[tensor.Type]bool{}
	for _, p := range pieces {
		types[p.Type] = true
	}
	if len(types) > 1 {
		return tensor.F32
	}
	return pieces[0].Type
}

// find returns all of a weight's pieces, or nil. which is the half of each fused
// expert that the weight is, or -1.
func (m *mapper) find(w Weight) (pieces []piece, which int64) {
	names, shape, which := []string{w.Name}, w.Shape, int64(-1)
	if w.IsStack() {
		names, shape, which = m.expertNames(w)
	}
	for _, name := range names {
		if p, ok := m.load(name, shape, w.Optional); ok {
			pieces = append(pieces, p)
		}
	}
	if len(pieces) < len(names) {
		return nil, which
	}
	return pieces, which
}

func (m *mapper) expertNames(w Weight) (names []string, shape []int64, which int64) {
	experts, fused, _ := strings.Cut(strings.TrimSuffix(w.Name, ".weight"), "*.")
	shape = slices.Clone(w.Shape)
	if which = int64(slices.Index([]string{"gate_proj", "up_proj"}, fused)); which >= 0 {
		fused = "gate_up_proj"
		shape[1] *= 2
	}
	for _, name := range []string{experts + fused, experts + fused + ".weight"} {
		if m.holds(name) {
			return []string{name}, shape, which
		}
	}
	// Stopping at the first gap keeps the work in proportion to the headers.
	for i := range w.Shape[0] {
		if names = append(names, w.Expert(i)); !m.holds(names[i]) {
			break
		}
	}
	return names, w.Shape[1:], -1
}

func (m *mapper) holds(name string) bool {
	_, plain := m.stored[name]
	_, packed := m.stored[name+"_packed"]
	return plain || packed
}

func (m *mapper) load(name string, shape []int64, optional bool) (piece, bool) {
	t, ok := m.take(name)
	if !ok {
		t, ok = m.take(name + "_packed")
	}
	var err error
	switch {
	case !ok && !optional:
		m.missing = append(m.missing, name)
	case !ok:
	case !t.Type.IsFloat():
		var p *packed
		if p, err = m.openPacked(name, t, shape); err == nil {
			t.Type, t.Shape = tensor.BF16, shape
			return piece{t, p}, true
		}
	case !slices.Equal(t.Shape, shape):
		err = fmt.Errorf("has shape %v, not %v", t.Shape, shape)
	}
	if err != nil {
		m.misfits = append(m.misfits, t.Name+" "+err.Error())
	}
	return piece{Tensor: t}, ok && err == nil
}
