package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

// An architecture states all that conversion knows about one family of models.
type architecture struct {
	// name is general.architecture, and title starts general.name.
	name, title string
	// classes and modelTypes are the values in config.json that select it.
	classes, modelTypes []string
	// defaults holds what transformers assumes for fields that a config leaves out.
	defaults Config
	// check refuses configs that the other functions, or GGUF, cannot express.
	check func(*Config) error
	// layer lists the weights of trunk layer i, named within the layer.
	layer func(c *Config, i int) []Weight
	// head lists the weights of the MTP block, if the family has one.
	head func(*Config) []Weight
	// vision lists the weights of the vision tower, if ingot converts it.
	vision func(*Config) []Weight
	// describe sets the metadata that is not common to all architectures.
	describe func(*Config, setter)
	// caveat says how engines will run the config otherwise than transformers, or is "".
	caveat func(*Config) string
	// normsAddOne says that the checkpoint stores every RMS norm's weight less one.
	normsAddOne bool
}

func (a *architecture) newConfig() *Config {
	config := a.defaults
	config.architecture, config.Rope.Sections = a, slices.Clone(a.defaults.Rope.Sections)
	return &config
}

var architectures []*architecture

// register is called once by each architecture's file.
func register(a architecture) { architectures = append(architectures, &a) }

func findArchitecture(classes []string, modelType string) (*architecture, error) {
	var titles []string
	for _, a := range architectures {
		listed := slices.ContainsFunc(classes, func(class string) bool { return slices.Contains(a.classes, class) })
		if listed || len(classes) == 0 && slices.Contains(a.modelTypes, modelType) {
			return a, nil
		}
		titles = append(titles, a.title)
	}
	slices.Sort(titles)
	return nil, fmt.Errorf("architecture %q is not supported: ingot converts %s; for another, start from a GGUF that llama.cpp converted",
		cmp.Or(strings.Join(classes, ", "), modelType), strings.Join(titles, ", "))
}

// A Weight is one tensor that an architecture expects, and how it reaches GGUF.
type Weight struct {
	// Name is the name in a checkpoint, as ShortName gives it. A stack of
	// experts has "*" in place of the expert's number.
	Name string
	GGUF string
	// Shape is the shape in a checkpoint, with the experts' axis first in a stack.
	Shape []int64
	// AddOne marks a norm whose stored values are one less than its multipliers.
	AddOne bool
	// Optional weights may be absent.
	Optional bool

	// f32 keeps a matrix in F32, as vectors always are.
	f32 bool
	// rows and columns reorder the weight. A vector's values count as rows.
	rows, columns *order
	// finish is a last change that only this weight needs.
	finish func(tensor.Tensor) tensor.Tensor
}

// Expert returns the name of one expert's matrix in a stack.
func (w Weight) Expert(i int64) string {
	return strings.Replace(w.Name, "*", strconv.FormatInt(i, 10), 1)
}

// IsStack reports whether the weight is a stack of experts.
func (w Weight) IsStack() bool { return strings.Contains(w.Name, "*") }

// takesScale reports whether the weight can stay NVFP4: engines must apply a
// tensor scale beside it, and its columns must move in whole blocks.
func (w Weight) takesScale(architecture string) bool {
	return PartOf(w.Name) == Trunk && quantize.TakesScale(architecture, w.GGUF) &&
		(w.columns == nil || w.columns.group%tensor.NVFP4.BlockValues() == 0)
}

// transform takes the weight from a checkpoint's layout to GGUF's.
func (w Weight) transform(t tensor.Tensor) tensor.Tensor {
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
	return t
}

// TrunkWeights lists the weights of the language model.
func (c *Config) TrunkWeights() []Weight {
	output := weight("lm_head", "output", c.Vocabulary, c.Hidden)
	output.Optional = c.Tied
	weights := []Weight{output, weight("embed_tokens", "token_embd", c.Vocabulary, c.Hidden), c.norm("norm", "output_norm", c.Hidden)}
	for i := range c.Layers {
		weights = append(weights, within("layers."+strconv.Itoa(i)+".", tensor.BlockName(i, ""), c.architecture.layer(c, i))...)
	}
	return weights
}

// HeadWeights lists the weights of the MTP head, or nil if the architecture has none.
func (c *Config) HeadWeights() []Weight {
	if c.architecture.head == nil {
		return nil
	}
	return within(headPrefix, tensor.BlockName(c.Layers, ""), c.architecture.head(c))
}

// VisionWeights lists the weights of the vision tower, or nil if there is none
// that ingot converts.
func (c *Config) VisionWeights() []Weight {
	if c.architecture.vision == nil || c.Vision == nil {
		return nil
	}
	return c.architecture.vision(c)
}

func within(prefix, ggufPrefix string, weights []Weight) []Weight {
	for i := range weights {
		weights[i].Name, weights[i].GGUF = prefix+weights[i].Name, ggufPrefix+weights[i].GGUF
	}
	return weights
}

func weight(module, gguf string, shape ...int64) Weight {
	return Weight{Name: module + ".weight", GGUF: gguf + ".weight", Shape: shape}
}

func (c *Config) norm(module, gguf string, size int64) Weight {
	w := weight(module, gguf, size)
	w.AddOne = c.architecture.normsAddOne
	return w
}

// bias returns the vector that goes with a matrix or a layer norm.
func (w Weight) bias() Weight {
	return Weight{
		Name: strings.TrimSuffix(w.Name, "weight") + "bias", GGUF: strings.TrimSuffix(w.GGUF, "weight") + "bias",
		Shape: w.Shape[:1], rows: w.rows,
	}
}

func (w Weight) optional() Weight           { w.Optional = true; return w }
func (w Weight) inF32() Weight              { w.f32 = true; return w }
func (w Weight) withRows(o order) Weight    { w.rows = &o; return w }
func (w Weight) withColumns(o order) Weight { w.columns = &o; return w }

func (w Weight) then(finish func(tensor.Tensor) tensor.Tensor) Weight {
	w.finish = finish
	return w
}
