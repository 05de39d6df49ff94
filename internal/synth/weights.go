package synth

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/tensor"
)

// A row is pieced together from stretches of a pool of normal values, each from
// a place of its own. That runs at the speed of memory and repeats no row.
const (
	poolValues    = 1 << 16
	stretchValues = 128
)

type distribution struct{ mean, deviation float64 }

type generator struct {
	seed   uint64
	normal []float64
	pools  map[distribution][]byte
}

func newGenerator(seed uint64) *generator {
	g := &generator{seed: seed, normal: make([]float64, poolValues+stretchValues), pools: map[distribution][]byte{}}
	source := rand.NewPCG(seed, 1)
	// Sums of uniform integers are close to normal, and the same on every processor.
	// Every value also appears negated, so that rows share no common offset.
	for i := range len(g.normal) / 2 {
		var sum int64
		for range 48 {
			sum += int64(source.Uint64() >> 32)
		}
		g.normal[i] = float64(sum-24<<32) / (2 << 32)
		g.normal[i+len(g.normal)/2] = -g.normal[i]
	}
	return g
}

// distributionOf keeps activations near unit size from layer to layer.
func distributionOf(w convert.Weight) distribution {
	switch {
	case len(w.Shape) > 1:
		return distribution{0, 1 / math.Sqrt(float64(w.Shape[len(w.Shape)-1]))}
	case strings.HasSuffix(w.Name, "A_log"):
		return distribution{0, 0.5}
	case strings.HasSuffix(w.Name, "dt_bias"):
		return distribution{-3, 1}
	case w.AddOne || strings.HasSuffix(w.Name, "bias"):
		return distribution{0, 0.1}
	}
	return distribution{1, 0.1}
}

func (g *generator) pool(d distribution) []byte {
	if g.pools[d] == nil {
		var pool []byte
		for _, z := range g.normal {
			bits := math.Float32bits(float32(float64(z*d.deviation) + d.mean))
			pool = binary.LittleEndian.AppendUint16(pool, uint16((bits+0x8000)>>16))
		}
		g.pools[d] = pool
	}
	return g.pools[d]
}

func (g *generator) tensor(name string, w convert.Weight, shape ...int64) tensor.Tensor {
	t := tensor.Tensor{Name: name, Type: tensor.BF16, Shape: shape}
	pool, rowBytes := g.pool(distributionOf(w)), t.RowBytes()
	hash := fnv.New64a()
	hash.Write([]byte(name))
	key := hash.Sum64() ^ g.seed
	t.Rows = tensor.RowsFunc(func(first, n int64, dst []byte) error {
		var places rand.PCG
		for i := range n {
			places.Seed(key, uint64(first+i)*0x9E3779B97F4A7C15)
			for row := dst[i*rowBytes:][:rowBytes]; len(row) > 0; {
				row = row[copy(row, pool[places.Uint64()%poolValues*2:][:2*stretchValues]):]
			}
		}
		return nil
	})
	return t
}
