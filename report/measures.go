package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/tensor"
)

// A figure is one of the page's headline numbers.
type figure struct{ Value, Label, Detail string }

func (s *summary) Figures() (figures []figure) {
	if len(s.Models) > 0 {
		m := s.Models[max(0, slices.IndexFunc(s.Models, model.isTrunk))]
		figures = append(figures, figure{humanize.Bytes(uint64(m.Size)), "on disk", m.Name})
		if m.IsGGUF() {
			figures = append(figures, figure{m.BitsPerWeight(), "bits a weight", "mostly " + m.Types[0].Type.String()})
		}
	}
	for _, r := range s.Evals[:min(len(s.Evals), 1)] {
		figures = append(figures, figure{fmt.Sprintf("%.4f", r.Found.KL.Mean), "KL divergence", "from " + r.Against})
	}
	for _, r := range s.Ranks[:min(len(s.Ranks), 1)] {
		if e := r.Found.Evidence; e != nil {
			figures = append(figures, figure{percent(e.Covered), "of held-out tokens", "in the top " + humanize.Comma(int64(e.Top)) + " ids"})
		}
	}
	for _, r := range s.Gates[:min(len(s.Gates), 1)] {
		if sweeps := s.deepest(r.Found); len(sweeps) > 0 && len(sweeps[0].ByDepth) > 0 {
			figures = append(figures, figure{percent(sweeps[0].ByDepth[0]), "first drafts accepted", sweepName(sweeps[0])})
		}
		figures = append(figures, figure{fmt.Sprintf("%d of %d", s.Passed(r.Found), len(r.Found.Checks)), "gate checks passed", "on " + r.Device})
	}
	return figures
}

// Passed counts the checks that held.
func (*summary) Passed(r gate.Report) int {
	return len(slices.DeleteFunc(slices.Clone(r.Checks), func(c gate.Check) bool { return !c.Passed }))
}

func (*summary) Greedy(r gate.Report) []gate.Sweep {
	return slices.DeleteFunc(slices.Clone(r.Sweeps), func(sweep gate.Sweep) bool { return sweep.Sampled })
}

// deepest returns each head's greedy sweep at its largest K.
func (s *summary) deepest(r gate.Report) (sweeps []gate.Sweep) {
	for _, sweep := range s.Greedy(r) {
		switch i := slices.IndexFunc(sweeps, func(other gate.Sweep) bool { return sweepName(other) == sweepName(sweep) }); {
		case i < 0:
			sweeps = append(sweeps, sweep)
		case sweep.K > sweeps[i].K:
			sweeps[i] = sweep
		}
	}
	return sweeps
}

func sweepName(sweep gate.Sweep) string { return fmt.Sprintf("%s, %s", sweep.Head, sweep.Hidden) }

func (s *summary) Charts() (charts []chart) {
	for _, m := range s.Models {
		charts = append(charts, errorByLayer(m))
	}
	for _, r := range s.Ranks {
		if r.Found.Evidence == nil {
			continue
		}
		e := r.Found.Evidence
		lines := []line{{Name: "these ranks"}, {Name: "plain counts"}, {Name: "lowest ids", Dashed: true}}
		for _, c := range e.Curve {
			for i, share := range []float64{c.Covered, c.ByCounts, c.ByID} {
				lines[i].add(float64(c.Top), share)
			}
		}
		charts = append(charts, chart{
			Title: "Coverage", Subject: r.ID, X: axis{Label: "ids kept", Log: true}, Y: axis{Percent: true}, Lines: lines, Mark: float64(e.Top),
			Caption: fmt.Sprintf("Share of %s held-out tokens that the list holds. The line marks the %s ids kept.", humanize.Comma(int64(e.Tokens)), humanize.Comma(int64(e.Top))),
		})
	}
	for _, r := range s.Gates {
		var lines []line
		for _, sweep := range s.deepest(r.Found) {
			lines = append(lines, numbered(sweepName(sweep), sweep.ByDepth))
		}
		charts = append(charts, chart{
			Title: "Acceptance by depth", Subject: r.ID, X: axis{Label: "position in the draft"}, Y: axis{Percent: true}, Lines: lines,
			Caption: fmt.Sprintf("Share of steps whose draft was accepted that far: greedy, %d prompts, on %s.", r.Found.Prompts, r.Device),
		})
	}
	for _, r := range s.Trainings {
		t := r.Found
		charts = append(charts, chart{
			Title: "Head training", Subject: r.ID, X: axis{Label: "step"}, Lines: []line{smoothed("cross-entropy", t.Losses)},
			Caption: fmt.Sprintf("Loss on %s of the trunk's own tokens, on %s.", humanize.Comma(int64(t.TrainedTokens)), r.Device),
		}, chart{
			Title: "Top-1 by depth", Subject: r.ID, X: axis{Label: "position in the draft"}, Y: axis{Percent: true},
			Lines:   []line{numbered("after training", t.After.Top1), numbered("before", t.Before.Top1)},
			Caption: fmt.Sprintf("Share of %s held-out tokens that the head ranks first.", humanize.Comma(int64(t.HeldOutTokens))),
		})
	}
	return slices.DeleteFunc(charts, func(c chart) bool {
		return !slices.ContainsFunc(c.Lines, func(l line) bool { return len(l.points) > 0 })
	})
}

// numbered draws values at 1, 2 and so on.
func numbered(name string, values []float64) line {
	l := line{Name: name}
	for i, value := range values {
		l.add(float64(i+1), value)
	}
	return l
}

// smoothed draws the means of runs of steps, so that the page does not grow with training.
func smoothed(name string, values []float32) line {
	const mostPoints = 120
	l, step := line{Name: name}, 0
	for run := range slices.Chunk(values, 1+len(values)/mostPoints) {
		var sum float64
		for _, value := range run {
			sum += float64(value)
		}
		step += len(run)
		l.add(float64(step), sum/float64(len(run)))
	}
	return l
}

// layerOf finds the block and the part of it in a GGUF's or a checkpoint's tensor name.
func layerOf(name string) (block int, part string) {
	if _, rest, ok := strings.Cut(name, "layers."); ok && !strings.HasPrefix(name, "mtp.") {
		name = "blk." + rest
	}
	block, rest := tensor.BlockOf(name)
	if strings.HasPrefix(rest, "ffn") || strings.HasPrefix(rest, "mlp") {
		return block, "feed-forward"
	}
	return block, "attention"
}

func errorByLayer(m model) chart {
	type sum struct{ squares, weights float64 }
	parts, worst := map[string]map[int]sum{"attention": {}, "feed-forward": {}}, map[int]float64{}
	for _, t := range m.Tensors {
		if block, part := layerOf(t.Name); block >= 0 && t.Error > 0 && t.Size > 0 {
			before, weights := parts[part][block], float64(valuesOf(t))
			parts[part][block], worst[block] = sum{before.squares + weights*t.Error*t.Error, before.weights + weights}, max(worst[block], t.Error)
		}
	}
	if len(worst) < 2 {
		return chart{}
	}
	lines := []line{{Name: "attention"}, {Name: "feed-forward"}, {Name: "worst tensor", Dashed: true}}
	for _, block := range slices.Sorted(maps.Keys(worst)) {
		for i := range lines[:2] {
			if total, ok := parts[lines[i].Name][block]; ok {
				lines[i].add(float64(block), math.Sqrt(total.squares/cmp.Or(total.weights, 1)))
			}
		}
		lines[2].add(float64(block), worst[block])
	}
	return chart{
		Title: "Error by layer", Subject: m.ID, X: axis{Label: "block"}, Y: axis{Percent: true, Zoom: true}, Lines: lines,
		Caption: "Relative RMS error of the stored weights in " + m.Name + ".",
	}
}
