package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A lifetime spans positions: instruction i reads at 2i and writes at 2i+1.
type lifetime struct {
	register    *register
	first, last int
	// cost counts uses, those in loops many times over.
	cost float64
}

func lifetimes(code []*instruction) (all []*lifetime) {
	loops := findLoops(code)
	of := map[*register]*lifetime{}
	touch := func(r *register, position int) {
		life := of[r]
		if life == nil {
			life = &lifetime{register: r, first: position}
			of[r], all = life, append(all, life)
		}
		life.last = max(life.last, position)
		cost := 1.0
		for _, l := range loops {
			if l.first <= position/2 && position/2 <= l.last {
				cost *= 16
				if life.first/2 < l.first {
					life.last = max(life.last, 2*l.last+1)
				}
			}
		}
		life.cost += cost
	}
	for i, in := range code {
		for _, place := range in.inputs() {
			touch(*place, 2*i)
		}
		if in.dst != nil {
			touch(in.dst, 2*i+1)
		}
	}
	return all
}

// allocate numbers the registers, given how many each class has. Those that
// are used least for their length go to frame slots, whose count it returns.
func allocate(code []*instruction, available [3]int) (slots int, err error) {
	all := lifetimes(code)
	density := func(l *lifetime) float64 { return l.cost / float64(l.last-l.first+1) }
	slices.SortStableFunc(all, func(a, b *lifetime) int { return cmp.Compare(density(b), density(a)) })
	for i, life := range all {
		r, taken := life.register, map[int]bool{}
		for _, other := range all[:i] {
			if other.register.class == r.class && other.first <= life.last && life.first <= other.last {
				taken[other.register.number] = true
			}
		}
		for taken[r.number] {
			r.number++
		}
	}
	for _, life := range all {
		if r := life.register; r.number >= available[r.class] {
			if r.class != vector {
				return 0, fmt.Errorf("more than %d registers of class %d are in use: split the kernel", available[r.class], r.class)
			}
			r.number, r.spilled = r.number-available[vector], true
			slots = max(slots, r.number+1)
		}
	}
	return slots, nil
}
