package cuda_test

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/synth"
	"github.com/ingot-build/ingot/quantize"
	"github.com/ingot-build/ingot/quantize/codec"
	"github.com/ingot-build/ingot/tensor"
)

func noise(n int, deviation float32) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(n), 1)), make([]float32, min(n, 1<<20+7))
	for i := range values {
		values[i] = deviation * float32(random.NormFloat64())
	}
	return slices.Repeat(values, (n+len(values)-1)/len(values))[:n]
}

func noiseMatrix(b backend.Backend, rows, cols int) backend.Matrix {
	m := b.NewMatrix(rows, cols)
	b.Upload(m, noise(rows*cols, 1))
	return m
}

type poolKey struct {
	typ  tensor.Type
	cols int64
}

var pools = map[poolKey][]byte{}

// pooled returns t with rows drawn from a few encoded ones, which makes billions of
// weights in no time.
func pooled(tb testing.TB, t tensor.Tensor) tensor.Tensor {
	const poolRows = 1021
	key, rowBytes := poolKey{t.Type, t.Cols()}, t.RowBytes()
	if pools[key] == nil {
		pools[key] = make([]byte, poolRows*rowBytes)
		_, err := codec.Encode(t.Type, noise(poolRows*int(t.Cols()), 0.02), t.Cols(), pools[key], codec.Options{})
		fixture.Must(tb, err)
	}
	name := fnv.New64()
	_, _ = name.Write([]byte(t.Name))
	pool, seed := pools[key], name.Sum64()
	t.Rows = tensor.RowsFunc(func(first, n int64, dst []byte) error {
		for i := range n {
			row := int64(rand.NewPCG(seed, uint64(first+i)).Uint64() % poolRows)
			copy(dst[i*rowBytes:], pool[row*rowBytes:][:rowBytes])
		}
		return nil
	})
	return t
}

func pooledWeights(tb testing.TB, b backend.Backend, typ tensor.Type, shape ...int64) backend.Weights {
	return b.NewWeights(backend.Part{Tensor: pooled(tb, tensor.Tensor{Type: typ, Shape: shape})})
}

// syntheticModel has the types that ingot gives a geometry. Norms and routers are
// the synthetic checkpoint's own.
func syntheticModel(tb testing.TB, geometry, mix string) *tensor.Model {
	model, err := convert.Load(synth.Must(tb, geometry), "")
	fixture.Must(tb, err)
	plan, err := quantize.New(model, quantize.Options{Type: mix, NoTensorScales: true})
	fixture.Must(tb, err)
	for i, t := range plan.Model.Tensors {
		if t.Type.IsQuantized() {
			plan.Model.Tensors[i] = pooled(tb, t)
		}
	}
	return plan.Model
}

// randomRequests have distinct prompts.
func randomRequests(count, prompt, output, vocabulary int) []engine.Request {
	random, requests := rand.New(rand.NewPCG(3, 4)), make([]engine.Request, count)
	for i := range requests {
		requests[i].MaxTokens = output
		for range prompt {
			requests[i].Prompt = append(requests[i].Prompt, random.Int32N(int32(vocabulary)))
		}
	}
	return requests
}
