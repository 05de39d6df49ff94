package audit

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// A Verdict says how a tensor relates to a source's tensor of the same name.
type Verdict string

// The verdicts, from the strongest tie to a source to the weakest.
const (
	// Exact bytes are the source's, or what a known encoder makes of them.
	Exact Verdict = "exact"
	// Consistent values are the source's, each rounded by itself, with scales from any search.
	Consistent Verdict = "consistent"
	// Near values are about as close as rounding leaves them, and were not each
	// rounded by itself. Error feedback does that, and so does light training.
	Near Verdict = "near"
	// Unchecked tensors have a type with no decoder, or hold no weights.
	Unchecked Verdict = "unchecked"
	Foreign   Verdict = "foreign"
)

// Verdicts lists the verdicts in that order.
var Verdicts = []Verdict{Exact, Consistent, Near, Unchecked, Foreign}

func (v Verdict) rank() int { return slices.Index(Verdicts, v) }

const (
	// probeValues is how much of a range is encoded to learn what plain rounding gives.
	probeValues = 4096
	// A search for scales stays within roundingFactor of plain rounding's error,
	// and error feedback within nearFactor. Unrelated weights have an error of 1 or more.
	roundingFactor, nearFactor, maxNearError = 3, 4, 0.6
)

// Evidence is what comparing some rows found. Its fields add up.
type evidence struct {
	// inexact counts ranges that no known encoder reproduces.
	inexact int
	// misrounded counts the values, rows or ranges that no rounding explains.
	misrounded int
	// found is the rows' error, and plain that of the reference encoder on some of them.
	found, plain codec.Stats
}

func (e *evidence) add(other evidence) {
	e.inexact += other.inexact
	e.misrounded += other.misrounded
	e.found.Add(other.found)
	e.plain.Add(other.plain)
}

func (e evidence) verdict(typ tensor.Type) Verdict {
	switch distance := e.found.RelativeError(); {
	case e.inexact == 0:
		return Exact
	case e.misrounded == 0:
		return Consistent
	case typ.IsQuantized() && e.found.SquaredNorm > 0 && distance <= min(nearFactor*e.plain.RelativeError(), maxNearError):
		return Near
	}
	return Foreign
}

// A pair is a stored tensor and the one that it may have been made from.
type pair struct {
	stored, origin quantize.Source
	// scales holds the stored tensor's factor for each expert, or nothing.
	scales []float32
}

func newPair(model *tensor.Model, name string, origin quantize.Source) (p pair, err error) {
	p.stored, _ = quantize.SourceOf(model, name)
	p.origin = origin
	if scale, ok := model.Tensor(tensor.ScaleName(name)); ok {
		p.scales, err = codec.ReadAll(scale)
	}
	return p, err
}

// compare examines n rows of one expert.
func (p pair) compare(first, n int64) (e evidence, err error) {
	typ, cols := p.stored.Type, p.stored.Cols()
	rows := block{typ: typ, cols: cols, stored: make([]byte, n*p.stored.RowBytes()), want: make([]float32, n*cols)}
	if err := cmp.Or(p.stored.Rows.ReadRows(first, n, rows.stored), p.origin.Read(first, rows.want)); err != nil {
		return e, err
	}
	if len(p.scales) == 0 {
		return rows.examine()
	}
	switch scale := p.scales[int(first/p.stored.ExpertRows())%len(p.scales)]; {
	case !(scale > 0 && scale <= math.MaxFloat32):
		return evidence{inexact: 1, misrounded: 1}, nil
	case typ == tensor.NVFP4:
		rows.scale = scale
	default:
		for i := range rows.want {
			rows.want[i] /= scale
		}
	}
	return rows.examine()
}

// A block is some stored rows, and the values that they should stand for.
type block struct {
	typ    tensor.Type
	cols   int64
	stored []byte
	want   []float32
	// scale is an NVFP4 tensor scale, or 0 for none.
	scale float32
}

func (b block) rows(first, n int64) block {
	size := b.typ.Bytes(b.cols)
	b.stored, b.want = b.stored[first*size:][:n*size], b.want[first*b.cols:][:n*b.cols]
	return b
}

func (b block) rowCount() int64 { return int64(len(b.want)) / b.cols }

// encode reports whether an encoder gives the stored bytes, and what its error is.
func (b block) encode(reference bool) (same bool, stats codec.Stats, err error) {
	encoded := make([]byte, len(b.stored))
	stats, err = codec.Encode(b.typ, b.want, b.cols, encoded, codec.Options{Reference: reference && b.scale == 0, TensorScale: b.scale})
	return bytes.Equal(encoded, b.stored), stats, err
}

func (b block) examine() (e evidence, err error) {
	probe := b.rows(0, min(b.rowCount(), max(1, probeValues/b.cols)))
	for _, reference := range []bool{true, false} {
		same, stats, err := probe.encode(reference)
		if reference {
			e.plain = stats
		}
		if same && err == nil {
			same, e.found, err = b.encode(reference)
		}
		if same || err != nil {
			return e, err
		}
	}
	got := make([]float32, len(b.want))
	if err := codec.Decode(b.typ, b.stored, got); err != nil {
		return e, err
	}
	e.found = codec.Stats{}
	for row := range b.rowCount() {
		one := b.rows(row, 1)
		stats := distance(got[row*b.cols:][:b.cols], one.want, cmp.Or(b.scale, 1))
		e.found.Add(stats)
		if stats.SquaredError != 0 {
			e.inexact = 1
			e.misrounded += one.misrounded(got[row*b.cols:][:b.cols], stats, e.plain)
		}
	}
	if format, err := codec.FormatOf(b.typ); err == nil && e.misrounded == 0 && !newOrderCheck(format).holds(b.stored, b.want) {
		e.misrounded++
	}
	return e, nil
}

func distance(got, want []float32, scale float32) (stats codec.Stats) {
	for i, w := range want {
		d := float64(float32(got[i]*scale) - w)
		stats.SquaredError += d * d
		stats.SquaredNorm += float64(w) * float64(w)
	}
	return stats
}

// floatTolerance is, relative to a value, one rounding to the type. For F32 it
// is the last bits of a transform that was computed by another program.
var floatTolerance = map[tensor.Type]float64{tensor.F32: 0x1p-21, tensor.F16: 0x1p-10, tensor.BF16: 0x1p-8}

// misrounded counts what rounding cannot explain in one row, whose error is found.
func (b block) misrounded(got []float32, found, typical codec.Stats) (count int) {
	if b.typ.IsFloat() {
		const smallestHalf = 0x1p-24
		for i, w := range b.want {
			if !(math.Abs(float64(got[i]-w)) <= floatTolerance[b.typ]*math.Abs(float64(w))+smallestHalf) {
				count++
			}
		}
		return count
	}
	// Order alone would pass a row that was scaled or zeroed.
	if limit := roundingFactor * typical.RelativeError(); !(found.SquaredError <= limit*limit*found.SquaredNorm) {
		if _, plain, err := b.encode(true); err != nil || !(found.SquaredError <= roundingFactor*roundingFactor*plain.SquaredError) {
			count++
		}
	}
	return count
}
