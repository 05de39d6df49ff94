package digest

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestWriteBoth(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	data := make([]byte, 5*minPairBytes)
	_, _ = random.Read(data)
	for range 500 {
		n := func(limit int) int { return int(random.Uint64() % uint64(limit)) }
		headA, headB, first, second := data[:n(200)], data[7:][:n(200)], data[n(len(data)):], data[:n(len(data))]
		a, b := New(), New()
		a.Write(headA)
		b.Write(headB)
		WriteBoth(a, b, first)
		WriteBoth(a, b, second)
		want := fmt.Sprintf("%x%x", sha256.Sum256(slices.Concat(headA, first, second)), sha256.Sum256(slices.Concat(headB, first, second)))
		if got := Hex(a) + Hex(b); got != want {
			t.Fatalf("after %d and %d bytes, %d and %d more give %s, want %s", len(headA), len(headB), len(first), len(second), got, want)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	x, y, data := New(), New(), make([]byte, 256<<10)
	for name, write := range map[string]func(){"one": func() { x.Write(data) }, "both": func() { WriteBoth(x, y, data) }} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				write()
			}
		})
	}
}
