package recipes

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
)

var sharedStages = []string{
	"{id: small, quantize: {from: sharded, type: nvfp4}, file: small.gguf, split_max_size: 300kB}",
	"{id: probe, probe: {model: small}}",
}

func newCluster(t *testing.T) *workshop {
	w := &workshop{t, t.TempDir()}
	checkpoint := synth.Must(t, "qwen3", func(s *synth.Spec) { s.Shards, s.Config["num_hidden_layers"] = 8, 8 })
	fixture.Must(t, checkpoint.Write(t.Context(), w.path("sharded")))
	settle()
	return w
}

func (w *workshop) part(part Part, stages ...string) error {
	plan, err := NewPlan(w.Context(), w.recipe(stages...), Options{Dir: w.path("out")})
	fixture.Must(w, err)
	_, err = plan.RunPart(w.Context(), part)
	return errors.Join(err, plan.Close())
}

func (w *workshop) join(stages ...string) error {
	_, err := Build(w.Context(), w.recipe(stages...), Options{Dir: w.path("out"), Join: true, Device: "cpu"})
	return err
}

func TestJoinedPartsEqualOneMachine(t *testing.T) {
	w := newCluster(t)
	w.build("whole", sharedStages...)
	for _, count := range []int{3, 40} {
		for number := count; number > 0; number-- {
			fixture.Must(t, w.part(Part{number, count}, sharedStages...))
		}
		var receipt partReceipt
		fixture.Must(t, json.Unmarshal([]byte(w.read(filepath.Join(Part{2, count}.Dir("out"), partReceiptName))), &receipt))
		shards := 0
		for _, read := range receipt.Sources {
			if strings.HasSuffix(read.File, ".safetensors") {
				shards++
			}
		}
		if shards > 5 {
			t.Errorf("part 2/%d read %d of 8 shards", count, shards)
		}
		fixture.Must(t, w.join(sharedStages...))
		if diff := cmp.Diff(w.digests("whole"), w.digests("out")); diff != "" {
			t.Errorf("%d parts: %s", count, diff)
		}
	}
}

func TestJoinRefusals(t *testing.T) {
	w := newCluster(t)
	fixture.WantError(t, w.join(sharedStages...), "holds no parts")
	fixture.Must(t, w.part(Part{1, 2}, sharedStages...))
	fixture.Must(t, w.part(Part{2, 2}, strings.Replace(sharedStages[0], "nvfp4", "q4_0", 1)))
	fixture.WantError(t, w.join(sharedStages...), "run --part 2/2")

	fixture.Must(t, w.part(Part{2, 2}, sharedStages...))
	files, err := filepath.Glob(filepath.Join(Part{1, 2}.Dir(w.path("out")), "*.gguf"))
	fixture.Must(t, err)
	w.flip(strings.TrimPrefix(files[1], w.dir))
	fixture.WantError(t, w.join(sharedStages...), "run --part 1/2 again")

	fixture.Must(t, w.part(Part{1, 2}, sharedStages...))
	w.flip("sharded/model-00007-of-00008.safetensors")
	fixture.WantError(t, w.join(sharedStages...), "part 2/2 read another")

	fixture.WantError(t, w.part(Part{1, 2}, "{id: probe, probe: {model: sharded}}"), "parts cannot share")
}
