package report

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/calibrate"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/train"
)

// hostile would be markup in HTML, Markdown, YAML and a shell.
const hostile = "-x\"'><script>a()</script> | `b` $(c) [d](http://e) ![f](g) *h* _i_ www.j.com &amp;\n---\n# k: l"

// example is a manifest with every kind of result, and with mark in every piece of text.
func example(tb testing.TB, mark string) manifest.Stored {
	encode := func(value any) json.RawMessage {
		data, err := json.Marshal(value)
		fixture.Must(tb, err)
		return data
	}
	trunk := manifest.Source{Name: "hf:a/trunk@c0ffee" + mark, Repository: "a/trunk" + mark, Commit: "c0ffee" + mark, License: "mit" + mark}
	donor := manifest.Source{Name: "./donor" + mark, License: "other", LicenseName: "own" + mark, LicenseLink: "link" + mark}
	stage := func(id, kind, device string, results any, inputs ...manifest.Input) manifest.Stage {
		return manifest.Stage{ID: id + mark, Action: manifest.Action{Kind: kind, Device: device, Inputs: inputs}, Notes: []string{"note" + mark}, Results: encode(results)}
	}
	weight := func(name string, typ tensor.Type, values int64, err float64, from manifest.Source) manifest.Tensor {
		return manifest.Tensor{Name: name, Type: typ, Size: typ.Bytes(values), Error: err, From: []manifest.Span{{Source: from.Name, Size: values}}}
	}
	cpu, serving := "cpu"+mark, manifest.Input{Param: "model", Stage: "serving" + mark}
	coverage := frspec.Coverage{Top: 512, Tokens: 1234, Covered: 0.912, ByCounts: 0.871, ByID: 0.5}
	return manifest.Stored{File: manifest.FileName, Manifest: &manifest.Manifest{
		Name: "name" + mark, Ingot: "v1" + mark, Seal: mark, Recipe: encode(map[string]string{"description": "about" + mark}), Sources: []manifest.Source{donor, trunk},
		Stages: []manifest.Stage{
			stage("head", "train", cpu, train.Report{Losses: make([]float32, 100_000), Before: train.Score{Top1: []float64{0.8, 0.268}}, After: train.Score{Top1: []float64{0.8, 0.58}}}, manifest.Input{Source: donor.Name}),
			stage("serving", "quantize", "", nil, manifest.Input{Source: trunk.Name}, manifest.Input{Stage: "head" + mark}),
			stage("ranks", "ranks", cpu, frspec.Receipt{Top: 512, Evidence: &frspec.Evidence{Coverage: coverage, Curve: []frspec.Coverage{coverage}, Classes: []frspec.ClassCoverage{{Class: "code" + mark}}}}, serving),
			stage("loss", "eval", cpu, calibrate.Divergence{KL: calibrate.Estimate{Mean: 0.0379}}, serving, manifest.Input{Param: "reference", Source: trunk.Name}),
			stage("exact", "gate", cpu, gate.Report{Checks: []gate.Check{{Passed: true}}, Sweeps: []gate.Sweep{
				{Head: "own" + mark, K: 1, ByDepth: []float64{0.7}}, {Head: "own" + mark, K: 2, ByDepth: []float64{0.733, 0.444}}, {Sampled: true, K: 3, ByDepth: []float64{0.111}},
			}}, serving),
		},
		Outputs: []manifest.Output{
			{File: manifest.File{Name: "model" + mark + ".gguf", Size: 5_400_000_000, SHA256: "5a" + mark}, Stage: "serving" + mark, Tensors: []manifest.Tensor{
				weight("blk.0.attn_norm.weight", tensor.F32, 64, 0, trunk), weight("blk.0.ffn_up.weight", tensor.NVFP4, 64*24, 0.08, trunk),
				weight("blk.0.ffn_down.weight", tensor.NVFP4, 64*24, 0.1, trunk), weight("blk.1.nextn.eh_proj.weight", tensor.NVFP4, 64*6, 0.09, donor),
			}},
			{File: manifest.File{Name: "ranks" + mark + ".gguf"}, Stage: "ranks" + mark},
		},
	}}
}

func render(tb testing.TB, m manifest.Stored) (card, page string) {
	cardData, err := Card(m)
	fixture.Must(tb, err)
	pageData, err := Page(m)
	fixture.Must(tb, err)
	return string(cardData), string(pageData)
}

func TestFiguresComeFromTheManifest(t *testing.T) {
	card, page := render(t, example(t, ""))
	// 64 values of 32 bits and 54 blocks of 64 at 4.5 bits make 5 bits each.
	for _, figure := range []string{"5.4 GB", "5.00 bits", "0.0379", "91.2%", "87.1%", "73.3%", "44.4%", "26.8%", "llama-server -m model.gguf --spec-type draft-mtp", "huggingface.co/a/trunk/tree/c0ffee", "--source ./donor=PATH"} {
		if !strings.Contains(card, figure) || !strings.Contains(page, figure) {
			t.Errorf("%q: in the card %v, in the page %v", figure, strings.Contains(card, figure), strings.Contains(page, figure))
		}
	}
	// The root mean square of 8% and 10%.
	if !strings.Contains(page, "feed-forward: 9.06% at 0") || strings.Contains(page+card, "11.1%") || len(page) > 40_000 {
		t.Errorf("the layer's error is missing, a sampled sweep is shown, or %d bytes are too many", len(page))
	}
	if bad := regexp.MustCompile(`NaN|Inf\b|ZgotmplZ|<script|<link|<img|src=`).FindString(page); bad != "" {
		t.Errorf("the page holds %q", bad)
	}
}

func TestNothingIsMadeUp(t *testing.T) {
	m := example(t, "")
	m.Stages, m.Outputs = m.Stages[1:2], m.Outputs[:1]
	card, page := render(t, m)
	if found := regexp.MustCompile(`(?i)divergence|coverage|accept|training|\bgate`).FindString(card + page); found != "" {
		t.Errorf("%q is shown, and the manifest has no such result", found)
	}
	render(t, manifest.Stored{Manifest: &manifest.Manifest{Recipe: []byte("{}")}})
	m.Stages[0].Kind, m.Stages[0].Results = "eval", []byte(`{"kl": "low"}`)
	if _, err := Page(m); err == nil || !strings.Contains(err.Error(), "stage serving") {
		t.Errorf("unreadable results gave %v", err)
	}
}

func TestTextStaysText(t *testing.T) {
	_, plain := render(t, example(t, ""))
	card, page := render(t, example(t, hostile))
	tags := func(page string) []string {
		return slices.DeleteFunc(regexp.MustCompile(`<\w+`).FindAllString(page, -1), func(tag string) bool { return tag == "<a" })
	}
	if diff := cmp.Diff(tags(plain), tags(page)); diff != "" || strings.Contains(page, "<a ") {
		t.Errorf("the page's elements (-plain +hostile):\n%s", diff)
	}
	var matter struct {
		License   []string `yaml:"license"`
		Name      string   `yaml:"license_name"`
		BaseModel []string `yaml:"base_model"`
	}
	fixture.Must(t, yaml.Unmarshal([]byte(strings.Split(card, "\n---\n")[0]), &matter))
	if diff := cmp.Diff([]string{"mit" + hostile, "other", "own" + hostile, "a/trunk" + hostile}, slices.Concat(matter.License, []string{matter.Name}, matter.BaseModel)); diff != "" {
		t.Errorf("front matter (-want +got):\n%s", diff)
	}
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	name := strings.ReplaceAll(hostile, "\n", "")
	if got, err := exec.Command("sh", "-c", "printf %s "+shellWord(name)).Output(); err != nil || string(got) != "./"+name {
		t.Errorf("the shell read %q (%v)", got, err)
	}
}

func TestWriteKeepsEditedPages(t *testing.T) {
	m, dir := example(t, ""), t.TempDir()
	path := filepath.Join(dir, manifest.CardName)
	card, _ := render(t, m)
	for old, replaced := range map[string]bool{
		card: true, "\ufeff" + strings.ReplaceAll(card, "\n", "\r\n"): true,
		card + "Thanks!": false, strings.Replace(card, "about", "About", 1): false, "# My project": false,
	} {
		for _, force := range []bool{false, true} {
			fixture.Must(t, os.WriteFile(path, []byte(old), 0o666))
			_, err := Write(m, dir, force)
			now, _ := os.ReadFile(path)
			if want := map[bool]string{true: card, false: old}[replaced || force]; !bytes.Equal(now, []byte(want)) || (err == nil) != (replaced || force) {
				t.Errorf("over %.20q with force %v: %v", old, force, err)
			}
		}
	}
}

func TestAxes(t *testing.T) {
	for _, test := range []struct {
		axis      axis
		vertical  int
		low, high float64
		want      string
	}{
		{axis{}, 0, 1, 3, "1 2 3"},
		{axis{}, 0, 0, 40, "0 5 10 15 20 25 30 35 40"},
		{axis{Log: true}, 0, 256, 2048, "256 512 1,024 2,048"},
		{axis{Percent: true}, 1, 0.3, 1, "0% 20% 40% 60% 80% 100%"},
		{axis{Percent: true, Zoom: true}, 1, 0.081, 0.085, "7% 7.5% 8% 8.5% 9%"},
	} {
		test.axis.fit([]line{{points: [][2]float64{{test.low, test.low}, {test.high, test.high}}}}, test.vertical)
		var labels []string
		for _, value := range test.axis.ticks() {
			labels = append(labels, test.axis.text(value))
		}
		if got := strings.Join(labels, " "); got != test.want {
			t.Errorf("from %g to %g: %s, want %s", test.low, test.high, got, test.want)
		}
	}
}
