package recipes

import (
	"cmp"
	"slices"

	"github.com/ingot-build/ingot/tensor"
)

// followSource orders the tensors that come from a GGUF as that file has them.
// Both files are hashed from start to end, and only in the same order can the two
// digests be taken side by side. The main GGUF is the one with the largest tensor.
func followSource(model *tensor.Model, sources []*sourceFolder) {
	files := map[tensor.File]*sourceFile{}
	for _, s := range sources {
		for _, file := range s.opened() {
			if file.holdsWeights() && !file.isShard() {
				files[file.Source] = file
			}
		}
	}
	fileOf := func(t tensor.Tensor) *sourceFile {
		if len(t.Origin.Spans) == 0 {
			return nil
		}
		return files[t.Origin.Spans[0].File]
	}
	if len(model.Tensors) == 0 {
		return
	}
	main := fileOf(slices.MaxFunc(model.Tensors, func(a, b tensor.Tensor) int { return cmp.Compare(a.Values(), b.Values()) }))
	var places []int
	var moved []tensor.Tensor
	for i, t := range model.Tensors {
		if file := fileOf(t); file != nil && main != nil && file.folder == main.folder {
			places, moved = append(places, i), append(moved, t)
		}
	}
	slices.SortStableFunc(moved, func(a, b tensor.Tensor) int {
		return cmp.Or(cmp.Compare(fileOf(a).name, fileOf(b).name), cmp.Compare(a.Origin.Spans[0].Offset, b.Origin.Spans[0].Offset))
	})
	for i, place := range places {
		model.Tensors[place] = moved[i]
	}
}
