package backendtest

import (
	"math"
	"slices"
	"sort"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize/codec"
)

// NewReference returns a back end that computes each operation from its
// definition, in float64. It is slow, and checks no arguments.
func NewReference() backend.Backend { return &reference{} }

type reference struct {
	err   error
	spans []backend.Span
}

// collected is a resource that the garbage collector frees.
type collected struct{}

func (collected) Free() {}

type memory struct {
	collected
	values []float64
}

func row(m backend.Matrix, i int) []float64 {
	return m.Memory.(*memory).values[m.Offset+i*m.Stride:][:m.Cols]
}

func convert[To, From int32 | float32 | float64](values []From) []To {
	converted := make([]To, len(values))
	for i, v := range values {
		converted[i] = To(v)
	}
	return converted
}

func dot(x, y []float64) (sum float64) {
	for i, v := range x {
		sum += v * y[i]
	}
	return sum
}

func addScaled(dst, x []float64, factor float64) {
	for i, v := range x {
		dst[i] += factor * v
	}
}

func scaled(x []float64, factor float64) []float64 {
	result := make([]float64, len(x))
	addScaled(result, x, factor)
	return result
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func silu(x float64) float64 { return x * sigmoid(x) }

func normalized(x, weight []float64, epsilon float32) []float64 {
	result := scaled(x, 1/math.Sqrt(dot(x, x)/float64(len(x))+float64(epsilon)))
	for i := range result {
		result[i] *= weight[i]
	}
	return result
}

func softmax(logits []float64, temperature float64) []float64 {
	top, total := slices.Max(logits), 0.0
	weights := make([]float64, len(logits))
	for i, logit := range logits {
		weights[i] = math.Exp((logit - top) / temperature)
		total += weights[i]
	}
	return scaled(weights, 1/total)
}

// ranked lists the indices of x, largest value first and the lower index on a tie.
func ranked(x []float64) []int {
	order := make([]int, len(x))
	for i := range order {
		order[i] = i
	}
	sort.SliceStable(order, func(i, j int) bool { return x[order[i]] > x[order[j]] })
	return order
}

func (r *reference) Name() string                  { return "reference" }
func (r *reference) FreeBytes() int64              { return math.MaxInt32 }
func (r *reference) Err() error                    { return r.err }
func (r *reference) Close() error                  { return nil }
func (r *reference) Repeat(_ any, ops func())      { ops() }
func (r *reference) SetBatch(spans []backend.Span) { r.spans = spans }

func (r *reference) NewMatrix(rows, cols int) backend.Matrix {
	return backend.Matrix{Memory: &memory{values: make([]float64, rows*cols)}, Rows: rows, Cols: cols, Stride: cols}
}

func (r *reference) Upload(dst backend.Matrix, src []float32) {
	for i := range dst.Rows {
		copy(row(dst, i), convert[float64](src[i*dst.Cols:][:dst.Cols]))
	}
}

func (r *reference) Download(dst []float32, src backend.Matrix) {
	for i := range src.Rows {
		copy(dst[i*src.Cols:], convert[float32](row(src, i)))
	}
}

func (r *reference) Copy(dst backend.Matrix, to []int32, src backend.Matrix, from []int32) {
	if to == nil {
		to = counting(0, dst.Rows)
	}
	if from == nil {
		from = counting(0, src.Rows)
	}
	for i := range min(len(to), len(from)) {
		if clear(row(dst, int(to[i]))); from[i] >= 0 {
			copy(row(dst, int(to[i])), row(src, int(from[i])))
		}
	}
}

func counting(first, n int) []int32 {
	list := make([]int32, n)
	for i := range list {
		list[i] = int32(first + i)
	}
	return list
}

type weights struct {
	collected
	// rows and biases are by expert, then output.
	rows   map[int][][]float64
	biases map[int][]float64
}

func (r *reference) NewWeights(parts ...backend.Part) backend.Weights {
	w := &weights{rows: map[int][][]float64{}, biases: map[int][]float64{}}
	for _, part := range parts {
		values, err := codec.ReadAll(part.Tensor)
		if err != nil {
			r.err = err
		}
		outputs, cols := int(part.Shape[len(part.Shape)-2]), int(part.Cols())
		for i := range int(part.RowCount()) {
			expert, scale, bias := i/outputs, float32(1), float32(0)
			if len(part.Scale) > 0 {
				scale = part.Scale[expert%len(part.Scale)]
			}
			if len(part.Bias) > 0 {
				bias = part.Bias[i%outputs]
			}
			w.rows[expert] = append(w.rows[expert], scaled(convert[float64](values[i*cols:][:cols]), float64(scale)))
			w.biases[expert] = append(w.biases[expert], float64(bias))
		}
	}
	return w
}

func (w *weights) times(expert int, x []float64) []float64 {
	result := slices.Clone(w.biases[expert])
	for i, weights := range w.rows[expert] {
		result[i] += dot(weights, x)
	}
	return result
}

func evaluate(in backend.Input, i int) []float64 {
	x := slices.Clone(row(in.X, i))
	if !in.Norm.Empty() {
		return normalized(x, row(in.Norm, 0), in.Epsilon)
	}
	if !in.Up.Empty() {
		for j, up := range row(in.Up, i) {
			x[j] = silu(x[j]) * up
		}
	}
	return x
}

func (r *reference) Evaluate(dst backend.Matrix, in backend.Input) {
	for i := range dst.Rows {
		copy(row(dst, i), evaluate(in, i))
	}
}

func (r *reference) MatMul(dst backend.Matrix, in backend.Input, w backend.Weights) {
	for i := range dst.Rows {
		copy(row(dst, i), w.(*weights).times(0, evaluate(in, i)))
	}
}

func (r *reference) MatMulAdd(dst backend.Matrix, in backend.Input, w backend.Weights) {
	for i := range dst.Rows {
		addScaled(row(dst, i), w.(*weights).times(0, evaluate(in, i)), 1)
	}
}

// lines returns m's rows, or its columns.
func lines(m backend.Matrix, columns bool) [][]float64 {
	var all [][]float64
	if columns {
		all = make([][]float64, m.Cols)
	}
	for i := range m.Rows {
		if !columns {
			all = append(all, row(m, i))
			continue
		}
		for j, v := range row(m, i) {
			all[j] = append(all[j], v)
		}
	}
	return all
}

func (r *reference) Gemm(p backend.Product) {
	columns := lines(p.B, !p.TransposeB)
	for i, left := range lines(p.A, p.TransposeA) {
		out := row(p.C, i)
		if p.Beta == 0 {
			clear(out)
		}
		for j, right := range columns {
			out[j] = float64(p.Alpha)*dot(left, right) + float64(p.Beta)*out[j]
		}
	}
}

func (r *reference) Route(experts, shares, logits backend.Matrix) {
	for i := range logits.Rows {
		var kept []float64
		for j, expert := range ranked(row(logits, i))[:experts.Cols] {
			row(experts, i)[j], kept = float64(expert), append(kept, row(logits, i)[expert])
		}
		copy(row(shares, i), softmax(kept, 1))
	}
}

func (r *reference) MatMulExperts(dst backend.Matrix, in backend.Input, w backend.Weights, experts backend.Matrix) {
	for choice := range dst.Rows {
		expert := row(experts, choice/experts.Cols)[choice%experts.Cols]
		copy(row(dst, choice), w.(*weights).times(int(expert), evaluate(in, choice*in.X.Rows/dst.Rows)))
	}
}

func (r *reference) Mix(dst, outputs, shares, shared, sharedGate backend.Matrix) {
	for i := range dst.Rows {
		for j, share := range row(shares, i) {
			addScaled(row(dst, i), row(outputs, i*shares.Cols+j), share)
		}
		if !shared.Empty() {
			addScaled(row(dst, i), row(shared, i), sigmoid(row(sharedGate, i)[0]))
		}
	}
}

func (r *reference) Sample(tokens []int32, logits backend.Matrix, draws []backend.Draw) {
	for i := range logits.Rows {
		tokens[i] = int32(sample(row(logits, i), draws[i]))
	}
}

func sample(logits []float64, draw backend.Draw) int {
	top := slices.Max(logits)
	if math.IsNaN(top) || math.IsInf(top, 0) {
		return -1
	}
	if draw.Temperature == 0 {
		return slices.Index(logits, top)
	}
	logits = slices.Clone(logits)
	sorted := slices.Sorted(slices.Values(logits))
	slices.Reverse(sorted)
	dropBelow := func(floor float64) {
		for _, list := range [][]float64{logits, sorted} {
			for i, logit := range list {
				if logit < floor {
					list[i] = math.Inf(-1)
				}
			}
		}
	}
	if draw.TopK > 0 {
		dropBelow(sorted[min(int(draw.TopK), len(sorted))-1])
	}
	if draw.TopP > 0 && draw.TopP < 1 {
		dropBelow(sorted[passes(softmax(sorted, float64(draw.Temperature)), math.Nextafter(float64(draw.TopP), 0))])
	}
	return passes(softmax(logits, float64(draw.Temperature)), float64(draw.Uniform))
}

// passes returns the index at which the running sum first exceeds level.
func passes(probabilities []float64, level float64) (index int) {
	sum := 0.0
	for i, p := range probabilities {
		if p > 0 && sum <= level {
			index, sum = i, sum+p
		}
	}
	return index
}

func (r *reference) AddSoftmax(dst backend.Matrix, to []int32, logits backend.Matrix, temperature float32) {
	for i := range logits.Rows {
		if to[i] >= 0 {
			addScaled(row(dst, int(to[i])), softmax(row(logits, i), float64(temperature)), 1)
		}
	}
}
