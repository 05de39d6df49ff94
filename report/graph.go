package report

import (
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/manifest"
)

// A node's size and its distance from the next, as page.html draws it.
const (
	nodeWidth, nodeHeight = 124, 48
	columnPitch, rowPitch = 158, 64
	// arcRoom is left above the first row for edges that skip columns.
	arcRoom = 34
)

// A graph lays the stages out from left to right, each source just before its first use.
type graph struct {
	Width, Height int
	Nodes         []node
	Edges         []string
}

type node struct {
	X, Y                      int
	Class, Name, Detail, Hint string
}

func (s *summary) Graph() (g graph) {
	columns, used := map[manifest.Input]int{}, map[int]int{}
	placed := map[manifest.Input]node{}
	place := func(id manifest.Input, column int, n node) {
		n.X, n.Y, n.Name = 1+column*columnPitch, arcRoom+used[column]*rowPitch, clipped(n.Name, 15)
		columns[id], placed[id], g.Nodes = column, n, append(g.Nodes, n)
		used[column]++
		g.Width, g.Height = max(g.Width, n.X+nodeWidth+1), max(g.Height, n.Y+nodeHeight+1)
	}
	idOf := func(input manifest.Input) manifest.Input {
		return manifest.Input{Stage: input.Stage, Source: input.Source}
	}
	for _, stage := range s.Stages {
		column, class := 1, "lazy"
		for _, input := range stage.Inputs {
			column = max(column, columns[idOf(input)]+1)
		}
		if stage.Pinned() {
			class = "pinned"
		}
		detail := stage.Kind
		if files := len(s.OutputsOf(stage.ID)); files > 0 {
			detail += " · " + manifest.Count(files, "file")
		}
		place(manifest.Input{Stage: stage.ID}, column, node{Class: class, Name: stage.ID, Detail: clipped(detail, 20), Hint: stage.ID + ": key " + stage.Key})
	}
	for _, stage := range s.Stages {
		to := manifest.Input{Stage: stage.ID}
		for _, input := range stage.Inputs {
			if _, ok := placed[idOf(input)]; !ok {
				place(idOf(input), columns[to]-1, node{Class: "source", Name: baseName(input.Source), Detail: "source", Hint: input.Source})
			}
			if edge := edgeBetween(placed[idOf(input)], placed[to]); !slices.Contains(g.Edges, edge) {
				g.Edges = append(g.Edges, edge)
			}
		}
	}
	return g
}

// edgeBetween goes over the top, or under the row, where a straight edge would pass through other nodes.
func edgeBetween(from, to node) string {
	skipped := (to.X-from.X)/columnPitch - 1
	if skipped > 0 && from.Y == arcRoom && to.Y == arcRoom {
		x1, x2, top := from.X+nodeWidth*2/3, to.X+nodeWidth/3, arcRoom-min(16+8*skipped, 42)
		return fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, from.Y, x1+30, top, x2-30, top, x2, to.Y-1)
	}
	x1, y1, x2, y2 := from.X+nodeWidth, from.Y+nodeHeight/2, to.X-1, to.Y+nodeHeight/2
	gap := columnPitch - nodeWidth
	if skipped <= 0 {
		return fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, y1, x1+gap/2, y1, x2-gap*2/3, y2, x2, y2)
	}
	lane := max(from.Y, to.Y) - (rowPitch-nodeHeight)/2
	return fmt.Sprintf("M%d %dC%d %d %d %d %d %dH%dC%d %d %d %d %d %d",
		x1, y1, x1+gap/2, y1, x1+gap/4, lane, x1+gap, lane, x2-gap, x2-gap/2, lane, x2-gap*2/3, y2, x2, y2)
}

func clipped(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
