package manifest

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
)

func encodedSample(tb testing.TB) []byte {
	tb.Helper()
	data, err := (&Manifest{Version: FormatVersion, Name: "sample", Outputs: []Output{{File: File{Name: "a.gguf", Size: 1}}}}).Encode()
	fixture.Must(tb, err)
	return data
}

func TestSealCoversEveryBit(t *testing.T) {
	data := encodedSample(t)
	intact := func() bool {
		m, err := Read(bytes.NewReader(data))
		return err == nil && m.Sealed(data)
	}
	if !intact() {
		t.Fatal("a fresh manifest is not sealed")
	}
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if intact() {
			t.Errorf("flipping bit %d goes unnoticed", bit)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestReadRefusals(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 2, "outputs": "another form"}`:                  "upgrade ingot",
		`{"name": "a web app"}`:                                      "not an ingot manifest",
		`{"version": 1`:                                              "not a valid manifest",
		`{"version": 1, "outputs": [{"name": "../x"}]}`:              "inside the folder",
		`{"version": 1, "outputs": [{"name": "..\\x"}]}`:             "inside the folder",
		`{"version": 1, "sources": [{"files": [{"name": "/etc"}]}]}`: "inside the folder",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestKeyCoversAllButNames(t *testing.T) {
	key := func(change func(*Action)) string {
		action := Action{Kind: "a", Algorithm: 1, Params: []byte(`{"x":1}`), Inputs: []Input{{Param: "from", Source: "./a", Digest: "1"}}}
		change(&action)
		key, err := action.ComputeKey()
		fixture.Must(t, err)
		return key
	}
	plain := key(func(*Action) {})
	if key(func(a *Action) { a.Inputs[0].Source, a.Params = "./b", []byte(`{ "x": 1 }`) }) != plain {
		t.Error("a source's name or white space changes the key")
	}
	for name, change := range map[string]func(*Action){
		"kind":      func(a *Action) { a.Kind = "b" },
		"algorithm": func(a *Action) { a.Algorithm++ },
		"engine":    func(a *Action) { a.Engine = "memra" },
		"device":    func(a *Action) { a.Device = "cpu" },
		"params":    func(a *Action) { a.Params = []byte(`{"x":2}`) },
		"metadata":  func(a *Action) { a.Metadata = []byte(`{"x":2}`) },
		"input":     func(a *Action) { a.Inputs[0].Digest = "2" },
		"its role":  func(a *Action) { a.Inputs[0].Param = "donor" },
	} {
		if key(change) == plain {
			t.Errorf("the key does not cover %s", name)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(encodedSample(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		encoded, err := m.Encode()
		if err != nil || !m.Sealed(encoded) {
			t.Errorf("a manifest that was read cannot be sealed (%v)", err)
		}
	})
}
