package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// colors is the number of colour classes in page.css.
const colors = 8

// The plot's edges, in the units of the chart's view box of 360 by 216.
const plotLeft, plotRight, plotTop, plotBottom = 44, 346, 10, 180

// A chart is lines over two axes.
type chart struct {
	Title, Subject, Caption string
	X, Y                    axis
	Lines                   []line
	// Mark, if above 0, is a value of X to draw a rule at.
	Mark float64
}

type line struct {
	Name   string
	Dashed bool
	points [][2]float64
}

func (l *line) add(x, y float64) { l.points = append(l.points, [2]float64{x, y}) }

// An axis starts at 0 if it is vertical, unless it zooms. A horizontal one counts.
type axis struct {
	Label              string
	Log, Percent, Zoom bool

	low, high, step float64
}

// A drawing is a chart in view box units.
type drawing struct {
	XTicks, YTicks []label
	Curves         []curve
	MarkX          float64
}

// Layers orders the curves so that the first is drawn on top.
func (d drawing) Layers() []curve {
	layers := slices.Clone(d.Curves)
	slices.Reverse(layers)
	return layers
}

type label struct {
	X, Y float64
	Text string
}

type curve struct {
	line
	Color int
	Path  string
	Dots  []label
}

func (a axis) scaled(value float64) float64 {
	if a.Log {
		return math.Log2(max(value, 1))
	}
	return value
}

// fit chooses a range around the values, and a round step that cuts it into at most six.
func (a *axis) fit(lines []line, vertical int) {
	a.low, a.high = math.Inf(1), math.Inf(-1)
	for _, l := range lines {
		for _, point := range l.points {
			a.low, a.high = min(a.low, a.scaled(point[vertical])), max(a.high, a.scaled(point[vertical]))
		}
	}
	least := 1.0
	if vertical == 1 {
		if least = 1e-6; a.Zoom {
			a.low, a.high = 0.9*a.low, 1.05*a.high
		} else {
			a.low = min(a.low, 0)
		}
	}
	a.high = max(a.high, a.low+least)
	rough := max((a.high-a.low)/float64(8-3*vertical), least)
	unit := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{10, 5, 2, 1} {
		if factor*unit >= rough*(1-1e-9) {
			a.step = factor * unit
		}
	}
	if vertical == 1 {
		a.low, a.high = a.step*math.Floor(a.low/a.step), a.step*math.Ceil(a.high/a.step-1e-9)
	}
}

func (a axis) ticks() (values []float64) {
	const most = 12
	for i := range most {
		if value := a.step * (math.Ceil(a.low/a.step-1e-9) + float64(i)); value <= a.high+a.step/1e6 {
			if a.Log {
				value = math.Exp2(value)
			}
			values = append(values, value)
		}
	}
	return values
}

func (a axis) place(value, from, to float64) float64 {
	return math.Round(10*(from+(to-from)*(a.scaled(value)-a.low)/(a.high-a.low))) / 10
}

func (a axis) text(value float64) string {
	switch {
	case a.Percent:
		return strconv.FormatFloat(math.Round(1e4*value)/100, 'f', -1, 64) + "%"
	case value >= 1000:
		return humanize.Commaf(math.Round(value))
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func (c chart) Draw() (d drawing) {
	const mostDots = 16
	c.X.fit(c.Lines, 0)
	c.Y.fit(c.Lines, 1)
	x := func(value float64) float64 { return c.X.place(value, plotLeft, plotRight) }
	y := func(value float64) float64 { return c.Y.place(value, plotBottom, plotTop) }
	for _, value := range c.X.ticks() {
		d.XTicks = append(d.XTicks, label{X: x(value), Text: c.X.text(value)})
	}
	for _, value := range c.Y.ticks() {
		d.YTicks = append(d.YTicks, label{Y: y(value), Text: c.Y.text(value)})
	}
	if c.Mark > 0 {
		d.MarkX = x(c.Mark)
	}
	for i, l := range c.Lines {
		drawn := curve{line: l, Color: i % colors}
		var path []string
		for _, point := range l.points {
			path = append(path, fmt.Sprintf("%g %g", x(point[0]), y(point[1])))
			if len(l.points) <= mostDots {
				drawn.Dots = append(drawn.Dots, label{x(point[0]), y(point[1]), fmt.Sprintf("%s: %s at %s", l.Name, c.Y.text(point[1]), c.X.text(point[0]))})
			}
		}
		if len(path) > 0 {
			drawn.Path = "M" + strings.Join(path, "L")
			d.Curves = append(d.Curves, drawn)
		}
	}
	return d
}
