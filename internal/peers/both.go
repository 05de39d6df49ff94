package peers

import "testing"

// BothLlamas runs check as one subtest for each version of llama.cpp, with the path of its tool.
func BothLlamas(t *testing.T, name, tool string, check func(t *testing.T, path string)) {
	t.Helper()
	t.Run(name+"/b9222", func(t *testing.T) { check(t, Llama(t, tool)) })
	t.Run(name+"/current", func(t *testing.T) { check(t, CurrentLlama(t, tool)) })
}
