package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// judge compares a file with what the receipts say of it. Where they disagree
// with each other, it blames the receipt and not the file.
func (r *Receipts) judge(name string, found scan, claims []claim, output Output) (findings Findings) {
	if found.err != nil {
		findings.Add(Failed, name, "%s (listed in %s)", describe(found.err), claims[0].by)
		return findings
	}
	agrees := func(c claim) bool { return c.sha256 == found.sha256 }
	if !slices.ContainsFunc(claims, agrees) {
		findings.Add(Failed, name, "its sha256 %s as in %s%s", differs(found.sha256, claims[0].sha256), claims[0].by, locate(found, output))
		return findings
	}
	for _, c := range slices.DeleteFunc(slices.Clone(claims), agrees) {
		findings.Add(Failed, c.by, "its sha256 of %s %s as the file and another receipt have it", name, differs(c.sha256, found.sha256))
	}
	if output.Name != "" {
		if err := r.checkReceipt(name, found, output); err != nil {
			findings.Add(Failed, claims[0].by, "its receipt of %s is wrong: %v", name, err)
		}
	}
	detail := fmt.Sprintf("sha256 %s, %s", Short(found.sha256), humanize.Bytes(uint64(found.size)))
	switch receipts := Count(len(output.Tensors), "tensor receipt"); {
	case len(findings) > 0:
	case found.listed:
		findings.Add(Checked, name, "%s, by the Hub's digest", detail)
		if len(output.Tensors) > 0 {
			findings.Add(Claimed, name, "the digests in %s: the header fits them, and the weights were not downloaded", receipts)
		}
	case len(output.Tensors) > 0:
		findings.Add(Checked, name, "%s, %s", detail, receipts)
	default:
		findings.Add(Checked, name, "%s", detail)
	}
	return findings
}

// changed describes the tensors whose bytes are not those of their receipts.
func changed(found scan, output Output) (tensors []string) {
	for i, sha256 := range found.tensors {
		if t := output.Tensors[i]; sha256 != t.SHA256 {
			tensors = append(tensors, fmt.Sprintf("%s (bytes %d to %d)", t.Name, t.Offset, t.Offset+t.Size-1))
		}
	}
	return tensors
}

// locate says where a file that fails its digest has changed.
func locate(found scan, output Output) string {
	switch tensors := changed(found, output); {
	case output.Name != "" && found.size != output.Size:
		return fmt.Sprintf("; it has %d bytes, not %d", found.size, output.Size)
	case found.listed || len(output.Tensors) == 0:
		return ""
	case len(tensors) > 0:
		return fmt.Sprintf("; %s changed: %s", Count(len(tensors), "tensor"), Some(tensors))
	case found.dirt > 0:
		return fmt.Sprintf("; the padding at byte %d changed, and no tensor did", found.dirt)
	}
	return fmt.Sprintf("; the header (bytes 0 to %d) changed, and no tensor did", output.Tensors[0].Offset-1)
}

// checkReceipt compares an output's receipt with a file whose digest is right.
func (r *Receipts) checkReceipt(name string, found scan, output Output) error {
	if found.size != output.Size {
		return fmt.Errorf("the file has %d bytes, not %d", found.size, output.Size)
	}
	if tensors := changed(found, output); len(tensors) > 0 {
		return fmt.Errorf("the sha256 of %s is not that of the file's bytes", Some(tensors))
	}
	if len(output.Tensors) == 0 {
		return nil
	}
	file, err := r.folder.Open(name)
	if err != nil {
		return err
	}
	stored, err := StoredTensors(file)
	if err != nil {
		return err
	}
	if len(stored) != len(output.Tensors) {
		return fmt.Errorf("the file has %d tensors, not %d", len(stored), len(output.Tensors))
	}
	for i, t := range stored {
		want, span := output.Tensors[i], t.Origin.Spans[0]
		if t.Name != want.Name || t.Type != want.Type || !slices.Equal(t.Shape, want.Shape) || span.Offset != want.Offset || span.Size != want.Size {
			return fmt.Errorf("the file has tensor %q as %v %v at byte %d, not %q as %v %v at byte %d",
				t.Name, t.Type, t.Shape, span.Offset, want.Name, want.Type, want.Shape, want.Offset)
		}
	}
	return nil
}

// StoredTensors reads the header of one file, which may be a part of a model.
func StoredTensors(file tensor.File) ([]tensor.Tensor, error) {
	if strings.HasSuffix(file.Name(), ".safetensors") {
		tensors, _, err := safetensors.Read(file)
		return tensors, err
	}
	model, err := gguf.ReadPart(file)
	if err != nil {
		return nil, err
	}
	return model.Tensors, nil
}
