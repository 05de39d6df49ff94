package main

import (
	"fmt"
	"math"
)

// The fields of matrix.Run, and of a panel, which matrix.Layout describes.
const (
	runScale, runSums, runBytes = 32, 36, 48
	quads                       = 8
	nestedRuns                  = 8
	// streamAhead is how many bytes ahead of their use weights are fetched.
	streamAhead = 4096
)

// A shape mirrors matrix's type of that name.
type shape struct {
	name                 string
	bits, groups         int
	scales               string
	hasMin, lookup, wide bool
}

var shapes = []shape{
	{name: "Q40", bits: 4, groups: 1, scales: "Half"},
	{name: "Q41", bits: 4, groups: 1, scales: "Half", hasMin: true},
	{name: "Q50", bits: 5, groups: 1, scales: "Half"},
	{name: "Q51", bits: 5, groups: 1, scales: "Half", hasMin: true},
	{name: "Q80", bits: 8, groups: 1, scales: "Half", wide: true},
	{name: "Q2K", bits: 2, groups: 2, scales: "Nested", hasMin: true},
	{name: "Q3K", bits: 3, groups: 2, scales: "Nested"},
	{name: "Q4K", bits: 4, groups: 1, scales: "Nested", hasMin: true},
	{name: "Q5K", bits: 5, groups: 1, scales: "Nested", hasMin: true},
	{name: "Q6K", bits: 6, groups: 2, scales: "Nested"},
	{name: "IQ4NL", bits: 4, groups: 1, scales: "Half", lookup: true, wide: true},
	{name: "IQ4XS", bits: 4, groups: 1, scales: "Nested", lookup: true, wide: true},
	{name: "MXFP4", bits: 4, groups: 1, scales: "E8M0", lookup: true},
	{name: "NVFP4", bits: 4, groups: 2, scales: "E4M3", lookup: true},
}

func (s shape) fields() int {
	if s.hasMin {
		return 2
	}
	return 1
}

// setField is where the shape's kernel goes in a Set.
func (s shape) setField() string {
	return fmt.Sprintf("blocks[shape{%d, %d, %sScales, %t, %t, %t}]", s.bits, s.groups, s.scales, s.hasMin, s.lookup, s.wide)
}

// eachPlane visits the planes of a code with their widths and lowest bits.
func (s shape) eachPlane(visit func(width, low int)) {
	for width, low := 8, 0; width > 0; width /= 2 {
		if s.bits&width != 0 {
			visit(width, low)
			low += width
		}
	}
}

const tileRows = 6

// eachTile visits the float kernels for some elements.
func eachTile(elements []string, visit func(field, name, element string, rows int)) {
	for _, element := range elements {
		for rows := 1; rows <= tileRows; rows++ {
			visit(fmt.Sprintf("floats[%s][%d]", element, rows-1), fmt.Sprintf("mul%sx%d", element, rows), element, rows)
		}
	}
}

// The exponential splits x into n·ln 2 + r, and sums the Taylor series of r to the
// sixth power. Adding rounder leaves n + 127 in the low bits. At lowestExponent that
// is 0, and so is the result. A sigmoid's exponent is at most highestExponent.
const (
	rounder         = 1.5*(1<<23) + 127
	lowestExponent  = -88
	highestExponent = 80
	ln2High         = 0.693359375
	ln2Low          = math.Ln2 - ln2High
)

var taylor = []float32{1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1}

// smallestPeak mirrors matrix's constant.
const smallestPeak = 1e-30
