// Command compile turns each .cu file of the current folder into compressed PTX
// under ptx/, once for every target. It skips files that are up to date, and
// otherwise needs nvcc 12 on PATH.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ingot-build/ingot/internal/parallel"
)

// Without contraction, a sum rounds the same way in every kernel that holds it.
var flags = []string{"--ptx", "--std=c++17", "--fmad=false"}

var (
	include = regexp.MustCompile(`(?m)^#include "(.+)"`)
	version = regexp.MustCompile(`(?m)^\.version .*`)
	padding = regexp.MustCompile(`(?m)^\s*(//.*|\.pragma "used_bytes_mask.*)?\n|^[ \t]+`)
)

// An output is one source compiled for one target.
type output struct {
	source, target string
	// stamp is the digest of all that went in. It is kept in the gzip header.
	stamp string
}

func main() {
	log.SetFlags(0)
	outputs, err := stale()
	if err == nil {
		err = parallel.For(context.Background(), len(outputs), func(i int) error { return outputs[i].build() })
	}
	if err != nil {
		log.Fatal(err)
	}
}

func stale() (outputs []output, err error) {
	sources, err := filepath.Glob("*.cu")
	if err != nil {
		return nil, err
	}
	for _, source := range sources {
		text, err := withIncludes(source)
		if err != nil {
			return nil, err
		}
		for _, target := range []string{"80", "90a"} {
			o := output{source, target, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(text, flags)))}
			if !o.current() {
				outputs = append(outputs, o)
			}
		}
	}
	return outputs, nil
}

func withIncludes(name string) ([]byte, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	for _, match := range include.FindAllSubmatch(text, -1) {
		included, err := withIncludes(string(match[1]))
		if err != nil {
			return nil, err
		}
		text = append(text, included...)
	}
	return text, nil
}

func (o output) path() string {
	return filepath.Join("ptx", strings.TrimSuffix(o.source, ".cu")+"."+o.target+".gz")
}

func (o output) current() bool {
	packed, err := os.ReadFile(o.path())
	if err != nil {
		return false
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	return err == nil && reader.Comment == o.stamp
}

func (o output) build() error {
	nvcc := exec.Command("nvcc", append([]string{"--gpu-architecture=compute_" + o.target, "-o", "-", o.source}, flags...)...)
	nvcc.Stderr = os.Stderr
	ptx, err := nvcc.Output()
	if err != nil {
		return fmt.Errorf("compiling %s: %w", o.source, err)
	}
	// The kernels use nothing newer than PTX 8.1, which older drivers accept.
	ptx = version.ReplaceAll(padding.ReplaceAll(ptx, nil), []byte(".version 8.1"))
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if err != nil {
		return err
	}
	writer.Comment = o.stamp
	if _, err := writer.Write(ptx); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return os.WriteFile(o.path(), packed.Bytes(), 0o644)
}
