package codec

import (
	"fmt"
	"math"
	"testing"
)

// wild draws runs of numbers below 2^top, down to subnormals and zeros.
func (s source) wild(count, top int) (values []float32) {
	for len(values) < count {
		exponent, spread, run := s.IntN(128+top), []int{1, 3, 40}[s.IntN(3)], 1<<s.IntN(10)
		for range run {
			bits := uint32(max(exponent-s.IntN(spread), 0))<<23 | s.Uint32()&0x807FFFFF
			if exponent%16 == 0 {
				bits &= 1 << 31
			}
			values = append(values, math.Float32frombits(bits))
		}
	}
	return values[:count]
}

// Overflows and NaNs arise inside the searches here. They are where instruction
// sets differ most, and none may reach the output.
func FuzzEveryFormGivesTheSameBytes(f *testing.F) {
	f.Add(uint64(1))
	f.Fuzz(func(t *testing.T, seed uint64) {
		s := seededSource(seed)
		values, importance := s.wild(16*sampleCols, 10), s.wild(sampleCols, 20)
		for i, w := range importance {
			importance[i] = max(w, -w)
		}
		results := map[string]string{}
		check := func(t *testing.T, name string, stored []byte, stats Stats) {
			got := fmt.Sprint(digest(stored), stats)
			if want, seen := results[name]; seen && got != want {
				t.Errorf("%s: got %s, and %s in the form before", name, got, want)
			}
			results[name] = got
		}
		inEverySet(t, func(t *testing.T) {
			for _, typ := range allTypes {
				for i, opts := range []Options{{}, {Importance: importance}, {Reference: true}, {Reference: true, Importance: importance}} {
					stored, stats := mustEncode(t, typ, values, opts)
					check(t, fmt.Sprint(typ, " in mode ", i), stored, stats)
				}
			}
			for _, n := range integerKinds {
				packed, scales, stats := mustEncodeIntegers(t, n, values, importance)
				check(t, fmt.Sprint(n), append(packed, scales...), stats)
			}
		})
	})
}
