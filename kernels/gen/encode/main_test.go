package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const kernelDir = "../../encode"

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate(kernelDir)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(kernelDir, name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v): run go generate ./kernels/encode", name, err)
		}
	}
}

func TestCodeThatLanesCannotRunIsRefused(t *testing.T) {
	for body, want := range map[string]string{
		"x[0] = x[0]*x[1] + x[2]":                     "may fuse",
		"p := x[0] * x[1]; x[0] = p":                  "may fuse",
		"x[0] *= x[1]":                                "may fuse",
		"x[0] = min(x[0], x[1])":                      "this call",
		"x[0] = x[int32(x[1])]":                       "indexed by an int",
		"x[0] = float32(n)":                           "this conversion",
		"n = 1":                                       "only local numbers",
		"for x[0] < 1 { x[0] += 1 }":                  "a loop has the form",
		"for range x { break }":                       "this statement",
		"if x[0] < 0 { return }; x[0] = 1":            "an early return",
		"if x[0] < 0 { x[1] = 0 } else { x[1] = 1 }":  "else needs",
		"if uint32(x[0]) == 0 || n == 1 { x[0] = 1 }": "no vector form",
	} {
		dir := t.TempDir()
		for name, code := range map[string]string{"intrinsics.go": "", "lane_a.go": "func Kernel(x []float32, n int) {\n" + body + "\n}"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("package encode\n"+code), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := generate(dir); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "lane_a.go:3:") {
			t.Errorf("%s: got %v, want %q on line 3", body, err, want)
		}
	}
}
