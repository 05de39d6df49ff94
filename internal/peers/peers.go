// Package peers finds the independent tools that tests under the "peers" build
// tag check ingot against. .ci/install-peers installs them and sets the variables.
package peers

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func required(tb testing.TB, variable string) string {
	tb.Helper()
	value := os.Getenv(variable)
	if value == "" {
		tb.Fatalf("%s is not set: source .ci/install-peers first", variable)
	}
	return value
}

// Python is an interpreter with the packages of .ci/requirements.txt.
func Python(tb testing.TB) string {
	tb.Helper()
	return required(tb, "INGOT_PYTHON")
}

// LlamaSource is a llama.cpp source tree, with its converter and gguf-py.
func LlamaSource(tb testing.TB) string {
	tb.Helper()
	return required(tb, "INGOT_LLAMA_SOURCE")
}

// Llama is the path of a llama.cpp b9222 tool such as "llama-quantize".
func Llama(tb testing.TB, tool string) string {
	tb.Helper()
	return filepath.Join(required(tb, "INGOT_LLAMA_BIN"), tool)
}

// CurrentLlama is the path of a tool built natively from LlamaSource. Building
// takes too long for CI, so the test is skipped where there is none.
func CurrentLlama(tb testing.TB, tool string) string {
	tb.Helper()
	dir := os.Getenv("INGOT_LLAMA_CURRENT_BIN")
	if dir == "" {
		tb.Skip("INGOT_LLAMA_CURRENT_BIN is not set")
	}
	return filepath.Join(dir, tool)
}

// Model is the folder of a real model, such as "SmolLM2-135M-Instruct".
func Model(tb testing.TB, name string) string {
	tb.Helper()
	return filepath.Join(required(tb, "INGOT_MODELS"), name)
}

// Run runs a program to its end and returns its standard output and error.
func Run(tb testing.TB, program string, args ...string) (stdout, stderr []byte) {
	tb.Helper()
	var out, log bytes.Buffer
	cmd := exec.CommandContext(tb.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	if err := cmd.Run(); err != nil {
		tb.Fatalf("%s: %v\n%s", cmd, err, log.Bytes())
	}
	return out.Bytes(), log.Bytes()
}
