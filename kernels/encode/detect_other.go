//go:build noasm || !(amd64 || arm64)

package encode

func vectorSets() []*Set { return nil }
