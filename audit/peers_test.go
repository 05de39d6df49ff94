//go:build peers

package audit

import (
	"crypto/elliptic"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/peers"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/quantize"
)

func TestModelSigning(t *testing.T) {
	ours := build(t, "builtin:tiny-tuned", "")
	fixture.Must(t, os.Mkdir(ours.path("a"), 0o777))
	for _, name := range []string{"a/b", "a.b", "ü <x>", manifest.CardName} {
		write(t, ours.path(name), []byte(name))
	}
	script := []string{filepath.Join("testdata", "model_signing_peer.py")}
	var checks []func()
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		signed, theirs := ours.fork(t), ours.fork(t)
		key, public := newKey(t, curve)
		_, err := Sign(t.Context(), signed.dir, key, nil)
		fixture.Must(t, err)
		write(t, signed.path(manifest.CardName), []byte("edited after signing"))
		script = append(script, key, signed.dir, theirs.dir)
		checks = append(checks, func() {
			trusting := VerifyOptions{Key: public}
			want(t, verify(t, theirs.path("a.b"), trusting), "checked a.b.sig")
			fixture.Must(t, os.Remove(theirs.path("a.b.sig")))
			want(t, verify(t, theirs.dir, trusting), "checked model.sig", "checked a/b")
			write(t, theirs.path("a/b"), nil)
			want(t, verify(t, theirs.dir, trusting), "failed a/b")
		})
	}
	peers.Run(t, peers.Python(t), script...)
	for _, check := range checks {
		check()
	}
}

// With an imatrix that audit does not know, llama.cpp's files are consistent; without one, exact.
func TestTraceLlamaQuantize(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	model, err := convert.Load(fixture.Folder(t, dir), "")
	fixture.Must(t, err)
	random, imatrix := rand.New(rand.NewPCG(3, 4)), &quantize.Imatrix{Entries: map[string]quantize.ImatrixEntry{}, Chunks: 1, ChunkTokens: 1}
	for _, weight := range model.Tensors {
		entry := quantize.ImatrixEntry{Counts: []float32{1}}
		for range weight.Cols() {
			entry.Sums = append(entry.Sums, float32(math.Exp(2*random.NormFloat64())))
		}
		imatrix.Entries[weight.Name] = entry
	}
	source, weighted, out := save(t, model), []string{"--imatrix", save(t, imatrix.Model())}, filepath.Join(t.TempDir(), "out.gguf")
	for _, mix := range []string{"Q4_K_M", "Q2_K", "Q3_K_M", "Q4_0", "Q4_1", "Q5_0", "IQ4_XS"} {
		for _, flags := range [][]string{nil, weighted} {
			if flags == nil && mix != "Q4_K_M" {
				continue
			}
			peers.Run(t, peers.Llama(t, "llama-quantize"), append(flags, source, out, mix, "1")...)
			got := tally(t, out, TraceOptions{Sources: []string{dir}})
			consistent := got["trunk consistent"] + got["head consistent"]
			if got["trunk exact"]+got["head exact"]+consistent != len(model.Tensors) || (consistent > 0) != (flags != nil) {
				t.Errorf("%s %v: %v", mix, flags, got)
			}
		}
	}
}
