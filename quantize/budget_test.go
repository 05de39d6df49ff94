package quantize_test

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/tensor"
)

func alike(names []string) map[string]quantize.Sensitivity {
	sensitivities := map[string]quantize.Sensitivity{}
	for _, name := range names {
		sensitivities[name] = quantize.Sensitivity{Probe: 1}
	}
	return sensitivities
}

func TestBudgetAvoidsWideBlocksWhereInputsSuffer(t *testing.T) {
	const name = "blk.1.ffn_up.weight"
	model := synthetic(t, "llama", nil)
	for engine, wide := range map[string]bool{"llama.cpp": false, "memra": true} {
		budget, err := quantize.NewBudget(model, quantize.Options{Engine: engine}, quantize.Target{Bits: 5})
		fixture.Must(t, err)
		_, names, err := budget.Probe()
		fixture.Must(t, err)
		sensitivities := alike(names)
		sensitivities[name] = quantize.Sensitivity{Probe: 1, Inputs: 1}
		chosen, err := budget.Choose(t.Context(), sensitivities)
		fixture.Must(t, err)
		if w, _ := mustPlan(t, model, chosen).Model.Tensor(name); (w.Type.BlockValues() == quantize.WideBlock) != wide {
			t.Errorf("%s gets %s", engine, w.Type)
		}
	}
}

func TestWideInputErrors(t *testing.T) {
	inputs, want := make([]float32, 3*quantize.WideBlock), make([]float32, 3*quantize.WideBlock)
	// The first block has a step of 2, the second of 1/4, and the third is zeros.
	inputs[0], inputs[1], inputs[255], inputs[256], inputs[257] = -254, 0.75, 3.5, 31.75, 0.75
	want[1], want[255] = -0.75, 0.5
	if diff := cmp.Diff(want, quantize.WideInputErrors(inputs)); diff != "" {
		t.Error(diff)
	}
}

func TestBudget(t *testing.T) {
	const tender, numb, fixed = "blk.1.ffn_up.weight", "blk.0.ffn_up.weight", "blk.0.attn_q.weight"
	model := synthetic(t, "llama", nil)
	for _, target := range []quantize.Target{{FileBytes: 1_100_000}, {Bits: 5}} {
		budget, err := quantize.NewBudget(model, quantize.Options{Engine: "memra", Rules: []string{fixed + "=bf16"}}, target)
		fixture.Must(t, err)
		_, names, err := budget.Probe()
		fixture.Must(t, err)
		sensitivities := alike(names)
		sensitivities[tender], sensitivities[numb] = quantize.Sensitivity{Probe: 1e5}, quantize.Sensitivity{}
		chosen, err := budget.Choose(t.Context(), sensitivities)
		fixture.Must(t, err)

		// The rules alone pin the choice.
		rules, err := quantize.ReadRules(tensor.NewFile("types.txt", quantize.FormatRules(chosen)))
		fixture.Must(t, err)
		plan := mustPlan(t, model, quantize.Options{Type: chosen.Type, Rules: rules})
		for name, want := range map[string]tensor.Type{tender: tensor.Q8_0, numb: tensor.Q3K, fixed: tensor.BF16} {
			if w, _ := plan.Model.Tensor(name); w.Type != want {
				t.Errorf("%v: %s is %s, want %s", target, name, w.Type, want)
			}
		}
		for _, plan := range []*quantize.Plan{plan, mustPlan(t, model, budget.Guess())} {
			file, err := gguf.Plan(plan.Model)
			fixture.Must(t, err)
			if used := min(float64(file.Size)/float64(target.FileBytes), plan.BitsPerWeight()/target.Bits); used > 1 || used < 0.98 {
				t.Errorf("%v: the file takes %g of it", target, used)
			}
		}
	}
	_, err := quantize.NewBudget(model, quantize.Options{}, quantize.Target{FileBytes: 5000})
	fixture.WantError(t, err, "the narrowest types need")
}

func TestRuleFiles(t *testing.T) {
	clean, err := os.ReadFile("testdata/v1.types.txt")
	fixture.Must(t, err)
	want := []string{`^token_embd\.weight$=q5_k`, `^blk\.(0|1)\.attn_v\.weight$=q6_k`}
	for _, data := range [][]byte{clean, slices.Concat([]byte("\xEF\xBB\xBF"), bytes.ReplaceAll(clean, []byte("\n"), []byte(" \r\n\r\n")))} {
		rules, err := quantize.ReadRules(tensor.NewFile("types.txt", data))
		fixture.Must(t, err)
		if diff := cmp.Diff(want, rules); diff != "" {
			t.Error(diff)
		}
	}
	for message, data := range map[string][]byte{
		"version 2":      bytes.Replace(clean, []byte("version 1"), []byte("version 2"), 1),
		"no type rules":  []byte("\n# nothing\n"),
		"save it as UTF": []byte("caf\xE9=q8_0"),
	} {
		_, err := quantize.ReadRules(tensor.NewFile("types.txt", data))
		fixture.WantError(t, err, message)
	}
}
