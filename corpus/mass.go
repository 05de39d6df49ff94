package corpus

import "slices"

// MassUnit is the integer that stands for a probability of 1.
const MassUnit = 1 << 28

// massTemperatures are those of Mass.Presence and Mass.Flat.
var massTemperatures = []float32{1, 3}

// Mass is what the model's distributions said about each token, over the answers
// that are not held out. Sums are integers, so their order cannot matter.
type Mass struct {
	// Presence adds up each answer's probability, to at most 1 an answer: a token
	// that one answer repeats is no likelier in the next.
	Presence []uint64 `json:"presence"`
	// Flat adds up probability at temperature 3, which orders the tokens that never
	// came close. There is a sum for each Record.Half, so that one can test the other.
	Flat [2][]uint64 `json:"flat"`
}

// Half splits records in two by their prompts. It returns 0 or 1.
func (r Record) Half() int {
	var hash uint64
	for _, id := range r.Prompt {
		hash = (hash ^ hash>>29 ^ uint64(id)) * 0x9e3779b97f4a7c15
	}
	return int(hash >> 63)
}

func newMass(vocabulary int) *Mass {
	sum := func() []uint64 { return make([]uint64, vocabulary) }
	return &Mass{sum(), [2][]uint64{sum(), sum()}}
}

func (m *Mass) sums() [][]uint64 { return [][]uint64{m.Presence, m.Flat[0], m.Flat[1]} }

// add adds one answer's probabilities, summed at each of massTemperatures.
func (m *Mass) add(record Record, answer [][]float32) {
	flat := m.Flat[record.Half()]
	for id, p := range answer[0] {
		m.Presence[id] += min(uint64(int64(p*MassUnit)), MassUnit)
		flat[id] += uint64(int64(answer[1][id] * MassUnit))
	}
}

// addMass returns a new sum, or nil if a part is nil.
func addMass(parts ...*Mass) *Mass {
	if slices.Contains(parts, nil) {
		return nil
	}
	total := newMass(len(parts[0].Presence))
	for _, part := range parts {
		for i, sum := range total.sums() {
			for id, value := range part.sums()[i] {
				sum[id] += value
			}
		}
	}
	return total
}

func (m *Mass) fits(vocabulary int) bool {
	return !slices.ContainsFunc(m.sums(), func(sum []uint64) bool { return len(sum) != vocabulary })
}
