package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// CheckChain recomputes every stage's key and follows every input and origin
// back to a source. It shows that the receipts agree with each other, not that
// the stages were run.
func (m *Manifest) CheckChain() (findings Findings) {
	c := chain{sources: map[string]string{}, stages: map[string]string{}, files: map[Span]int64{}}
	for _, source := range m.Sources {
		c.sources[source.Name] = source.Key()
		for _, file := range source.Files {
			c.files[Span{Source: source.Name, File: file.Name}] = file.Size
		}
	}
	outputs := map[string][]Output{}
	for _, output := range m.Outputs {
		outputs[output.Stage] = append(outputs[output.Stage], output)
		c.files[Span{Stage: output.Stage, File: output.Name}] = output.Size
	}
	for _, stage := range m.Stages {
		if err := c.checkStage(stage); err != nil {
			findings.Add(Failed, "stage "+stage.ID, "%v", err)
		}
		c.stages[stage.ID] = stage.Result(outputs[stage.ID])
	}
	seen := map[string]bool{}
	for _, output := range m.Outputs {
		if seen[output.Name] {
			findings.Add(Failed, output.Name, "the manifest lists it twice")
		} else if err := cmp.Or(c.checkOutput(output), output.checkLayout()); err != nil {
			findings.Add(Failed, output.Name, "%v", err)
		}
		seen[output.Name] = true
	}
	if len(m.Stages) == 0 {
		findings.Add(Failed, "chain", "the manifest has no stages")
	}
	if len(findings) == 0 {
		findings.Add(Checked, "chain", "each stage's key follows from its parameters and inputs, back to the sources")
	}
	return findings
}

// OnlyRunOn reports whether a source is only text that a model was run on. It
// is not needed where those stages are taken by digest.
func (m *Manifest) OnlyRunOn(name string) bool {
	needs := func(stage Stage) bool {
		return slices.ContainsFunc(stage.Inputs, func(in Input) bool {
			isText := in.Param == "text" || strings.HasPrefix(in.Param, "prompts")
			return in.Source == name && (!stage.Pinned() || !isText)
		})
	}
	return !slices.ContainsFunc(m.Stages, needs)
}

// A chain holds what the receipts before a stage give it to depend on.
type chain struct {
	sources, stages map[string]string
	files           map[Span]int64
}

func (c chain) checkStage(stage Stage) error {
	if c.stages[stage.ID] != "" {
		return fmt.Errorf("two stages have the id %q", stage.ID)
	}
	for _, input := range stage.Inputs {
		name, want := input.Source, c.sources[input.Source]
		if input.Stage != "" {
			name, want = input.Stage, c.stages[input.Stage]
		}
		if want == "" {
			return fmt.Errorf("its input %q is neither a source nor an earlier stage", name)
		}
		if input.Digest != want {
			return fmt.Errorf("the digest of its input %q %s as that input's receipt gives", name, differs(input.Digest, want))
		}
	}
	key, err := stage.ComputeKey()
	if err == nil && key != stage.Key {
		err = fmt.Errorf("its key %s as its parameters and inputs give", differs(stage.Key, key))
	}
	return err
}

func (c chain) checkOutput(output Output) error {
	if c.stages[output.Stage] == "" && c.sources[output.Source] == "" {
		return fmt.Errorf("its receipt names %q, which is no stage or source", cmp.Or(output.Stage, output.Source))
	}
	for _, t := range output.Tensors {
		outside := func(span Span) bool {
			size, ok := c.files[Span{Source: span.Source, Stage: span.Stage, File: span.File}]
			return !ok || span.Offset < 0 || span.Size < 0 || span.Size > size-span.Offset
		}
		if i := slices.IndexFunc(t.From, outside); i >= 0 {
			return fmt.Errorf("the receipt of tensor %q has it come from a part of %q that no source or stage holds", t.Name, t.From[i].File)
		}
	}
	return nil
}

// checkLayout requires tensor receipts in file order, apart, and inside the file.
func (o Output) checkLayout() error {
	var end int64
	for _, t := range o.Tensors {
		if t.Offset < end || t.Size < 0 || t.Offset > o.Size || t.Size > o.Size-t.Offset {
			return fmt.Errorf("the receipt of tensor %q overlaps another or lies outside the file", t.Name)
		}
		end = t.Offset + t.Size
	}
	return nil
}
