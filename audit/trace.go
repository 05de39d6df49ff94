package audit

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/source"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

const (
	embeddingName = "token_embd.weight"
	outputName    = "output.weight"
	idsName       = "d2t"
)

// A Traced tensor has the best verdict that any source gave it.
type Traced struct {
	Name    string      `json:"name"`
	Type    tensor.Type `json:"type"`
	Verdict Verdict     `json:"verdict"`
	// Source is empty if no source has a tensor to compare with.
	Source string `json:"source,omitempty"`
	// Error is the RMS difference from the source over the source's RMS.
	Error float64 `json:"error"`
	Note  string  `json:"note,omitempty"`
}

// A Trace says where the tensors of a file without receipts come from.
type Trace struct {
	Tensors []Traced `json:"tensors"`
	// Absent names the first source's tensors that the file lacks.
	Absent []string `json:"absent,omitempty"`
}

// TraceOptions say what to compare a file with.
type TraceOptions struct {
	// Sources are tried in order, each on the tensors that are still unexplained.
	Sources  []string
	Sampling Sampling
	Progress Progress
}

type loaded struct {
	*tensor.Model
	source *source.Source
	spec   string
}

func load(ctx context.Context, spec string) (loaded, error) {
	s, err := source.Open(ctx, spec, "")
	if err != nil {
		return loaded{}, err
	}
	model, err := convert.Load(s, s.File)
	if err != nil {
		return loaded{}, errors.Join(err, s.Close())
	}
	return loaded{model, s, spec}, nil
}

// fetch downloads the files that hold the given tensors.
func (l loaded) fetch(ctx context.Context, tensors []tensor.Tensor, progress Progress) error {
	var names []string
	for _, t := range tensors {
		for _, span := range t.Origin.Spans {
			if name, ok := l.source.NameOf(span.File); ok && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return l.source.Fetch(ctx, names, progress.start("downloading", l.source.Missing(names)))
}

// TraceFile compares each tensor of a model with the sources' tensors of the same name.
func TraceFile(ctx context.Context, spec string, opts TraceOptions) (_ *Trace, err error) {
	var models []loaded
	for _, spec := range append([]string{spec}, opts.Sources...) {
		model, openErr := load(ctx, spec)
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, model.source.Close()) }()
		models = append(models, model)
	}
	file, trace := models[0], &Trace{}
	// A checkpoint's quantized tensors are expanded as it loads, which hides how they were rounded.
	if file.source.File == "" {
		return nil, fmt.Errorf("%s is a folder or a repository: audit takes one GGUF (hf:owner/repo:file), and `ingot diff` compares checkpoints", spec)
	}
	for _, t := range file.Tensors {
		trace.Tensors = append(trace.Tensors, Traced{Name: t.Name, Type: t.Type, Verdict: Foreign, Note: "no source has it"})
	}
	for i, from := range models[1:] {
		if err := trace.compare(ctx, file, from, opts); err != nil {
			return nil, err
		}
		for _, t := range from.Tensors {
			if _, ok := file.Tensor(t.Name); !ok && i == 0 {
				trace.Absent = append(trace.Absent, t.Name)
			}
		}
	}
	trace.judgeByBlock()
	trace.judgeSideTensors()
	return trace, nil
}

func (tr *Trace) compare(ctx context.Context, file, from loaded, opts TraceOptions) error {
	var pairs []pair
	var subjects []*Traced
	var stored, origins []tensor.Tensor
	// A source that cannot be smoothed as the file was is not where those tensors came from.
	if smoothed, err := quantize.SmoothLike(from.Model, file.Metadata); err == nil {
		from.Model = smoothed
	}
	for i, t := range file.Tensors {
		traced := &tr.Tensors[i]
		if traced.Verdict.rank() <= Consistent.rank() || isScale(t.Name) {
			continue
		}
		origin, err := counterpart(file.Model, from.Model, t)
		switch {
		case err != nil:
			return err
		case t.Name == idsName:
			traced.Verdict, traced.Note = Unchecked, "token ids, by which the head's rows were looked up"
		case origin.Name == "" || traced.Source != "" && !sameShape(t, origin.Tensor):
		case !sameShape(t, origin.Tensor):
			traced.Note = fmt.Sprintf("shape %v, and %v in the source", t.Shape, origin.Shape)
		case !codec.CanEncode(t.Type) || !codec.CanDecode(origin.Type):
			traced.Verdict, traced.Note = Unchecked, fmt.Sprintf("ingot cannot compare %v with %v", t.Type, origin.Type)
		default:
			p, err := newPair(file.Model, t.Name, origin)
			if err != nil {
				return err
			}
			pairs, subjects, stored, origins = append(pairs, p), append(subjects, traced), append(stored, t), append(origins, origin.Tensor)
		}
	}
	if opts.Sampling.Rows == 0 {
		if err := errors.Join(file.fetch(ctx, stored, opts.Progress), from.fetch(ctx, origins, opts.Progress)); err != nil {
			return err
		}
	}
	found, err := opts.Sampling.compare(ctx, pairs, opts.Progress)
	for i, traced := range subjects {
		traced.consider(from.spec, found[i])
		if traced.Source == from.spec && traced.Note == "" && slices.Contains(origins[i].Origin.Steps, quantize.SmoothStep) {
			traced.Note = "after smoothing"
		}
	}
	return err
}

// consider keeps the evidence if it ties the tensor more closely to a source.
func (t *Traced) consider(source string, e evidence) {
	verdict, distance, note := e.verdict(t.Type), e.found.RelativeError(), ""
	if math.IsNaN(distance) || math.IsInf(distance, 0) {
		distance, note = math.MaxFloat32, "it holds a NaN or an infinity"
	}
	if t.Source == "" || verdict.rank() < t.Verdict.rank() || verdict == t.Verdict && distance < t.Error {
		t.Verdict, t.Source, t.Error, t.Note = verdict, source, distance, note
	}
}

func sameShape(a, b tensor.Tensor) bool {
	return a.Cols() == b.Cols() && a.RowCount() == b.RowCount() && quantize.Experts(a) == quantize.Experts(b)
}

// counterpart finds what a tensor would be made from; its name is empty if the
// source has no such tensor. A draft's head is rows of the output or of tied embeddings.
func counterpart(file, from *tensor.Model, t tensor.Tensor) (quantize.Source, error) {
	names := []string{t.Name}
	isHead := t.Name == outputName || strings.HasSuffix(t.Name, ".nextn.shared_head_head.weight")
	if isHead {
		names = append(names, outputName, embeddingName)
	} else if strings.HasSuffix(t.Name, ".nextn.embed_tokens.weight") {
		names = append(names, embeddingName)
	}
	for _, name := range names {
		origin, ok := quantize.SourceOf(from, name)
		if !ok {
			continue
		}
		if ids, masked := file.Tensor(idsName); masked && isHead && ids.Values() == t.RowCount() && origin.RowCount() != t.RowCount() {
			rows, err := readIDs(ids, origin.RowCount())
			origin.Tensor = origin.Gather(rows)
			return origin, err
		}
		return origin, nil
	}
	return quantize.Source{}, nil
}

func readIDs(t tensor.Tensor, limit int64) (ids []int32, err error) {
	if t.Type != tensor.I32 && t.Type != tensor.I64 {
		return nil, fmt.Errorf("tensor %s has type %v, not I32 or I64", t.Name, t.Type)
	}
	data, err := t.ReadAll()
	for stored := range slices.Chunk(data, int(t.Type.BlockBytes())) {
		var wide [8]byte
		copy(wide[:], stored)
		id := binary.LittleEndian.Uint64(wide[:])
		if id >= uint64(limit) {
			return nil, fmt.Errorf("tensor %s names token %d, and the source has %d: it is another model's", t.Name, id, limit)
		}
		ids = append(ids, int32(id))
	}
	return ids, err
}

func isScale(name string) bool {
	return strings.HasSuffix(name, ".scale") || strings.HasSuffix(name, ".input_scale")
}

// judgeByBlock tells training from error feedback, which leaves a block's norms alone.
func (tr *Trace) judgeByBlock() {
	trained := map[int]bool{}
	for _, t := range tr.Tensors {
		if block, _ := tensor.BlockOf(t.Name); t.Verdict == Foreign && t.Source != "" && t.Type.IsFloat() {
			trained[block] = true
		}
	}
	for i, t := range tr.Tensors {
		if block, _ := tensor.BlockOf(t.Name); t.Verdict == Near && trained[block] {
			tr.Tensors[i].Verdict, tr.Tensors[i].Note = Foreign, "near the source, in a block whose unquantized tensors changed too"
		}
	}
}

// judgeSideTensors gives a weight's verdict to its scale, which was compared as a part of it.
func (tr *Trace) judgeSideTensors() {
	weights := map[string]Traced{}
	for _, t := range tr.Tensors {
		weights[tensor.ScaleName(t.Name)] = t
	}
	for i, t := range tr.Tensors {
		weight, ok := weights[t.Name]
		if ok && isScale(t.Name) && weight.Name != t.Name {
			tr.Tensors[i] = Traced{Name: t.Name, Type: t.Type, Verdict: weight.Verdict, Source: weight.Source, Note: "compared as a factor of " + weight.Name}
		} else if strings.HasSuffix(t.Name, ".input_scale") {
			tr.Tensors[i].Verdict, tr.Tensors[i].Note = Unchecked, "a scale for activations, which no weight gives"
		}
	}
}
