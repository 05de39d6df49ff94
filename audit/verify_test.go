package audit

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/engine/enginetest"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/tensor"
)

var sampled = VerifyOptions{Sampling: Sampling{Rows: 2, Seed: 1}}

func flipEveryRow(data []byte) {
	for i := 5; i < len(data); i += 36 {
		data[i] ^= 1
	}
}

func TestOnTheHub(t *testing.T) {
	server, base := hubtest.New(t).Use(t), hubtest.ReadDir(t, fixture.Checkpoint(t, "tiny-base"))
	base["LICENSE"] = []byte("terms")
	server.Add("owner/base", base)
	b := build(t, "hf:owner/base", "")
	t.Setenv("HF_TOKEN", hubtest.Token)
	_, err := Publish(t.Context(), b.dir, PublishOptions{Repository: "hf:me/out", Message: "Publish"})
	fixture.Must(t, err)
	// The source's branch moves on, and the checker starts from an empty cache.
	server.Add("owner/base", hubtest.Files{})
	t.Setenv("HF_HOME", t.TempDir())
	server.TakeLog()

	want(t, verify(t, "hf:me/out", VerifyOptions{}), "by the Hub's digest", "claimed serving.gguf: the digests in", "checked licenses/owner--base/LICENSE", "claimed source hf:owner/base@")
	if got := server.Downloaded(); got > int(b.Outputs[0].Size)/10 {
		t.Errorf("verifying downloaded %d bytes", got)
	}
	want(t, verify(t, "hf:me/out", sampled), "derived again from the sources, byte for byte", "checked source hf:owner/base@")
	if got := server.Downloaded(); got > int(b.Outputs[0].Size)/2 {
		t.Errorf("sampling downloaded %d bytes", got)
	}
	want(t, reproduce(t, "hf:me/out", ReproduceOptions{}), "made serving.gguf again, bit for bit")

	files := server.Repo("me/out").Head()
	files[servingName] = bytes.Clone(files[servingName])
	files[servingName][len(files[servingName])/2] ^= 1
	server.Add("me/out", files)
	want(t, verify(t, "hf:me/out", VerifyOptions{}), "failed serving.gguf: its sha256")
}

func TestForgeries(t *testing.T) {
	original := build(t, "builtin:tiny-base", "")
	for name, test := range map[string]struct {
		forge             func(b built)
		sample, reproduce []string
	}{
		"weights": {
			func(b built) { b.change(t, ffnName, flipEveryRow) },
			[]string{"failed serving.gguf: stage serving does not make this: other bytes in " + ffnName + " row"},
			[]string{"failed stage serving: the first stage that differs: serving.gguf has other bytes in 1 of", "tensors: " + ffnName + "\n"},
		},
		"a tensor scale": {
			func(b built) { b.change(t, "blk.1.ffn_up.scale", func(data []byte) { data[3]++ }) },
			[]string{"failed", ffnName + " row"}, []string{"failed", "blk.1.ffn_up.scale"},
		},
		"the chat template": {
			func(b built) {
				write(t, b.path(servingName), bytes.Replace(read(t, b.path(servingName)), []byte("add_generation_prompt"), []byte("add_generation_prompx"), 1))
			},
			[]string{"failed", "metadata tokenizer.chat_template differs"}, []string{"failed", "the same tensors and another header"},
		},
		"another algorithm": {
			func(b built) { b.change(t, ffnName, flipEveryRow); b.Stages[0].Algorithm, b.Ingot = 99, "v9.9" },
			[]string{"failed", "version 99 of the quantize algorithm"}, []string{"failed", "version 99 of the quantize algorithm", "use ingot v9.9"},
		},
		"an origin": {
			func(b built) { b.Outputs[0].Tensors[0].Steps = []string{"blessed"} },
			[]string{"claimed stages"}, []string{"failed", "its receipt gives another origin"},
		},
		"parameters": {
			func(b built) { b.Stages[0].Params = []byte(`{"type":"q8_0"}`) },
			[]string{"claimed stages"}, []string{"failed stage serving: its receipt is not what the manifest's recipe asks for"},
		},
		"an unknown kind": {
			func(b built) { b.Stages[0].Kind = "distil" },
			[]string{"failed", "which this ingot lacks"}, []string{"failed", "which this ingot lacks"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := original.fork(t)
			test.forge(b)
			want(t, verify(t, b.forge(t).dir, VerifyOptions{}), "checked chain", "claimed stages")
			want(t, verify(t, b.dir, sampled), test.sample...)
			want(t, reproduce(t, b.dir, ReproduceOptions{}), test.reproduce...)
		})
	}
}

func TestLocalSources(t *testing.T) {
	dir := fixture.Checkpoint(t, "tiny-base")
	b := build(t, dir, "")
	want(t, reproduce(t, b.dir, ReproduceOptions{}), "failed", "./tiny-base", "--source")
	moved := filepath.Join(t.TempDir(), "a=b")
	fixture.Must(t, os.Rename(dir, moved))
	copies := []string{moved}
	want(t, verify(t, b.dir, VerifyOptions{Sources: []string{"tiny-base=" + moved}}), "checked source ./tiny-base")
	want(t, verify(t, b.dir, VerifyOptions{Sources: []string{"other=" + moved}}), "failed", "cannot tell which source")

	kept := filepath.Join(t.TempDir(), "kept")
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies, Build: recipes.Options{Dir: kept}}), "bit for bit")
	if !bytes.Equal(read(t, b.path(manifest.SumsName)), read(t, filepath.Join(kept, manifest.SumsName))) {
		t.Error("the kept files have other sums")
	}
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies, Build: recipes.Options{Dir: kept}}), "failed", "is not empty")

	b.change(t, ffnName, func(data []byte) { data[0] ^= 1 })
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies}), "failed serving.gguf", "1 tensor changed: "+ffnName)
	fixture.Must(t, os.Remove(b.path(servingName)))
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies}), "bit for bit")

	norm := b.Outputs[0].Tensors[1]
	span := norm.From[0]
	shard := read(t, filepath.Join(moved, span.File))
	shard[span.Offset] ^= 1
	write(t, filepath.Join(moved, span.File), shard)
	want(t, verify(t, b.dir, VerifyOptions{Sources: copies}), "failed source ./tiny-base: "+span.File)
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies}), "failed source ./tiny-base: not as pinned: "+span.File, "tensors: "+norm.Name)
	write(t, filepath.Join(moved, "config.json"), []byte("damaged"))
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: copies}), "failed source ./tiny-base: config.json")
}

func TestARenamedSourceAndSplitFiles(t *testing.T) {
	model, err := convert.Load(fixture.Folder(t, fixture.Checkpoint(t, "tiny-moe")), "")
	fixture.Must(t, err)
	path := save(t, model)
	b := build(t, path, "    split_max_size: 2M")
	fixture.Must(t, os.Rename(path, path+".old.gguf"))
	opts := sampled
	opts.Sources = []string{path + ".old.gguf"}
	want(t, verify(t, b.path(b.Outputs[1].Name), opts), "checked source ./model.gguf", "-00002-of-", "derived again")
	want(t, reproduce(t, b.dir, ReproduceOptions{Sources: opts.Sources}), "-00002-of-", "bit for bit")
}

func TestAStrangersManifestStaysInside(t *testing.T) {
	hubtest.New(t).Use(t)
	private := fixture.Checkpoint(t, "tiny-base")
	original := build(t, private, "")
	for name, refusal := range map[string]string{private: "--source", "../tiny-base": "--source", "hf:owner/base": "not pinned to a commit"} {
		b := original.fork(t)
		fixture.Must(t, os.CopyFS(filepath.Join(b.dir, "..", "tiny-base"), os.DirFS(private)))
		t.Chdir(b.dir)
		b.renameSource(t, name)
		want(t, reproduce(t, b.forge(t).dir, ReproduceOptions{}), "failed error", refusal)
	}
	for _, test := range [][3]string{
		{`"./tiny-base"`, `"` + filepath.ToSlash(private) + `"`, "which is not among its sources"},
		{`"serving.gguf"`, `"../escaped.gguf"`, "inside the folder"},
	} {
		b := original.fork(t)
		b.Recipe = bytes.Replace(b.Recipe, []byte(test[0]), []byte(test[1]), 1)
		opts := ReproduceOptions{Sources: []string{private}, Build: recipes.Options{Dir: filepath.Join(t.TempDir(), "kept")}}
		want(t, reproduce(t, b.forge(t).dir, opts), "failed error", test[2])
	}

	b := original.fork(t)
	fixture.Must(t, os.Remove(b.path(servingName)))
	if err := os.Symlink(original.path(servingName), b.path(servingName)); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	want(t, verify(t, b.dir, VerifyOptions{}), "failed serving.gguf", "leads out of the folder")
	want(t, verify(t, b.path(servingName), VerifyOptions{}), "checked serving.gguf")
}

func TestStagesThatRunAModel(t *testing.T) {
	prompts := filepath.Join(t.TempDir(), "prompts.jsonl")
	write(t, prompts, []byte(`"def a():"`+"\n"+`"def b():"`+"\n"+`"class C:"`+"\n"+`"import d"`+"\n"+`"for e in"`))
	rerun := ReproduceOptions{Rerun: true, Sources: []string{prompts}}
	original := build(t, "builtin:tiny-base", `
  - {id: ranks, file: ranks.gguf, ranks: {prompts: ['`+prompts+`'], model: serving, top: 64, tokens: 16, max_tokens: 8}}
  - {id: draft, file: draft.gguf, draft: {from: serving, ranks: ranks}}
`)
	device := original.Stages[1].Device
	want(t, verify(t, original.dir, sampled), "claimed stage ranks: ran a model on "+device, "from the sources and the files of stage ranks")
	want(t, reproduce(t, original.dir, ReproduceOptions{}), "claimed stage ranks: taken by digest", "made draft.gguf again", "claimed source ./prompts.jsonl")
	want(t, reproduce(t, original.dir, ReproduceOptions{Rerun: true}), "failed", "./prompts.jsonl", "--source")
	want(t, reproduce(t, original.dir, rerun), "checked stage ranks: ran again on "+device)

	b := original.fork(t)
	b.Stages[1].Device = "another device"
	write(t, b.path("ranks.gguf.txt"), bytes.Repeat([]byte("1"), int(b.Outputs[2].Size)))
	want(t, reproduce(t, b.forge(t).dir, rerun), "failed stage ranks: the first stage that differs", "it ran on another device and now on "+device)
	fixture.Must(t, os.Remove(b.path("ranks.gguf")))
	want(t, reproduce(t, b.dir, ReproduceOptions{}), "failed", "ranks.gguf is needed", "--rerun")
}

func TestErrorFeedbackIsOnlyConsistent(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text.txt")
	write(t, text, read(t, "verify.go")[:1500])
	b := build(t, "builtin:tiny-tuned", "      calibrate: true\n      tokens: 256\n      context: 128\n      text: '"+text+"'\n")
	want(t, verify(t, b.dir, sampled), "are consistent with the input of stage serving; error feedback is not derived again")
	b.change(t, ffnName, func(data []byte) { copy(data, data[len(data)/2:]) })
	want(t, verify(t, b.forge(t).dir, sampled), "failed serving.gguf: no rounding of stage serving's input gives "+ffnName+"\n")
}

func TestASmoothedFileIsTracedToItsSource(t *testing.T) {
	const normName = "blk.1.attn_norm.weight"
	model := enginetest.Model(t, "tiny-tuned").Clone()
	at := slices.IndexFunc(model.Tensors, func(w tensor.Tensor) bool { return w.Name == normName })
	norm, err := model.Tensors[at].ReadAll()
	fixture.Must(t, err)
	binary.LittleEndian.PutUint32(norm, math.Float32bits(100))
	model.Tensors[at] = tensor.InMemory(normName, tensor.F32, model.Tensors[at].Shape, norm)
	source, text := save(t, model), filepath.Join(t.TempDir(), "text.txt")
	write(t, text, read(t, "verify.go")[:1500])

	b := build(t, source, "      calibrate: true\n      smooth: true\n      tokens: 256\n      context: 128\n      text: '"+text+"'\n")
	options := VerifyOptions{Sampling: sampled.Sampling, Sources: []string{source}}
	want(t, verify(t, b.dir, options), "are consistent with the input of stage serving")
	trace, err := TraceFile(t.Context(), b.path(servingName), TraceOptions{Sources: []string{source}})
	fixture.Must(t, err)
	for _, traced := range trace.Tensors {
		if traced.Verdict == Foreign || traced.Name == normName && (traced.Verdict != Exact || traced.Note != "after smoothing") {
			t.Errorf("%+v", traced)
		}
	}
	// The source's own norm no longer goes with the file's matrices.
	b.change(t, normName, func(data []byte) { copy(data, norm) })
	want(t, verify(t, b.forge(t).dir, options), "failed serving.gguf: no rounding of stage serving's input gives "+normName)
}
