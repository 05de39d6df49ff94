package convert

import (
	"errors"
	"fmt"
	"maps"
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

	converted        []tensor.Tensor
	dropped          []string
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

func (m *mapper) convert(weights []Weight) error {
	for _, w := range weights {
		if t, ok := m.find(w); ok {
			m.converted = append(m.converted, m.transform(w, t))
		}
	}
	var unknown []string
	for _, name := range slices.Sorted(maps.Keys(m.unused)) {
		// Old checkpoints saved the rotary frequencies, which follow from the config.
		if strings.HasSuffix(name, "rotary_emb.inv_freq") {
			m.dropped = append(m.dropped, m.stored[name].Name)
		} else {
			unknown = append(unknown, m.stored[name].Name)
		}
	}
	return errors.Join(
		complain("these tensors are missing; check that every shard is there", m.missing),
		complain("these tensors do not fit the model's configuration", m.misfits),
		complain("no rule of "+m.config.architecture.title+" maps these tensors; remove them if the model does not need them", unknown))
}

// complain lists the first few of items under a heading, or returns nil for none.
func complain(heading string, items []string) error {
	const shown = 8
	if len(items) == 0 {
		return nil
	}
	if len(items) > shown {
		items = append(items[:shown:shown], fmt.Sprintf("and %d more", len(items)-shown))
	}
	return fmt.Errorf("%s:\n  %s", heading, strings.Join(items, "\n  "))
}

func (m *mapper) find(w Weight) (tensor.Tensor, bool) {
	if !w.IsStack() {
		return m.load(w, w.Name, w.Shape)
	}
	if name, which, ok := m.fused(w); ok {
		if which < 0 {
			return m.load(w, name, w.Shape)
		}
		both, ok := m.load(w, name, []int64{w.Shape[0], 2 * w.Shape[1], w.Shape[2]})
		if !ok {
			return both, false
		}
		return half(both, which), true
	}
	var experts []tensor.Tensor
	for i := range min(w.Shape[0], int64(len(m.stored))+1) {
		if t, ok := m.load(w, w.Expert(i), w.Shape[1:]); ok {
			experts = append(experts, t)
		}
	}
	if int64(len(experts)) < w.Shape[0] {
		return tensor.Tensor{}, false
	}
	return stack(experts), true
}

// fused finds the tensor that holds all of a stack's experts. which is the half
// of each expert that w is, or -1 for all of it.
func (m *mapper) fused(w Weight) (name string, which int64, ok bool) {
	experts, projection, _ := strings.Cut(strings.TrimSuffix(w.Name, ".weight"), "*.")
	if which = int64(slices.Index([]string{"gate_proj", "up_proj"}, projection)); which >= 0 {
		projection = "gate_up_proj"
	}
	for _, name := range []string{experts + projection, experts + projection + ".weight"} {
		if _, ok := m.stored[name]; ok {
			return name, which, true
		}
	}
	return "", 0, false
}

func (m *mapper) load(w Weight, name string, shape []int64) (tensor.Tensor, bool) {
	t, ok := m.take(name)
	switch {
	case !ok && !w.Optional:
		m.missing = append(m.missing, name)
	case ok && !slices.Equal(t.Shape, shape):
		m.misfits = append(m.misfits, fmt.Sprintf("%s has shape %v, not %v", t.Name, t.Shape, shape))
		ok = false
	}
	return t, ok
}

func (m *mapper) transform(w Weight, t tensor.Tensor) tensor.Tensor {
	t.Name = w.GGUF
	rows, columns := w.rows, w.columns
	if len(t.Shape) == 1 {
		rows, columns = nil, rows
	}
	if rows != nil && !rows.movesNothing(t.RowCount()) {
		t = pickRows(t, *rows, t.Shape)
	}
	if columns != nil && !columns.movesNothing(t.Cols()) {
		t = reorderColumns(t, *columns)
	}
	if w.AddOne {
		t = mapValues(t, "+1", func(x float32) float32 { return x + 1 })
	}
	if w.finish != nil {
		t = w.finish(t)
	}
	switch {
	case w.f32 || len(t.Shape) == 1:
		return cast(t, tensor.F32)
	case m.floats != nil && t.Type.IsFloat():
		return cast(t, *m.floats)
	}
	return t
}
