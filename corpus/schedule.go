package corpus

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
)

// isHeldOut holds out a tenth of all prompts. It goes by content, so a prompt is
// on the same side in every corpus that it is merged from.
func isHeldOut(key string) bool { return key[len(key)-2:] < "1a" }

// A turn is one use of a prompt.
type turn struct {
	prompt  *keyedPrompt
	heldOut bool
	// pass counts the prompt's earlier turns.
	pass int
}

type keyedPrompt struct {
	Prompt
	key string
}

// A stratum is the held-out or the other prompts of a class, in the order of
// their keys, which shuffles them.
type stratum struct {
	prompts []*keyedPrompt
	heldOut bool
	// A turn is due every period, and the next one at due.
	period, due float64
	taken       int
	order       int
}

// A schedule is an endless order of turns in which every stretch has the classes
// in proportion. It does not depend on the order in which prompts were given.
type schedule struct {
	strata strata
	turns  []turn
	// digest covers the distinct prompts and their classes; size counts them.
	digest string
	size   int
}

func newSchedule(prompts []Prompt, weights map[string]float64, holdOut bool) (*schedule, error) {
	classes, sum := groupByClass(prompts)
	weights, err := checkWeights(weights, classes)
	if err != nil {
		return nil, err
	}
	s := &schedule{digest: sum}
	for _, class := range slices.Sorted(maps.Keys(classes)) {
		all := classes[class]
		weight := float64(len(all))
		if len(weights) > 0 {
			weight = weights[class]
		}
		if weight == 0 {
			continue
		}
		s.size += len(all)
		kept, held := &stratum{}, &stratum{heldOut: true}
		for _, prompt := range all {
			side := kept
			// A class with a single prompt has none to spare.
			if holdOut && isHeldOut(prompt.key) && len(held.prompts) < len(all)-1 {
				side = held
			}
			side.prompts = append(side.prompts, prompt)
		}
		s.add(kept, weight/float64(len(all)), 0.5)
		// Held-out turns start early, so that a short run has evidence too.
		s.add(held, weight/float64(len(all)), 0.15)
	}
	heap.Init(&s.strata)
	return s, nil
}

func (s *schedule) add(group *stratum, promptWeight, phase float64) {
	if len(group.prompts) > 0 {
		group.period = 1 / (promptWeight * float64(len(group.prompts)))
		group.due, group.order = group.period*phase, len(s.strata)
		s.strata = append(s.strata, group)
	}
}

// groupByClass drops repeated prompts.
func groupByClass(prompts []Prompt) (classes map[string][]*keyedPrompt, sum string) {
	keyed := make([]*keyedPrompt, len(prompts))
	for i, prompt := range prompts {
		prompt.Class = cmp.Or(prompt.Class, DefaultClass)
		keyed[i] = &keyedPrompt{prompt, prompt.key()}
	}
	slices.SortStableFunc(keyed, func(a, b *keyedPrompt) int {
		return cmp.Or(strings.Compare(a.key, b.key), strings.Compare(a.Class, b.Class))
	})
	classes = map[string][]*keyedPrompt{}
	h := digest.New()
	for _, prompt := range slices.CompactFunc(keyed, func(a, b *keyedPrompt) bool { return a.key == b.key }) {
		classes[prompt.Class] = append(classes[prompt.Class], prompt)
		h.Write([]byte(prompt.key + prompt.Class + "\n"))
	}
	return classes, digest.Hex(h)
}

func checkWeights(given map[string]float64, classes map[string][]*keyedPrompt) (map[string]float64, error) {
	weights, total := map[string]float64{}, 0.0
	for _, name := range slices.Sorted(maps.Keys(given)) {
		class, weight := className(name), given[name]
		if classes[class] == nil {
			return nil, fmt.Errorf("no prompt has the class %q; the classes are %s", name, strings.Join(slices.Sorted(maps.Keys(classes)), ", "))
		}
		if !(weight >= 0) || math.IsInf(weight, 0) {
			return nil, fmt.Errorf("the weight of class %q is %v: use a number from 0 up", name, weight)
		}
		weights[class], total = weight, total+weight
	}
	if len(given) == 0 {
		return nil, nil
	}
	for class := range classes {
		if _, named := weights[class]; !named {
			weights[class], total = 1, total+1
		}
	}
	if total == 0 {
		return nil, errors.New("every class has weight 0: raise one")
	}
	return weights, nil
}

func (s *schedule) turn(index int) turn {
	for len(s.turns) <= index {
		next := s.strata[0]
		n := len(next.prompts)
		s.turns = append(s.turns, turn{next.prompts[next.taken%n], next.heldOut, next.taken / n})
		next.taken++
		next.due += next.period
		heap.Fix(&s.strata, 0)
	}
	return s.turns[index]
}

// strata is a heap by due time. It neither grows nor shrinks.
type strata []*stratum

func (s strata) Len() int      { return len(s) }
func (s strata) Swap(i, j int) { s[i], s[j] = s[j], s[i] }
func (strata) Push(any)        {}
func (strata) Pop() any        { return nil }

func (s strata) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(s[i].due, s[j].due), s[i].order-s[j].order) < 0
}
