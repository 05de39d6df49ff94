package manifest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// A memFolder holds files by name.
type memFolder map[string][]byte

func (memFolder) Name() string              { return "folder" }
func (f memFolder) List() ([]string, error) { return slices.Sorted(maps.Keys(f)), nil }

func (f memFolder) Open(name string) (tensor.File, error) {
	if data, ok := f[name]; ok {
		return tensor.NewFile(name, data), nil
	}
	return nil, fs.ErrNotExist
}

func sumOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (f memFolder) file(name string) File { return File{name, int64(len(f[name])), sumOf(f[name])} }

func (f memFolder) verify(tb testing.TB, file string, opts VerifyOptions) Findings {
	tb.Helper()
	receipts, err := Find(f, file)
	fixture.Must(tb, err)
	findings, _, err := receipts.Verify(tb.Context(), opts)
	fixture.Must(tb, err)
	return findings
}

// seal writes the manifest and SHA256SUMS, as a build does.
func (f memFolder) seal(tb testing.TB, m *Manifest) {
	var err error
	f[FileName], err = m.Encode()
	fixture.Must(tb, err)
	f[SumsName] = EncodeSums([]File{f.file("model.gguf"), f.file("LICENSE"), f.file(FileName)})
}

func (f memFolder) sign(tb testing.TB, key *ecdsa.PrivateKey) {
	var files []File
	for name := range f {
		files = append(files, f.file(name))
	}
	signature, err := Sign(key, "model", files, []string{CardName, "notes"})
	fixture.Must(tb, err)
	f[SignatureName] = signature
}

func newKey(tb testing.TB, curve elliptic.Curve) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	fixture.Must(tb, err)
	return key
}

// smallBuild makes the folder of a two-stage build, whose model has F32 vectors of the given lengths.
func smallBuild(tb testing.TB, lengths ...int64) (memFolder, *Manifest) {
	model := &tensor.Model{Metadata: tensor.Metadata{{Key: "general.architecture", Value: "test"}}}
	for i, length := range lengths {
		data := make([]byte, 4*length)
		_, _ = mathrand.NewChaCha8([32]byte{byte(i)}).Read(data)
		model.Tensors = append(model.Tensors, tensor.InMemory(fmt.Sprint("t", i), tensor.F32, []int64{length}, data))
	}
	planned, err := gguf.Plan(model)
	fixture.Must(tb, err)
	var written bytes.Buffer
	_, err = planned.WriteTo(&written)
	fixture.Must(tb, err)
	folder := memFolder{"model.gguf": written.Bytes(), "LICENSE": []byte("terms")}

	commit := strings.Repeat("c", 40)
	from := Source{Name: "hf:a/b@" + commit, Repository: "a/b", Commit: commit, Files: []File{{"w", 9, sumOf(nil)}}}
	output := Output{File: folder.file("model.gguf"), Stage: "second"}
	for i, t := range model.Tensors {
		offset := planned.Offsets[i]
		output.Tensors = append(output.Tensors, Tensor{
			Name: t.Name, Type: t.Type, Shape: t.Shape, Offset: offset, Size: t.Bytes(),
			SHA256: sumOf(written.Bytes()[offset:][:t.Bytes()]), From: []Span{{Source: from.Name, File: "w", Size: 9}},
		})
	}
	m := &Manifest{Version: 1, Ingot: "v1", Recipe: []byte("{}"), Sources: []Source{from}, Outputs: []Output{output, {File: folder.file("LICENSE"), Source: from.Name}}}
	input := Input{Source: from.Name, Digest: from.Key()}
	for _, id := range []string{"first", "second"} {
		stage := Stage{ID: id, Action: Action{Kind: "convert", Algorithm: 1, Params: []byte("{}"), Inputs: []Input{input}}}
		stage.Key, err = stage.ComputeKey()
		fixture.Must(tb, err)
		m.Stages, input = append(m.Stages, stage), Input{Stage: id, Digest: stage.Key}
	}
	folder.seal(tb, m)
	return folder, m
}

func wantFailure(t *testing.T, findings Findings, want string) {
	t.Helper()
	failed := findings.With(Failed)
	if want == "" && len(failed) == 0 {
		return
	}
	if want == "" || !slices.ContainsFunc(failed, func(f Finding) bool { return strings.Contains(f.Subject+": "+f.Detail, want) }) {
		t.Errorf("want the failure %q, got %v", want, failed)
	}
}

func TestEveryFlippedByteIsCaughtAndLocated(t *testing.T) {
	folder, m := smallBuild(t, 3, 8)
	key := newKey(t, elliptic.P256())
	signed := maps.Clone(folder)
	var err error
	signed[StatementName], err = m.Statement()
	fixture.Must(t, err)
	stated := maps.Clone(signed)
	signed.sign(t, key)
	tensors := m.Outputs[0].Tensors
	inModel := func(at int64) string {
		for _, stored := range tensors {
			if at >= stored.Offset && at < stored.Offset+stored.Size {
				return "1 tensor changed: " + stored.Name
			}
		}
		if at < tensors[0].Offset {
			return "the header"
		}
		return fmt.Sprint("the padding at byte ", at)
	}
	for _, test := range []struct {
		folder memFolder
		name   string
		key    *ecdsa.PublicKey
	}{
		{folder, "model.gguf", nil}, {folder, "LICENSE", nil}, {folder, SumsName, nil}, {stated, StatementName, nil},
		{memFolder{"model.gguf": folder["model.gguf"], "LICENSE": folder["LICENSE"], FileName: folder[FileName]}, FileName, nil},
		{signed, SignatureName, &key.PublicKey},
	} {
		wantFailure(t, test.folder.verify(t, "", VerifyOptions{Key: test.key}), "")
		data := test.folder[test.name]
		for at := range data {
			want, bit := test.name, []byte{0x01, 0x20, 0x80}[at%3]
			if test.name == "model.gguf" {
				want = inModel(int64(at))
			}
			data[at] ^= bit
			wantFailure(t, test.folder.verify(t, "", VerifyOptions{Key: test.key}), want)
			if data[at] ^= bit; t.Failed() {
				t.Fatalf("byte %d of %s, after %q", at, test.name, data[max(0, at-30):at+1])
			}
		}
	}
}

func TestTensorsAcrossChunks(t *testing.T) {
	folder, m := smallBuild(t, scanChunkBytes/4-16, 1, scanChunkBytes*scanChunks/4+5, 7)
	for _, paired := range []bool{false, true} {
		found := scanFile(t.Context(), tensor.NewFile("", folder["model.gguf"]), m.Outputs[0].Tensors, paired, func(int64) {})
		if found.sha256 != m.Outputs[0].SHA256 || len(found.tensors) != 4 || changed(found, m.Outputs[0]) != nil {
			t.Errorf("paired %v: got %+v", paired, found)
		}
	}
	folder["model.gguf"][scanChunks*scanChunkBytes]++
	wantFailure(t, folder.verify(t, "", VerifyOptions{}), "1 tensor changed: t2")
	folder["model.gguf"] = folder["model.gguf"][:1000]
	wantFailure(t, folder.verify(t, "", VerifyOptions{}), "it has 1000 bytes")
	delete(folder, "model.gguf")
	wantFailure(t, folder.verify(t, "", VerifyOptions{}), "model.gguf: the file is missing")
}

// A forger can seal again, so each of these is caught by what the receipt says.
func TestResealedReceipts(t *testing.T) {
	for want, change := range map[string]func(m *Manifest){
		"the sha256 of t1":                      func(m *Manifest) { m.Outputs[0].Tensors[1].SHA256 = sumOf(nil) },
		`has tensor "t0" as F32 [3]`:            func(m *Manifest) { m.Outputs[0].Tensors[0].Type = tensor.I32 },
		"the file has 2 tensors, not 1":         func(m *Manifest) { m.Outputs[0].Tensors = m.Outputs[0].Tensors[:1] },
		`"t1" overlaps another`:                 func(m *Manifest) { m.Outputs[0].Tensors[1].Offset = -1 },
		"no source or stage holds":              func(m *Manifest) { m.Outputs[0].Tensors[0].From[0].Offset = 1 },
		"manifest.json: its sha256 of LICENSE":  func(m *Manifest) { m.Outputs[1].SHA256 = sumOf(nil) },
		"stage first: the digest of its input":  func(m *Manifest) { m.Sources[0].Files[0].SHA256 = sumOf([]byte("x")) },
		"stage second: its key":                 func(m *Manifest) { m.Stages[1].Params = []byte(`{"type":"f16"}`) },
		"neither a source nor an earlier stage": func(m *Manifest) { slices.Reverse(m.Stages) },
		`names "third", which is no stage`:      func(m *Manifest) { m.Outputs[0].Stage = "third" },
		"not a plain file name inside":          func(m *Manifest) { m.Outputs[1].Name = "../LICENSE" },
	} {
		folder, m := smallBuild(t, 3, 8)
		change(m)
		folder.seal(t, m)
		wantFailure(t, folder.verify(t, "", VerifyOptions{}), want)
	}
}

func TestOneOutput(t *testing.T) {
	folder, _ := smallBuild(t, 3)
	folder["LICENSE"], folder["stray.gguf"] = nil, nil
	wantFailure(t, folder.verify(t, "model.gguf", VerifyOptions{}), "")
	wantFailure(t, folder.verify(t, "LICENSE", VerifyOptions{}), "LICENSE: its sha256")
	if _, err := Find(folder, "stray.gguf"); err == nil || !strings.Contains(err.Error(), "ingot audit") {
		t.Errorf("a file without receipts gave %v", err)
	}
}

func TestTheFileThatWasNamedIsTheOneChecked(t *testing.T) {
	built, _ := smallBuild(t, 3)
	key := newKey(t, elliptic.P256())
	trusting := VerifyOptions{Key: &key.PublicKey}
	folder := memFolder{"model.gguf": built["model.gguf"], "LICENSE": built["LICENSE"], "model.gguf" + Suffix: built[FileName], "other": nil}
	folder.sign(t, key)
	for _, name := range []string{"model.gguf", "model.gguf" + Suffix, "LICENSE"} {
		if findings := folder.verify(t, name, trusting); len(findings.With(Checked)) != len(findings) {
			t.Errorf("%s in a signed folder: %v", name, findings)
		}
	}
	folder["copy.gguf"], folder["copy.gguf"+Suffix], folder["copy.json"] = nil, built[FileName], built[FileName]
	wantFailure(t, folder.verify(t, "copy.gguf", VerifyOptions{}), "copy.gguf: copy.gguf.manifest.json is about model.gguf")
	wantFailure(t, folder.verify(t, "copy.json", trusting), "copy.json: model.sig does not cover it")
	folder["evil.gguf"], folder["evil.gguf.sig"] = nil, folder[SignatureName]
	wantFailure(t, folder.verify(t, "evil.gguf", trusting), "evil.gguf: evil.gguf.sig does not cover it")
	delete(folder, SignatureName)
	wantFailure(t, folder.verify(t, "copy.json", VerifyOptions{}), "")
	wantFailure(t, folder.verify(t, "copy.json", trusting), "the files are not signed")
}

func TestListedDigestsAreNotRead(t *testing.T) {
	folder, _ := smallBuild(t, 3)
	listed := map[string]string{"model.gguf": sumOf(folder["model.gguf"])}
	opts := VerifyOptions{Listed: func(name string) string { return listed[name] }}
	folder["model.gguf"][len(folder["model.gguf"])-30]++
	findings := folder.verify(t, "", opts)
	if wantFailure(t, findings, ""); len(findings.With(Claimed)) != 1 {
		t.Errorf("the tensor receipts must be called claimed: %v", findings)
	}
	listed["model.gguf"] = sumOf(nil)
	wantFailure(t, folder.verify(t, "", opts), "model.gguf: its sha256")
}

func TestPlainSums(t *testing.T) {
	a, b := sumOf([]byte("a")), sumOf([]byte("b"))
	for text, want := range map[string]string{
		a + "  a\n" + b + "  sub/b c\n": "",
		"\ufeff# made by us\r\n" + strings.ToUpper(a) + " *./a \r\n\r\n" + b + " sub/b c": "",
		"SHA256 (a) = " + a + "\nSHA2-256(sub/b c)= " + b:                                 "",
		a + "  a\n" + a + "  sub/b c\n":                                                   "sub/b c: its sha256",
		a + "  a\n\n" + a + "  gone\n":                                                    "gone: the file is missing (listed in SHA256SUMS line 3)",
		a + "  a\n" + a[1:] + "  a\n":                                                     "line 2 is not",
		a + "  ../a\n":                                                                    "line 1:",
		a + "  /a\n":                                                                      "line 1:",
		"\n":                                                                              "lists no files",
	} {
		folder := memFolder{"a": []byte("a"), "sub/b c": []byte("b"), SumsName: []byte(text), FileName: []byte(`{"another": "program"}`)}
		findings := folder.verify(t, "", VerifyOptions{})
		if wantFailure(t, findings, want); want == "" && len(findings.With(Checked)) != 2 {
			t.Errorf("%q: want two files checked, got %v", text, findings)
		}
	}
}

func TestReceiptsAsEditorsSaveThem(t *testing.T) {
	folder, _ := smallBuild(t, 3)
	want := folder.verify(t, "", VerifyOptions{})
	resave := func(data []byte) []byte {
		return []byte("\ufeff" + strings.ReplaceAll(string(data)+"\n", "\n", "\r\n"))
	}
	folder[SumsName] = resave(folder[SumsName])
	if diff := cmp.Diff(want, folder.verify(t, "", VerifyOptions{})); diff != "" {
		t.Errorf("(-clean +resaved):\n%s", diff)
	}
	lone := memFolder{"model.gguf": folder["model.gguf"], "LICENSE": folder["LICENSE"], "model.gguf" + Suffix: resave(folder[FileName])}
	wantFailure(t, lone.verify(t, "model.gguf", VerifyOptions{}), "")
}

func TestSignatures(t *testing.T) {
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		folder, m := smallBuild(t, 3)
		key := newKey(t, curve)
		trusting := VerifyOptions{Key: &key.PublicKey}
		wantFailure(t, folder.verify(t, "", trusting), "the files are not signed")
		folder.sign(t, key)
		folder[CardName], folder["notes/a"], folder[".gitattributes"] = nil, nil, nil
		wantFailure(t, folder.verify(t, "", trusting), "")
		if claimed := folder.verify(t, "", VerifyOptions{}).With(Claimed); len(claimed) != 1 || claimed[0].Subject != SignatureName {
			t.Errorf("without a key the signer must be claimed: %v", claimed)
		}
		wantFailure(t, folder.verify(t, "", VerifyOptions{Key: &newKey(t, curve).PublicKey}), "model.sig: its key")
		folder["extra.gguf"] = nil
		wantFailure(t, folder.verify(t, "", trusting), "extra.gguf: model.sig does not cover it")
		m.Name = "forged"
		folder.seal(t, m)
		wantFailure(t, folder.verify(t, "model.gguf", trusting), "model.sig: its sha256 of manifest.json")
	}
}

func FuzzReceipts(f *testing.F) {
	folder, _ := smallBuild(f, 3)
	folder.sign(f, newKey(f, elliptic.P256()))
	f.Add(folder[FileName], folder[SumsName], folder[SignatureName])
	f.Fuzz(func(t *testing.T, manifest, sums, signature []byte) {
		changed := maps.Clone(folder)
		changed[FileName], changed[SumsName], changed[SignatureName] = manifest, sums, signature
		if len(changed.verify(t, "", VerifyOptions{})) == 0 {
			t.Error("no finding")
		}
	})
}
