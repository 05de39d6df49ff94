//go:build !noasm

package matrix

import "golang.org/x/sys/cpu"

// vectorSets keeps the portable panel widths. Without SDOT, block kernels are portable too.
func vectorSets() []*Set {
	neon := *portable()
	neon.Name = "neon"
	neon.useNEON()
	if !cpu.ARM64.HasASIMDDP {
		return []*Set{&neon}
	}
	dot := neon
	dot.Name = "neon-dot"
	dot.useDot()
	return []*Set{&dot, &neon}
}
