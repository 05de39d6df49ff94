package main

import (
	"fmt"
	"slices"
)

func optimize(code []*instruction) []*instruction {
	code = dropUnused(forwardCopies(code))
	return shareResults(hoistInvariants(mergeMoves(code)))
}

func countUses(code []*instruction) (writes, reads map[*register]int) {
	writes, reads = map[*register]int{}, map[*register]int{}
	for _, in := range code {
		writes[in.dst]++
		for _, place := range in.inputs() {
			reads[*place]++
		}
	}
	return writes, reads
}

// replaceResults drops each instruction for which substitute names another
// register with the same content.
func replaceResults(code []*instruction, substitute func(*instruction) *register) []*instruction {
	same := map[*register]*register{}
	return slices.DeleteFunc(code, func(in *instruction) bool {
		for _, place := range in.inputs() {
			if r := same[*place]; r != nil {
				*place = r
			}
		}
		r := substitute(in)
		if r != nil {
			same[in.dst] = r
		}
		return r != nil
	})
}

// forwardCopies removes moves between registers that are written once.
func forwardCopies(code []*instruction) []*instruction {
	writes, _ := countUses(code)
	return replaceResults(code, func(in *instruction) *register {
		if in.op == opMove && writes[in.dst] == 1 && writes[in.args[0]] == 1 {
			return in.args[0]
		}
		return nil
	})
}

// shareResults removes repeated work between one label or store and the next.
func shareResults(code []*instruction) []*instruction {
	writes, _ := countUses(code)
	known := map[string]*register{}
	version := map[*register]int{}
	return replaceResults(code, func(in *instruction) *register {
		if in.op == opLabel || in.op == opStore {
			clear(known)
		}
		if in.dst == nil || writes[in.dst] > 1 {
			version[in.dst]++
			return nil
		}
		key := fmt.Sprint(in.op, in.dst.class, in.imm, in.at.offset, in.at.argument)
		for _, place := range in.inputs() {
			key += fmt.Sprintf(" %p.%d", *place, version[*place])
		}
		earlier := known[key]
		if earlier == nil {
			known[key] = in.dst
		}
		return earlier
	})
}

// dropUnused keeps what stores and branches depend on.
func dropUnused(code []*instruction) []*instruction {
	needed := map[*register]bool{nil: true}
	for before := 0; before != len(needed); {
		before = len(needed)
		for _, in := range slices.Backward(code) {
			for _, place := range in.inputs() {
				if needed[in.dst] {
					needed[*place] = true
				}
			}
		}
	}
	return slices.DeleteFunc(code, func(in *instruction) bool { return !needed[in.dst] })
}

// mergeMoves computes a result straight into the variable that takes it.
func mergeMoves(code []*instruction) (merged []*instruction) {
	writes, reads := countUses(code)
	for _, in := range code {
		if in.op == opMove && writes[in.args[0]] == 1 && reads[in.args[0]] == 1 && merged[len(merged)-1].dst == in.args[0] {
			merged[len(merged)-1].dst = in.dst
		} else {
			merged = append(merged, in)
		}
	}
	return merged
}

// hoistInvariants moves what does not change out of the innermost loops.
func hoistInvariants(code []*instruction) []*instruction {
	writes, _ := countUses(code)
	for _, l := range findLoops(code) {
		whole := code[l.first : l.last+1]
		if slices.ContainsFunc(whole[1:], func(in *instruction) bool { return in.op == opLabel }) {
			continue
		}
		changing, _ := countUses(whole)
		var before, body []*instruction
		for _, in := range whole {
			varies := slices.ContainsFunc(in.inputs(), func(place **register) bool { return changing[*place] > 0 })
			if varies || in.dst == nil || in.op == opLoad || writes[in.dst] > 1 {
				body = append(body, in)
				continue
			}
			before = append(before, in)
			delete(changing, in.dst)
		}
		copy(whole, append(before, body...))
	}
	return code
}
