package calibrate

import (
	"cmp"
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
)

var update = flag.Bool("update", false, "draw docs/divergence.svg again")

// A plotted file is one row of the table in docs/calibration.md.
type plotted struct {
	maker, label string
	megabytes    float64
	kl           float64
}

var tableRow = regexp.MustCompile(`(?m)^\| (135M|1\.7B) \| (ingot|llama\.cpp) \| ([^|]+) \| ([\d.]+) \| ([\d.]+) ±`)

const (
	panelWidth, panelHeight = 480, 360
	left, right, top, foot  = 52, 465, 36, 316
)

// drawPanel plots divergence, on a log scale, against size.
func drawPanel(svg *strings.Builder, title string, files []plotted) {
	put := func(format string, args ...any) { fmt.Fprintf(svg, format+"\n", args...) }
	narrow, wide, low, high := math.Inf(1), 0.0, math.Inf(1), 0.0
	for _, f := range files {
		narrow, wide, low, high = min(narrow, f.megabytes), max(wide, f.megabytes), min(low, f.kl/1.15), max(high, f.kl*1.15)
	}
	// Labels stand to the right of their points.
	narrow, wide = narrow-(wide-narrow)/12, wide+(wide-narrow)*0.55
	x := func(megabytes float64) float64 { return left + (right-left)*(megabytes-narrow)/(wide-narrow) }
	y := func(kl float64) float64 { return foot - (foot-top)*math.Log(kl/low)/math.Log(high/low) }

	put(`<text x="%d" y="22" font-size="14" font-weight="bold">%s</text>`, left, title)
	for _, kl := range []float64{0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.2} {
		if kl > low && kl < high {
			put(`<path d="M%d %.0[2]fH%d" stroke="#ddd"/><text x="%d" y="%.0[2]f" dy="4" text-anchor="end">%[5]g</text>`, left, y(kl), right, left-6, kl)
		}
	}
	step := 5 * math.Pow(10, math.Floor(math.Log10((wide-narrow)/15)))
	for megabytes := step * math.Ceil(narrow/step); megabytes < wide; megabytes += step {
		put(`<path d="M%.0f %dv4" stroke="#888"/><text x="%.0[1]f" y="%[3]d" text-anchor="middle">%g</text>`, x(megabytes), foot, foot+17, megabytes)
	}
	put(`<path d="M%d %dV%dH%d" fill="none" stroke="#888"/>`, left, top, foot, right)
	put(`<text x="%d" y="%d" text-anchor="middle">file size, MB</text>`, (left+right)/2, foot+36)
	put(`<text transform="translate(13 %d) rotate(-90)" text-anchor="middle">mean KL divergence</text>`, (top+foot)/2)
	slices.SortStableFunc(files, func(a, b plotted) int { return cmp.Compare(b.kl, a.kl) })
	for i, f := range files {
		// The labels of close neighbours move apart.
		baseline := 4.0
		for _, j := range []int{max(i-1, 0), min(i+1, len(files)-1)} {
			if gap := math.Abs(y(f.kl) - y(files[j].kl)); gap < 12 && math.Abs(x(f.megabytes)-x(files[j].megabytes)) < 60 {
				baseline += float64(i-j) * (12 - gap)
			}
		}
		mark := `<path d="M-4-4h8v8h-8z"/>`
		if f.maker == "ingot" {
			mark = `<circle r="4.5"/>`
		}
		color := map[string]string{"ingot": "#0b62a4", "llama.cpp": "#b45309"}[f.maker]
		put(`<g transform="translate(%.0f %.0f)" fill="%s">%s<text x="8" y="%.0f">%s</text></g>`, x(f.megabytes), y(f.kl), color, mark, baseline, html.EscapeString(f.label))
	}
}

func TestPlotShowsTheTable(t *testing.T) {
	page, err := os.ReadFile(fixture.Path(t, "docs", "calibration.md"))
	fixture.Must(t, err)
	files := map[string][]plotted{}
	for _, row := range tableRow.FindAllStringSubmatch(string(page), -1) {
		megabytes, _ := strconv.ParseFloat(row[4], 64)
		kl, _ := strconv.ParseFloat(row[5], 64)
		files[row[1]] = append(files[row[1]], plotted{row[2], strings.ReplaceAll(row[3], "`", ""), megabytes, kl})
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="11">`, 2*panelWidth, panelHeight)
	svg.WriteString("\n" + `<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, model := range []string{"135M", "1.7B"} {
		fmt.Fprintf(&svg, `<g transform="translate(%d)">`+"\n", i*panelWidth)
		fmt.Fprintf(&svg, `<text x="%d" y="22" text-anchor="end"><tspan fill="#0b62a4">● ingot</tspan> <tspan fill="#b45309">■ llama.cpp</tspan></text>`+"\n", right)
		drawPanel(&svg, "SmolLM2-"+model, files[model])
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")

	path := fixture.Path(t, "docs", "divergence.svg")
	if *update {
		fixture.Must(t, os.WriteFile(path, []byte(svg.String()), 0o666))
	}
	if drawn, err := os.ReadFile(path); err != nil || string(drawn) != svg.String() {
		t.Errorf("%s is not the table's plot: run go test ./calibrate -run Plot -update", path)
	}
}
