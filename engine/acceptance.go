package engine

// Acceptance counts what became of drafts.
type Acceptance struct {
	// Steps counts the trunk's steps after the prompt, and Tokens what they made.
	Steps  int `json:"steps"`
	Tokens int `json:"tokens"`
	// Drafted and Accepted count by depth, from 1. A draft is accepted only if all
	// before it in its step were.
	Drafted  []int `json:"drafted"`
	Accepted []int `json:"accepted"`
}

// Add adds b's counts to a's.
func (a *Acceptance) Add(b Acceptance) {
	a.Steps, a.Tokens = a.Steps+b.Steps, a.Tokens+b.Tokens
	a.deepen(len(b.Drafted))
	for depth := range b.Drafted {
		a.Drafted[depth] += b.Drafted[depth]
		a.Accepted[depth] += b.Accepted[depth]
	}
}

func (a *Acceptance) deepen(depth int) {
	for len(a.Drafted) < depth {
		a.Drafted, a.Accepted = append(a.Drafted, 0), append(a.Accepted, 0)
	}
}

func (a *Acceptance) addStep(drafted, accepted, tokens int) {
	a.Steps, a.Tokens = a.Steps+1, a.Tokens+tokens
	a.deepen(drafted)
	for depth := range drafted {
		a.Drafted[depth]++
	}
	for depth := range accepted {
		a.Accepted[depth]++
	}
}

// Drafts counts the drafts of all depths.
func (a Acceptance) Drafts() int { return sum(a.Drafted) }

// Rate is the share of all drafts that were accepted.
func (a Acceptance) Rate() float64 { return ratio(sum(a.Accepted), a.Drafts()) }

// ByDepth is Rate for each depth.
func (a Acceptance) ByDepth() []float64 {
	rates := make([]float64, len(a.Drafted))
	for depth := range rates {
		rates[depth] = ratio(a.Accepted[depth], a.Drafted[depth])
	}
	return rates
}

// TokensPerStep is 1 without speculation, and at most K+1 with it.
func (a Acceptance) TokensPerStep() float64 { return ratio(a.Tokens, a.Steps) }

func ratio(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
