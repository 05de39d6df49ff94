package frspec

import "testing"

func TestVerdicts(t *testing.T) {
	for gain, want := range map[float64]Verdict{0.1: Good, 0: Good, -0.001: Wash, -0.02: Wash, -0.021: Bad} {
		if got := verdictOf(gain); got != want {
			t.Errorf("a gain of %v is %s, want %s", gain, got, want)
		}
	}
}

func TestRecommendationWeighsCoverageAgainstRows(t *testing.T) {
	cost := cost{trunk: 8e9, block: 2e8, row: 4096}
	middle := cost.speed(Coverage{Top: 32768, Covered: 0.97})
	for _, other := range []Coverage{{Top: 1024, Covered: 0.7}, {Top: 248320, Covered: 1}} {
		if cost.speed(other) >= middle {
			t.Errorf("%d rows are rated no slower than 32,768", other.Top)
		}
	}
}
