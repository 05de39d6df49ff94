package matrix

// DeltaSize is the length of a Gated DeltaNet head's queries, keys and values.
const DeltaSize = 128

// DeltaStep advances one head's state S by a token: S ← decay·S, then
// S ← S + beta·key·(value - Sᵀkey)ᵀ, and out = Sᵀquery. It writes the new state to
// next, which may be state. States lie in strips of columns, in an order of the
// set's own; all zeros is the initial state.
func (s *Set) DeltaStep(out, next, state, query, key, value []float32, decay, beta float32) {
	size := s.deltaStrip * DeltaSize
	for col := 0; col < DeltaSize; col += s.deltaStrip {
		at := col * DeltaSize
		s.delta(out[col:][:s.deltaStrip], next[at:][:size], state[at:][:size],
			query[:DeltaSize], key[:DeltaSize], value[col:][:s.deltaStrip], decay, beta)
	}
}

func delta(out, next, state, query, key, value []float32, decay, beta float32) {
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
