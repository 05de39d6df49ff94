package matrix

// DeltaSize is the length of a Gated DeltaNet head's queries, keys and values.
const DeltaSize = 128

// DeltaStep advances DeltaStrip columns of a head's state S by a token: S ← decay·S,
// then S ← S + beta·key·(value - Sᵀkey)ᵀ, and out = Sᵀquery. The new state goes to
// next, which may be state, and out may be value. With cold, it prefetches the strip
// after state.
func (s *Set) DeltaStep(out, next, state, query, key, value []float32, decay, beta float32, cold bool) {
	size, ahead := s.DeltaStrip*DeltaSize, 0
	if cold {
		ahead = 4 * size
	}
	s.delta(out[:s.DeltaStrip], next[:size], state[:size], query[:DeltaSize], key[:DeltaSize], value[:s.DeltaStrip], decay, beta, ahead)
}

func delta(out, next, state, query, key, value []float32, decay, beta float32, _ int) {
	var change, sum [portablePanel]float32
	for i, k := range key {
		for j, v := range state[i*portablePanel:][:portablePanel] {
			change[j] += k * v
		}
	}
	for j := range change {
		change[j] = beta * (value[j] - decay*change[j])
	}
	for i, k := range key {
		row := next[i*portablePanel:][:portablePanel]
		for j, v := range state[i*portablePanel:][:portablePanel] {
			row[j] = decay*v + k*change[j]
			sum[j] += query[i] * row[j]
		}
	}
	copy(out, sum[:])
}
