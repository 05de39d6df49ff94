package codec

import (
	"errors"
	"fmt"
	"math"

	"github.com/ingot-build/ingot/tensor"
)

// A job is one call's rows of floats, on their way through a tile.
type job struct {
	*tile
	Options
	typ, from tensor.Type
	src, dst  []byte
	cols      int
	// first is the index of the tile's first value.
	first int
	// repeated is the importance, repeated so that a tile can start at any
	// column. The tile holds it from column loaded on.
	repeated []float32
	loaded   int
	// rowMeans has the mean square of each row, where the encoder needs it.
	rowMeans []float32
	// eachTile, if set, sees the tile after it is encoded.
	eachTile func()
}

func (j *job) run(f *Format) (stats Stats, err error) {
	j.tile = newTile(f)
	defer j.release()
	if j.typ != tensor.NVFP4 || j.TensorScale == 0 {
		j.TensorScale = 1
	}
	if !(j.TensorScale > 0 && finite(j.TensorScale)) {
		return stats, fmt.Errorf("the tensor scale is %g, not a positive number", j.TensorScale)
	}
	laneBytes, size := int(j.typ.Bytes(int64(j.values))), int(j.from.BlockBytes())
	if f != nil {
		laneBytes = j.bytes
		if err := j.prepareWeights(); err != nil {
			return stats, err
		}
	}
	for count := len(j.src) / size; j.first < count; j.first += j.Lanes * j.values {
		j.loadFloats(j.from, j.src[j.first*size:])
		if dst := j.dst[j.first/j.values*laneBytes:]; f == nil {
			j.storeFloats(j.typ, dst)
		} else {
			j.encodeBlocks()
			j.storeFields(dst)
			j.dequantize(j.TensorScale, j.decoded)
		}
		if err := j.measure(&stats, min(j.Lanes, (count-j.first+j.values-1)/j.values)); err != nil {
			return Stats{}, err
		}
		if j.eachTile != nil {
			j.eachTile()
		}
	}
	return stats, nil
}

func (j *job) encodeBlocks() {
	if column := j.first % j.cols; j.Importance != nil && column != j.loaded {
		j.gather(cast[byte](j.importance), cast[byte](j.repeated[column:]), 4*j.values)
		j.loaded = column
	}
	if j.Reference {
		j.encodeReference()
	} else {
		j.search()
	}
}

func (j *job) prepareWeights() error {
	if j.Importance == nil {
		for i := range j.importance {
			j.importance[i] = 1
		}
		return nil
	}
	if len(j.Importance) != j.cols {
		return fmt.Errorf("the importance has %d columns, and the rows have %d", len(j.Importance), j.cols)
	}
	j.repeated, j.loaded = make([]float32, j.cols+(j.Lanes+1)*j.values), -1
	for i, w := range j.Importance {
		if !(w >= 0 && finite(w)) {
			return errors.New("the importance holds a negative number, a NaN or an infinity")
		}
		j.repeated[i] = w
	}
	if !j.Reference {
		normalize(j.repeated[:j.cols])
	}
	for done := j.cols; done < len(j.repeated); done *= 2 {
		copy(j.repeated[done:], j.repeated[:done])
	}
	return nil
}

func finite(v float32) bool { return v-v == 0 }

// measure adds the first lanes to stats, one by one, so that the sums do not
// depend on the number of lanes.
func (j *job) measure(stats *Stats, lanes int) error {
	j.Compare(j.x, j.decoded, j.sums)
	for l := range lanes {
		lane := Stats{float64(j.sums[l]), float64(j.sums[j.Lanes+l])}
		if !finite(j.sums[l] + j.sums[j.Lanes+l]) {
			var err error
			if lane, err = j.measureWidely(l); err != nil {
				return err
			}
		}
		stats.Add(lane)
	}
	return nil
}

// measureWidely takes a lane whose float32 sums are not finite. Only huge values
// that a float type holds pass; otherwise it blames the worst value.
func (j *job) measureWidely(l int) (stats Stats, err error) {
	worst, stored := &ValueError{}, j.format == nil
	for i := range j.values {
		x, decoded := j.x[i*j.Lanes+l], j.decoded[i*j.Lanes+l]
		if finite(worst.Value) && !(math.Abs(float64(x)) <= math.Abs(float64(worst.Value))) {
			worst.Index, worst.Value = int64(j.first+l*j.values+i), x
		}
		miss := float64(x) - float64(decoded)
		stats.Add(Stats{float64(miss * miss), float64(float64(x) * float64(x))})
		stored = stored && finite(x) && finite(decoded)
	}
	if !stored {
		return stats, worst
	}
	return stats, nil
}
