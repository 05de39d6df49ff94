package quantize

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

// budgetTypes are the types that a size budget chooses among. NVFP4, MXFP4 and Q4_0
// always lose to another of their size.
var budgetTypes = []tensor.Type{
	tensor.Q2K, tensor.Q3K, tensor.IQ4XS, tensor.Q4K, tensor.IQ4NL, tensor.Q4_1, tensor.Q5K, tensor.Q5_0, tensor.Q5_1,
	tensor.Q6K, tensor.Q8_0,
}

// headerRoom is left for the metadata that later steps add.
const headerRoom = 4 << 10

// A Target is a limit on the whole file, or else on the tensors' bits per weight.
type Target struct {
	FileBytes int64
	Bits      float64
}

// A Budget chooses types so that a file of limited size diverges least.
type Budget struct {
	model  *tensor.Model
	opts   Options
	engine target
	// spare is the bytes that the free matrices share.
	spare int64
	free  []freeMatrix
}

// A freeMatrix is one whose type the budget chooses.
type freeMatrix struct {
	source Source
	// types are in order of size.
	types []tensor.Type
}

// bytes includes the padding that follows a tensor in its file.
func (m freeMatrix) bytes(i int) int64 { return (m.types[i].Bytes(m.source.Values()) + 31) / 32 * 32 }

// NewBudget checks that model can meet the target. Of opts, it ignores Type and
// honours the explicit types. The MTP block, which has no bearing on the trunk's
// output, takes the mix that is nearest in size.
func NewBudget(model *tensor.Model, opts Options, target Target) (*Budget, error) {
	values := float64(max(countValues(model), 1))
	opts.Type = nearestMix(cmp.Or(target.Bits, 8*float64(target.FileBytes)/values))
	plan, err := New(model, opts)
	if err != nil {
		return nil, err
	}
	file, err := gguf.Plan(plan.Model)
	if err != nil {
		return nil, err
	}
	fileBytes := cmp.Or(target.FileBytes, int64(target.Bits*values/8)+headerRoom+file.Size-plan.Bytes())
	engine, _ := parseTarget(opts.Engine) // New has checked it.
	b := &Budget{model: model, opts: opts, engine: engine, spare: fileBytes - headerRoom - file.Size}
	var least int64
	trunk, _ := model.Blocks()
	for _, c := range plan.Choices {
		var m freeMatrix
		m.source, _ = SourceOf(model, c.Name)
		m.types = slices.DeleteFunc(slices.Clone(budgetTypes), func(typ tensor.Type) bool { return engine.fit(m.source.Tensor, typ) != typ })
		if block, _ := tensor.BlockOf(c.Name); !c.Explicit && block < trunk && len(m.types) > 0 {
			b.free = append(b.free, m)
			b.spare += c.Type.Bytes(c.Values)
			least += m.bytes(0)
		}
	}
	if least > b.spare {
		return nil, fmt.Errorf("the target is %d bytes, and the narrowest types need %d: raise it", fileBytes, fileBytes+least-b.spare)
	}
	return b, nil
}

func nearestMix(bits float64) string {
	switch {
	case bits < 4.2:
		return "q3_k_m"
	case bits < 5.3:
		return "q4_k_m"
	case bits < 6.2:
		return "q5_k_m"
	case bits < 7.5:
		return "q6_k"
	}
	return "q8_0"
}

// probe is the type in which a matrix's sensitivity is measured: narrow enough for its
// effect to stand clear of rounding noise, and wide enough to stay in proportion.
func (m freeMatrix) probe() tensor.Type {
	return when(m.source.Cols()%tensor.Q3K.BlockValues() == 0, tensor.Q3K, tensor.Q4_0)
}

// Probe plans the model with each matrix that the budget chooses for in its probe
// type, and names those matrices.
func (b *Budget) Probe() (plan *Plan, names []string, err error) {
	types := map[string]tensor.Type{}
	for _, m := range b.free {
		types[m.source.Name] = m.probe()
		names = append(names, m.source.Name)
	}
	plan, err = New(b.model, Options{Type: "bf16", Rules: rulesFor(types), Requantize: b.opts.Requantize})
	return plan, names, err
}

// Choose takes the sensitivity of each probed matrix, and returns options whose rules
// pin every choice.
func (b *Budget) Choose(ctx context.Context, sensitivities map[string]Sensitivity) (Options, error) {
	losses := make([][]float64, len(b.free))
	err := parallel.For(ctx, len(b.free), func(i int) (err error) {
		sensitivity := sensitivities[b.free[i].source.Name]
		if b.engine.memra {
			sensitivity.Inputs = 0
		}
		losses[i], err = b.free[i].losses(sensitivity)
		return err
	})
	if err != nil {
		return Options{}, err
	}
	return b.options(losses), nil
}

// Guess is Choose without reading a weight: every weight counts alike, and each bit
// halves its error.
func (b *Budget) Guess() Options {
	losses := make([][]float64, len(b.free))
	for i, m := range b.free {
		for _, typ := range m.types {
			losses[i] = append(losses[i], math.Ldexp(float64(m.source.Values()), -int(2*bitsOf(typ))))
		}
	}
	return b.options(losses)
}

func (b *Budget) options(losses [][]float64) Options {
	types := map[string]tensor.Type{}
	for i, chosen := range b.allot(losses) {
		types[b.free[i].source.Name] = b.free[i].types[chosen]
	}
	opts := b.opts
	opts.Rules = slices.Concat(opts.Rules, rulesFor(types))
	return opts
}

// losses scales the probe's divergence by each type's squared error on a sample of rows.
// Types in wide blocks add what their inputs lose beyond those of the others.
func (m freeMatrix) losses(sensitivity Sensitivity) ([]float64, error) {
	cols := m.source.Cols()
	rows := min(m.source.RowCount(), max(slabValues/cols, 1))
	sample, encoded := make([]float32, rows*cols), make([]byte, tensor.Q8_0.Bytes(rows*cols))
	for i := range rows {
		if err := m.source.Read(i*m.source.RowCount()/rows, sample[i*cols:][:cols]); err != nil {
			return nil, err
		}
	}
	var losses []float64
	for _, typ := range append([]tensor.Type{m.probe()}, m.types...) {
		stats, err := codec.Encode(typ, sample, cols, encoded, codec.Options{})
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", m.source.Name, err)
		}
		losses = append(losses, stats.SquaredError)
	}
	scale, losses := sensitivity.Probe/cmp.Or(losses[0], 1), losses[1:]
	for i, typ := range m.types {
		if losses[i] *= scale; typ.BlockValues() == WideBlock {
			losses[i] += sensitivity.Inputs * 5 / 6
		}
	}
	return losses, nil
}

// allot starts from the narrowest types, and keeps making the change that removes the
// most loss for each byte, for as long as one fits.
func (b *Budget) allot(losses [][]float64) (chosen []int) {
	chosen = make([]int, len(b.free))
	spare := b.spare
	for _, m := range b.free {
		spare -= m.bytes(0)
	}
	for {
		bestMatrix, bestType, bestGain := -1, 0, 0.0
		for i, m := range b.free {
			for j := chosen[i] + 1; j < len(m.types); j++ {
				cost := m.bytes(j) - m.bytes(chosen[i])
				if gain := (losses[i][chosen[i]] - losses[i][j]) / float64(cost+1); cost <= spare && gain > bestGain {
					bestMatrix, bestType, bestGain = i, j, gain
				}
			}
		}
		if bestMatrix < 0 {
			return chosen
		}
		spare -= b.free[bestMatrix].bytes(bestType) - b.free[bestMatrix].bytes(chosen[bestMatrix])
		chosen[bestMatrix] = bestType
	}
}
