package quantize

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/scratch"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// Smoothing halves the few channels of an input that dwarf the rest, where they are made,
// and doubles the columns that read them. The model computes the same, and rounding its
// inputs in wide blocks costs less. The hidden state between layers does not change.
const (
	// smoothingKey, followed by the name of a tensor that makes an input, lists the
	// channels that were halved, in order and once for each time.
	smoothingKey = "ingot.smoothing."
	// A channel is halved once for every fourfold by which it exceeds calmSize medians.
	// Going further costs the doubled weights' neighbours more than the inputs gain.
	calmSize, maxHalvings = 4, 3
)

// SmoothStep is the origin step of a tensor that smoothing changed.
const SmoothStep = "smooth"

// In these architectures, readersOf finds everything that reads an input.
var smoothable = []string{"llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"}

var (
	feedForwardReaders = []string{"ffn_gate", "ffn_up"}
	// readerPrefixes goes by the tensor that makes the input.
	readerPrefixes = map[string][]string{
		"attn_norm.weight":           {"attn_q.", "attn_k.", "attn_v.", "attn_qkv", "attn_gate.", "ssm_alpha.", "ssm_beta"},
		"ffn_norm.weight":            feedForwardReaders,
		"post_attention_norm.weight": feedForwardReaders,
		"ffn_up.weight":              {"ffn_down."},
	}
)

func readersOf(model *tensor.Model, maker string) (readers []tensor.Tensor) {
	block, rest := tensor.BlockOf(maker)
	for _, prefix := range readerPrefixes[rest] {
		prefix = tensor.BlockName(block, prefix)
		for _, t := range model.Tensors {
			if strings.HasPrefix(t.Name, prefix) && strings.HasSuffix(t.Name, ".weight") {
				readers = append(readers, t)
			}
		}
	}
	return readers
}

// channelsOf is the number of values that a norm or a matrix makes.
func channelsOf(maker tensor.Tensor) int64 { return maker.Shape[0] }

func isSmoothed(model *tensor.Model) bool {
	return slices.ContainsFunc(model.Metadata, func(e tensor.Entry) bool { return strings.HasPrefix(e.Key, smoothingKey) })
}

// CheckSmoothable says why Smooth would refuse the model, whatever the imatrix.
func CheckSmoothable(model *tensor.Model) error {
	if !slices.Contains(smoothable, model.Architecture()) {
		return fmt.Errorf("a %s model cannot be smoothed, only %s: leave smoothing out", model.Architecture(), strings.Join(smoothable, ", "))
	}
	if isSmoothed(model) {
		return errors.New("the model is smoothed already: leave smoothing out")
	}
	if i := slices.IndexFunc(model.Tensors, func(t tensor.Tensor) bool { return t.Type.IsQuantized() }); i >= 0 {
		return fmt.Errorf("tensor %q is %s, and only floats can be smoothed: start from the BF16 weights", model.Tensors[i].Name, model.Tensors[i].Type)
	}
	return nil
}

// Smooth returns the model with the outliers that imatrix shows in its trunk smoothed,
// and the imatrix of that model.
func Smooth(model *tensor.Model, imatrix *Imatrix) (*tensor.Model, *Imatrix, error) {
	if err := CheckSmoothable(model); err != nil {
		return nil, nil, err
	}
	var record tensor.Metadata
	after := *imatrix
	after.Entries = maps.Clone(imatrix.Entries)
	trunk, _ := model.Blocks()
	for _, maker := range slices.SortedStableFunc(slices.Values(model.Tensors), FileOrder) {
		readers := readersOf(model, maker.Name)
		if block, _ := tensor.BlockOf(maker.Name); block >= trunk || len(readers) == 0 || channelsOf(maker)%WideBlock != 0 {
			continue
		}
		halved, err := imatrix.outliers(readers)
		if err != nil {
			return nil, nil, err
		}
		if len(halved) > 0 {
			record.Set(smoothingKey+maker.Name, halved)
			after.halve(readers, halved, imatrix)
		}
	}
	smoothed, err := SmoothLike(model, record)
	return smoothed, &after, err
}

// outliers lists the channels to halve, by the first of readers that has an entry.
func (m *Imatrix) outliers(readers []tensor.Tensor) (halved []int32, err error) {
	for _, reader := range readers {
		experts, _, err := m.importance(reader)
		if err != nil {
			return nil, err
		}
		if len(experts) == 0 {
			continue
		}
		squares := make([]float64, reader.Cols())
		for _, means := range experts {
			for i, x := range means {
				squares[i] += float64(x)
			}
		}
		median := slices.Sorted(slices.Values(squares))[len(squares)/2]
		for channel, square := range squares {
			// Sizes are compared as squares, and rounded to the nearest fourfold.
			for n, limit := 0, 4*calmSize*calmSize*median; n < maxHalvings && median > 0 && square > limit; n, limit = n+1, 16*limit {
				halved = append(halved, int32(channel))
			}
		}
		return halved, nil
	}
	return nil, nil
}

// halve gives readers the entries of before, with some channels halved.
func (m *Imatrix) halve(readers []tensor.Tensor, halved []int32, before *Imatrix) {
	for _, reader := range readers {
		entry, found := before.entry(reader.Name)
		if cols := int(reader.Cols()); found && len(entry.Sums)%cols == 0 {
			entry.Sums = slices.Clone(entry.Sums)
			for sums := range slices.Chunk(entry.Sums, cols) {
				for _, channel := range halved {
					sums[channel] /= 4
				}
			}
			m.Entries[reader.Name] = entry
		}
	}
}

// SmoothLike smooths model as the metadata of a file that was made from it says. It
// returns model itself if that is smoothed already.
func SmoothLike(model *tensor.Model, metadata tensor.Metadata) (*tensor.Model, error) {
	if isSmoothed(model) {
		return model, nil
	}
	smoothed := model.Clone()
	replace := func(name string, halved []int32, factor float32, byRow bool) (err error) {
		if i := slices.IndexFunc(smoothed.Tensors, func(t tensor.Tensor) bool { return t.Name == name }); i >= 0 {
			smoothed.Tensors[i], err = scaleChannels(smoothed.Tensors[i], halved, factor, byRow)
		}
		return err
	}
	for _, entry := range metadata {
		name, ours := strings.CutPrefix(entry.Key, smoothingKey)
		if !ours {
			continue
		}
		halved, listed := entry.Value.([]int32)
		readers := readersOf(model, name)
		if _, found := model.Tensor(name); !found {
			continue
		} else if !listed || len(readers) == 0 {
			return nil, fmt.Errorf("metadata %s describes no smoothing: the file is damaged", entry.Key)
		}
		smoothed.Metadata.Set(entry.Key, halved)
		errs := []error{
			replace(name, halved, 0.5, strings.HasSuffix(name, "ffn_up.weight")),
			replace(strings.TrimSuffix(name, ".weight")+".bias", halved, 0.5, false),
		}
		for _, reader := range readers {
			errs = append(errs, replace(reader.Name, halved, 2, false))
		}
		if err := cmp.Or(errs...); err != nil {
			return nil, err
		}
	}
	return smoothed, nil
}

// Unsmoothed returns one of model's norms as it was before any smoothing.
func Unsmoothed(model *tensor.Model, norm tensor.Tensor) (tensor.Tensor, error) {
	if halved, ok := tensor.Lookup[[]int32](model.Metadata, smoothingKey+norm.Name); ok {
		return scaleChannels(norm, halved, 2, false)
	}
	return norm, nil
}

// scaleChannels multiplies each listed column of t, or row, by factor.
func scaleChannels(t tensor.Tensor, channels []int32, factor float32, byRow bool) (tensor.Tensor, error) {
	cols, count := t.Cols(), t.Cols()
	if byRow {
		count = t.RowCount()
	}
	sound := slices.Contains([]tensor.Type{tensor.F32, tensor.F16, tensor.BF16}, t.Type) && slices.IsSorted(channels)
	for i, c := range channels {
		sound = sound && c >= 0 && int64(c) < count && (i < maxHalvings || c != channels[i-maxHalvings])
	}
	if !sound {
		return t, fmt.Errorf("tensor %q, %s %v, cannot be smoothed in that way: give the BF16 weights of the same model", t.Name, t.Type, t.Shape)
	}
	return t.Derive(SmoothStep, tensor.RowsFunc(func(first, n int64, dst []byte) error {
		return scratch.With(n*cols, func(values []float32) error {
			if err := codec.ReadRows(t, first, n, values); err != nil {
				return err
			}
			for _, channel := range channels {
				at, end, step := int64(channel), n*cols, cols
				if byRow {
					at, end, step = max(at-first, 0)*cols, min(at+1-first, n)*cols, 1
				}
				for ; at < end; at += step {
					values[at] *= factor
				}
			}
			_, err := codec.Encode(t.Type, values, cols, dst, codec.Options{})
			return Locate(t, first, err)
		})
	})), nil
}
