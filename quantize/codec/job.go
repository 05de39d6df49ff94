package codec

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/kernels/encode"
	"github.com/ingot-build/ingot/tensor"
)

// A job is one call's rows of floats, on their way through a tile.
type job struct {
	*tile
	Options
	typ, from   tensor.Type
	src, dst    []byte
	count, cols int
	// scalesDst is set for Integers, which keep scales outside their blocks.
	scalesDst []byte
	// first is the index of the tile's first value.
	first int
	// repeated is the importance, repeated so that a tile can start at any
	// column. The tile holds it from column loaded on.
	repeated []float32
	loaded   int
	// These are made when an encoder first needs them.
	rowMeans []float32
	rival    *job
}

func newJob(from tensor.Type, src []byte, cols int64, blockValues int, opts Options) (*job, error) {
	if !from.IsFloat() {
		values, err := decodeAll(from, src)
		if err != nil {
			return nil, err
		}
		from, src = tensor.F32, cast[byte](values)
	}
	j := &job{Options: opts, from: from, src: src, count: len(src) / int(from.BlockBytes()), cols: int(cols)}
	switch {
	case len(src) == 0:
		j.Importance = nil
	case cols <= 0 || j.cols%blockValues != 0 || int64(len(src))%from.Bytes(cols) != 0:
		return nil, fmt.Errorf("%d values do not make rows of %d in blocks of %d", j.count, cols, blockValues)
	case j.Importance != nil && len(j.Importance) != j.cols:
		return nil, fmt.Errorf("the importance has %d columns, and the rows have %d", len(j.Importance), cols)
	case slices.ContainsFunc(j.Importance, func(w float32) bool { return w < 0 || !finite(w) }):
		return nil, errors.New("the importance holds a negative number, a NaN or an infinity")
	case j.TensorScale < 0 || !finite(j.TensorScale):
		return nil, fmt.Errorf("the tensor scale is %g, not a positive number", j.TensorScale)
	}
	return j, nil
}

func finite(v float32) bool { return v-v == 0 }

// run encodes blocks of a format, or floats if f is nil.
func (j *job) run(f *Format) (stats Stats, err error) {
	if j.typ != tensor.NVFP4 || j.TensorScale == 0 {
		j.TensorScale = 1
	}
	j.tile = newTile(f)
	if f != nil {
		j.prepareWeights()
	}
	for ; err == nil && j.first < j.count; j.first += j.Lanes * j.values {
		j.loadFloats(j.from, j.src[j.first*int(j.from.BlockBytes()):])
		if f == nil {
			j.storeFloats(j.typ, j.dst[j.first*int(j.typ.BlockBytes()):])
			j.Compare(j.x, j.decoded, j.sums)
		} else {
			j.encodeBlocks()
		}
		err = j.addSums(&stats)
	}
	if j.release(); j.rival != nil {
		j.rival.release()
	}
	return stats, err
}

func (j *job) encodeBlocks() {
	j.loadImportance()
	lane, searched := j.first/j.values, false
	p, planned := j.plan()
	switch {
	case j.scalesDst != nil:
		j.searchIntegers()
		j.eachScale(j.scalesDst[2*lane*j.groups:], writeScale)
	case !j.Reference && j.format.grid.Kind == encode.FP4:
		j.guessFP4()
		j.searchScaleCodes(j.importance)
	case !j.Reference && planned:
		j.search(p)
		searched = true
	default:
		j.encodeReference()
	}
	if j.measure(); searched && j.challenge() {
		j.measure()
	}
	j.storeFields(j.dst[lane*j.bytes:])
}

// measure decodes the fields and sums their error.
func (j *job) measure() {
	j.dequantize(j.TensorScale, j.decoded)
	j.Compare(j.x, j.decoded, j.sums)
}

func (j *job) prepareWeights() {
	if j.Importance == nil {
		j.importance[0] = 1
		repeat(j.importance, 1)
		return
	}
	j.repeated, j.loaded = make([]float32, j.cols+(j.Lanes+1)*j.values), -1
	copy(j.repeated, j.Importance)
	if !j.Reference {
		normalize(j.repeated[:j.cols])
	}
	repeat(j.repeated, j.cols)
}

// repeat fills s with its first period numbers.
func repeat(s []float32, period int) {
	for done := period; done < len(s); done *= 2 {
		copy(s[done:], s[:done])
	}
}

func (j *job) loadImportance() {
	if column := j.first % j.cols; j.Importance != nil && column != j.loaded {
		j.gather(cast[byte](j.importance), cast[byte](j.repeated[column:]), 4*j.values)
		j.loaded = column
	}
}

// addSums adds the tile's lanes to stats one by one, so that the result does
// not depend on the number of lanes.
func (j *job) addSums(stats *Stats) error {
	for l := range min(j.Lanes, (j.count-j.first+j.values-1)/j.values) {
		lane := Stats{float64(j.sums[l]), float64(j.sums[j.Lanes+l])}
		if !finite(j.sums[l] + j.sums[j.Lanes+l]) {
			var err error
			if lane, err = j.sumWidely(l); err != nil {
				return err
			}
		}
		stats.Add(lane)
	}
	return nil
}

// sumWidely takes a lane whose float32 sums are not finite, which is right only
// for huge values that a float type holds. Otherwise it blames the first value
// of the call that is not finite, or else the lane's largest.
func (j *job) sumWidely(l int) (stats Stats, err error) {
	largest, stored := &ValueError{}, j.format == nil
	for i := range j.values {
		x, decoded := j.x[i*j.Lanes+l], j.decoded[i*j.Lanes+l]
		if math.Abs(float64(x)) > math.Abs(float64(largest.Value)) {
			largest.Index, largest.Value = int64(j.first+l*j.values+i), x
		}
		miss := float64(x) - float64(decoded)
		stats.Add(Stats{float64(miss * miss), float64(float64(x) * float64(x))})
		stored = stored && finite(x) && finite(decoded)
	}
	if stored {
		return stats, nil
	}
	if _, err := AbsMax(j.from, j.src); err != nil {
		return stats, err
	}
	return stats, largest
}
