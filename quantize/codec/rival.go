package codec

import "slices"

// Noisy weights leave a relative error of 1.1 to 1.3 over the number of levels.
const latticeError = 0.85

// challenge encodes unusual blocks in reference mode too, keeps the fields that
// leave less weighted error, and reports whether it tried any. The plans are
// tuned for noise around zero. They can lose on a group that lies far off zero,
// and on weights that were quantized before, which show by their low error.
func (j *job) challenge() bool {
	f, groups := j.format, j.format.Groups()
	unusual := j.spare
	j.Offsets(f.grid, float32(f.GroupValues), j.x, unusual)
	// Only a block that fills its lane has sums of its own.
	if limit := latticeError / float32(len(f.Levels)); groups == j.groups {
		for l, distance := range j.sums[:j.Lanes] {
			if distance < limit*limit*j.sums[j.Lanes+l] {
				unusual[l] = 1
			}
		}
	}
	if !slices.ContainsFunc(unusual, func(mark float32) bool { return mark > 0 }) {
		return false
	}
	rival := j.encodeRival()
	for l := range j.Lanes {
		for block := range j.groups / groups {
			marked := false
			for g := range groups {
				marked = marked || unusual[(block*groups+g)*j.Lanes+l] > 0
			}
			if marked && j.blockError(rival.decoded, block, l) < j.blockError(j.decoded, block, l) {
				j.adopt(firstScale+block*groups, groups, l)
				j.adopt(firstMin+block*groups, groups, l)
				j.adopt(firstUnit, 2, l)
				j.adopt(firstCode+block*f.blockValues, f.blockValues, l)
			}
		}
	}
	return true
}

// encodeRival encodes the current tile in reference mode.
func (j *job) encodeRival() *job {
	if j.rival == nil {
		j.rival = &job{tile: newTile(j.format), Options: j.Options, from: j.from, src: j.src, cols: j.cols}
		j.rival.Reference = true
		j.rival.prepareWeights()
	}
	r := j.rival
	r.first = j.first
	copy(r.x, j.x)
	r.loadImportance()
	r.encodeReference()
	r.dequantize(1, r.decoded)
	return r
}

func (j *job) blockError(decoded []float32, block, l int) (sum float32) {
	size := j.format.blockValues * j.Lanes
	for i := block*size + l; i < (block+1)*size; i += j.Lanes {
		miss := decoded[i] - j.x[i]
		sum += float32(miss * miss * j.importance[i])
	}
	return sum
}

// adopt copies count fields of lane l from the rival.
func (j *job) adopt(first, count, l int) {
	for i := first; i < first+count; i++ {
		j.fields[i*j.Lanes+l] = j.rival.fields[i*j.Lanes+l]
	}
}
