package backendtest

import (
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/ingot-build/ingot/engine/backend"
)

const deltaSize = backend.DeltaHeadSize

type attention struct {
	collected
	backend.AttentionConfig
	// keys and values are by place in the cache, then head.
	keys, values map[int][][]float64
}

func (r *reference) NewAttention(config backend.AttentionConfig, _ int) backend.Attention {
	return &attention{AttentionConfig: config, keys: map[int][][]float64{}, values: map[int][][]float64{}}
}

func place(span backend.Span, position int) int {
	return int(span.Pages[position/backend.PageTokens])*backend.PageTokens + position%backend.PageTokens
}

func (a *attention) rotated(x []float64, norm []float32, position int) []float64 {
	if x = slices.Clone(x); len(norm) > 0 {
		x = normalized(x, convert[float64](norm), a.Epsilon)
	}
	for pair, frequency := range a.Frequencies {
		i, j := pair, pair+len(a.Frequencies)
		if a.AdjacentPairs {
			i, j = 2*pair, 2*pair+1
		}
		sin, cos := math.Sincos(float64(position) * float64(frequency))
		x[i], x[j] = x[i]*cos-x[j]*sin, x[i]*sin+x[j]*cos
	}
	return x
}

func roundedToHalf(x []float64) []float64 {
	rounded := make([]float64, len(x))
	for i, v := range x {
		rounded[i] = float64(float16.Fromfloat32(float32(v)).Float32())
	}
	return rounded
}

func (r *reference) Attend(dst, qkv backend.Matrix, layer backend.Attention) {
	a, i := layer.(*attention), 0
	for _, span := range r.spans {
		for position := span.Position; position < span.Position+span.Rows; position++ {
			a.store(row(qkv, i)[a.QueryCols():], place(span, position), position)
			for head, query := range slices.Collect(slices.Chunk(row(qkv, i)[:a.QueryCols()], a.QueryCols()/a.Heads)) {
				copy(row(dst, i)[head*a.HeadSize:], a.attend(query, head/(a.Heads/a.KVHeads), span, position))
			}
			i++
		}
	}
}

func (a *attention) store(keysAndValues []float64, place, position int) {
	heads := slices.Collect(slices.Chunk(keysAndValues, a.HeadSize))
	a.keys[place], a.values[place] = nil, nil
	for head := range a.KVHeads {
		a.keys[place] = append(a.keys[place], roundedToHalf(a.rotated(heads[head], a.KeyNorm, position)))
		a.values[place] = append(a.values[place], roundedToHalf(heads[a.KVHeads+head]))
	}
}

func (a *attention) attend(queryAndGate []float64, kvHead int, span backend.Span, position int) []float64 {
	query := a.rotated(queryAndGate[:a.HeadSize], a.QueryNorm, position)
	scores := make([]float64, position+1)
	for earlier := range scores {
		scores[earlier] = dot(query, a.keys[place(span, earlier)][kvHead])
	}
	result := make([]float64, a.HeadSize)
	for earlier, weight := range softmax(scores, math.Sqrt(float64(a.HeadSize))) {
		addScaled(result, a.values[place(span, earlier)][kvHead], weight)
	}
	for i, gate := range queryAndGate[a.HeadSize:] {
		result[i] *= sigmoid(gate)
	}
	return result
}

type deltaNet struct {
	collected
	backend.DeltaNetConfig
	slots map[int32]deltaState
}

// A deltaState is never changed, so slots can share one.
type deltaState struct {
	// inputs holds the latest rows, the newest first.
	inputs [][]float64
	// columns holds, for each output channel, its column of the head's matrix.
	columns [][deltaSize]float64
}

func (r *reference) NewDeltaNet(config backend.DeltaNetConfig, _ int) backend.DeltaNet {
	return &deltaNet{DeltaNetConfig: config, slots: map[int32]deltaState{}}
}

func (r *reference) DeltaNet(dst, projected backend.Matrix, layer backend.DeltaNet) {
	d, i := layer.(*deltaNet), 0
	for _, span := range r.spans {
		state := deltaState{columns: make([][deltaSize]float64, d.ValueHeads*deltaSize)}
		if span.Position > 0 {
			state = d.slots[span.Load]
		}
		for left := span.Rows; left > 0; left-- {
			state = d.step(row(dst, i), row(projected, i), state)
			if left <= len(span.Store) {
				d.slots[span.Store[len(span.Store)-left]] = state
			}
			i++
		}
	}
}

func (d *deltaNet) step(out, in []float64, before deltaState) deltaState {
	inputs := append([][]float64{slices.Clone(in)}, before.inputs...)
	after := deltaState{inputs[:min(len(inputs), backend.DeltaConvTaps)], slices.Clone(before.columns)}
	mixed := make([]float64, d.Channels())
	for channel := range mixed {
		for age, input := range after.inputs {
			mixed[channel] += input[channel] * float64(d.Conv[(channel+1)*backend.DeltaConvTaps-1-age])
		}
		mixed[channel] = silu(mixed[channel])
	}
	heads := slices.Collect(slices.Chunk(mixed, deltaSize))
	unit := func(x []float64) []float64 { return scaled(x, 1/math.Sqrt(dot(x, x)+float64(d.Epsilon))) }
	z, betas, alphas := in[d.Channels():], in[len(in)-2*d.ValueHeads:], in[len(in)-d.ValueHeads:]
	for head := range d.ValueHeads {
		query, key := unit(heads[head%d.KeyHeads]), unit(heads[d.KeyHeads+head%d.KeyHeads])
		decay := math.Exp(float64(d.A[head]) * math.Log1p(math.Exp(alphas[head]+float64(d.TimeBias[head]))))
		result := make([]float64, deltaSize)
		for j, value := range heads[2*d.KeyHeads+head] {
			column := after.columns[head*deltaSize+j][:]
			for i := range column {
				column[i] *= decay
			}
			addScaled(column, key, sigmoid(betas[head])*(value-dot(column, key)))
			result[j] = dot(column, query) / math.Sqrt(deltaSize)
		}
		for j, v := range normalized(result, convert[float64](d.Norm), d.Epsilon) {
			out[head*deltaSize+j] = v * silu(z[head*deltaSize+j])
		}
	}
	return after
}
