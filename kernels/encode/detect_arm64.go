//go:build !noasm

package encode

func vectorSets() []*Set { return []*Set{&neon} }
