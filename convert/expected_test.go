package convert_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// table lists a model's tensors as the files of expected values do.
func table(t *testing.T, model *tensor.Model) (lines []string) {
	t.Helper()
	for _, w := range model.Tensors {
		data, err := w.ReadAll()
		fixture.Must(t, err)
		var axes []string
		for _, size := range slices.Backward(w.Shape) {
			if size != 1 {
				axes = append(axes, fmt.Sprint(size))
			}
		}
		lines = append(lines, fmt.Sprintf("%s\t%v\t%s\t%s", w.Name, w.Type, strings.Join(axes, "x"), digest.Bytes(data)))
	}
	slices.Sort(lines)
	return lines
}

func TestTrainedCheckpointsEqualUpstream(t *testing.T) {
	for _, name := range []string{"tiny-base", "tiny-moe"} {
		t.Run(name, func(t *testing.T) {
			model, err := convert.Load(fixture.Folder(t, fixture.Checkpoint(t, name)), "")
			fixture.Must(t, err)
			expected, err := os.ReadFile(fixture.Expected(t, name+".bf16.tsv"))
			fixture.Must(t, err)
			if diff := cmp.Diff(strings.Split(strings.TrimSpace(string(expected)), "\n"), table(t, model)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
