package gate_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// faulty is a back end with one of the faults that real ones have had.
type faulty struct {
	backend.Backend
	// rewrite changes a batch's spans.
	rewrite func([]backend.Span)
	// sloppy says for which batches attention is off in its last bits.
	sloppy     func([]backend.Span) bool
	wrongGemm  bool
	batchIsOff bool
}

func (f *faulty) SetBatch(spans []backend.Span) {
	if f.rewrite != nil {
		f.rewrite(spans)
	}
	f.batchIsOff = f.sloppy != nil && f.sloppy(spans)
	f.Backend.SetBatch(spans)
}

func (f *faulty) Attend(dst, qkv backend.Matrix, layer backend.Attention) {
	f.Backend.Attend(dst, qkv, layer)
	if f.batchIsOff {
		values := make([]float32, dst.Rows*dst.Cols)
		f.Download(values, dst)
		for i := range values {
			values[i] *= 1 + 1e-6
		}
		f.Upload(dst, values)
	}
}

func (f *faulty) Gemm(p backend.Product) {
	if f.wrongGemm {
		p.Alpha *= 2
	}
	f.Backend.Gemm(p)
}

// forgetRollback keeps only the state after a step's last draft.
func forgetRollback(spans []backend.Span) {
	for i, span := range spans {
		if len(span.Store) > 1 {
			spans[i].Store = span.Store[len(span.Store)-1:]
		}
	}
}

func scrambleHead(t *testing.T, model *tensor.Model) *tensor.Model {
	t.Helper()
	scrambled, random := model.Clone(), rand.New(rand.NewPCG(1, 1))
	for i, weight := range scrambled.Tensors {
		if block, _ := tensor.BlockOf(weight.Name); block == 4 && weight.RowCount() > 1 {
			var rows []int32
			for _, row := range random.Perm(int(weight.RowCount())) {
				rows = append(rows, int32(row))
			}
			scrambled.Tensors[i] = weight.Gather(rows)
		}
	}
	return scrambled
}

func run(t *testing.T, device backend.Backend, model *tensor.Model) *gate.Report {
	t.Helper()
	e, err := engine.LoadOn(t.Context(), []backend.Backend{device}, model, engine.Options{})
	fixture.Must(t, err)
	defer func() { fixture.Must(t, e.Close()) }()
	report, err := gate.Run(t.Context(), e, gate.Options{
		Requests: enginetest.Requests(enginetest.Expected(t, "tiny-base")[:2], 24),
		Sampling: engine.Sampling{Temperature: 1},
		Heads:    []gate.Head{{Name: "embedded"}},
		K:        []int{1, 3}, MinAcceptance: 0.1,
	})
	fixture.Must(t, err)
	return report
}

func TestEachCheckCanFail(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	const speculative = "speculative equals plain, embedded head"
	cases := []struct {
		name  string
		fault faulty
		model *tensor.Model
		want  string
	}{
		{"a wrong kernel", faulty{wrongGemm: true}, model, "kernels agree with the reference"},
		{"another kernel for batches", faulty{sloppy: func(s []backend.Span) bool { return len(s) > 1 }}, model, "batched equals single"},
		{"another kernel for prompts", faulty{sloppy: func(s []backend.Span) bool { return s[0].Rows > 9 }}, model, "prefill equals token-by-token"},
		{"no rollback", faulty{rewrite: forgetRollback}, model, speculative},
		{"a scrambled head", faulty{}, scrambleHead(t, model), "the embedded head drafts"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.fault.Backend = cpu.New()
			report, failed := run(t, &c.fault, c.model), false
			for _, check := range report.Checks {
				failed = failed || check.Name == c.want && !check.Passed && check.Failure != ""
			}
			if !failed || !errors.Is(report.Err(), gate.ErrFailed) {
				t.Errorf("%q did not fail: %v", c.want, report.Err())
			}
		})
	}
}

func TestASoundModelPasses(t *testing.T) {
	model := enginetest.Model(t, "tiny-base")
	enginetest.EachDevice(t, func(t *testing.T, name string) {
		device, err := engine.OpenDevice(name)
		fixture.Must(t, err)
		report := run(t, device, model)
		fixture.Must(t, report.Err())
		type row struct {
			Sampled   bool
			K, Depths int
			Hidden    engine.Convention
		}
		var got []row
		for _, s := range report.Sweeps {
			got = append(got, row{s.Sampled, s.K, len(s.ByDepth), s.Hidden})
			if s.Acceptance <= 0 || s.TokensPerStep <= 1 || s.TokensPerStep > float64(s.K+1) {
				t.Errorf("implausible sweep %+v", s)
			}
		}
		want := []row{{false, 1, 1, "after-norm"}, {false, 3, 3, "after-norm"}, {true, 1, 1, "after-norm"}, {true, 3, 3, "after-norm"}}
		if diff := cmp.Diff(want, got); diff != "" || len(report.Checks) != 5 {
			t.Errorf("%d checks; sweeps: %s", len(report.Checks), diff)
		}
	})
}
