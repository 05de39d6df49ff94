//go:build !amd64 || noasm

package matrix

func vectorSets() []*Set { return nil }
