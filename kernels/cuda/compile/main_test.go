package main

import "testing"

func TestCommittedPTXIsCurrent(t *testing.T) {
	t.Chdir("..")
	outputs, err := stale()
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range outputs {
		t.Errorf("%s is older than its source: run go generate ./kernels/cuda", o.path())
	}
}
