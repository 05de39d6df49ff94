package graft

import (
	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/tensor"
)

// An Entry describes one tensor.
type Entry struct {
	Name  string       `json:"name"`
	Part  convert.Part `json:"part"`
	Type  tensor.Type  `json:"type"`
	Shape []int64      `json:"shape"`
	Bytes int64        `json:"bytes"`
}

// A Census lists the tensors of a checkpoint or a model, in file order.
type Census []Entry

// OfCheckpoint lists stored tensors under their short names, which are the same
// in all releases of an architecture.
func OfCheckpoint(stored []tensor.Tensor) Census {
	census := make(Census, len(stored))
	for i, t := range stored {
		census[i] = Entry{convert.ShortName(t.Name), convert.PartOf(t.Name), t.Type, t.Shape, t.Bytes()}
	}
	return census
}

// OfModel lists a model's tensors under their GGUF names.
func OfModel(model *tensor.Model) Census {
	trunk, heads := model.Blocks()
	census := make(Census, len(model.Tensors))
	for i, t := range model.Tensors {
		part := convert.Trunk
		if block, _ := tensor.BlockOf(t.Name); heads > 0 && block >= trunk {
			part = convert.Head
		} else if model.Architecture() == "clip" {
			part = convert.Vision
		}
		census[i] = Entry{t.Name, part, t.Type, t.Shape, t.Bytes()}
	}
	return census
}

// A Total sums up tensors.
type Total struct {
	Tensors int   `json:"tensors"`
	Bytes   int64 `json:"bytes"`
	// Parts counts the tensors of each part.
	Parts map[convert.Part]int `json:"parts"`
}

// Total sums up the census.
func (c Census) Total() Total {
	total := Total{Tensors: len(c), Parts: map[convert.Part]int{}}
	for _, e := range c {
		total.Bytes += e.Bytes
		total.Parts[e.Part]++
	}
	return total
}

// A Pair is a tensor that two censuses both list.
type Pair struct {
	A Entry `json:"a"`
	B Entry `json:"b"`
}

// A Comparison says how two censuses differ.
type Comparison struct {
	A     Total  `json:"a"`
	B     Total  `json:"b"`
	OnlyA Census `json:"only_a"`
	OnlyB Census `json:"only_b"`
	// Reshaped pairs differ in shape, and Retyped ones only in type.
	Reshaped []Pair `json:"reshaped"`
	Retyped  []Pair `json:"retyped"`
}

// Compare matches two censuses by name.
func Compare(a, b Census) Comparison {
	c := Comparison{A: a.Total(), B: b.Total(), OnlyA: Census{}, OnlyB: Census{}, Reshaped: []Pair{}, Retyped: []Pair{}}
	unmatched := make(map[string]Entry, len(b))
	for _, e := range b {
		unmatched[e.Name] = e
	}
	for _, e := range a {
		switch other, found := unmatched[e.Name]; {
		case !found:
			c.OnlyA = append(c.OnlyA, e)
		case !tensor.SameShape(e.Shape, other.Shape):
			c.Reshaped = append(c.Reshaped, Pair{e, other})
		case e.Type != other.Type:
			c.Retyped = append(c.Retyped, Pair{e, other})
		}
		delete(unmatched, e.Name)
	}
	for _, e := range b {
		if _, only := unmatched[e.Name]; only {
			c.OnlyB = append(c.OnlyB, e)
		}
	}
	return c
}
