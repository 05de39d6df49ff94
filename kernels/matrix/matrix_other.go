//go:build !(amd64 || arm64) || noasm

package matrix

func vectorSets() []*Set { return nil }
