package recipes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ingot-build/ingot/manifest"
)

// finish writes the receipts of a build whose steps are done, and puts it in place.
func (b *build) finish(ctx context.Context) (*Result, error) {
	if err := b.refresh(b.steps); err != nil {
		return nil, err
	}
	if err := b.hashSources(ctx, b.sources, b.options.Progress); err != nil {
		return nil, err
	}
	if err := b.checkInputs(); err != nil {
		return nil, err
	}
	m, err := b.manifest()
	if err != nil {
		return nil, err
	}
	for _, l := range b.licenses() {
		file, err := b.folder.put(ctx, l.name, l.text)
		if err != nil {
			return nil, err
		}
		m.Outputs = append(m.Outputs, manifest.Output{File: file, Source: l.source})
	}
	if err := b.putReceipts(ctx, m); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return &Result{m, b.timings}, b.folder.commit()
}

// checkInputs makes sure that what the stages read is what the manifest will say.
func (b *build) checkInputs() error {
	for _, file := range pinnedFiles(b.sources) {
		if err := file.checkUnchanged(); err != nil {
			return err
		}
	}
	for _, s := range b.steps {
		if b.options.RecordedFiles == nil || !s.pinned() {
			continue
		}
		for _, output := range s.outputs {
			if file := s.stored.files[output.Name]; file != nil {
				sum, err := hashFile(file)
				if err == nil && sum != output.SHA256 {
					err = fmt.Errorf("stage %s: %s %w", s.ID, file.Name(), errOtherContent)
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (b *build) putReceipts(ctx context.Context, m *manifest.Manifest) error {
	data, err := m.Encode()
	if err != nil {
		return err
	}
	if b.options.Receipt != "" {
		_, err := b.folder.put(ctx, b.options.Receipt, data)
		return err
	}
	receipt, err := b.folder.put(ctx, manifest.FileName, data)
	if err != nil {
		return err
	}
	for _, name := range []string{manifest.SignatureName, manifest.StatementName} {
		if b.options.Dir != "" && slices.Contains(b.folder.staged, receipt) && isRegular(b.folder.finalPath(name)) {
			b.options.Log(b.folder.finalPath(name) + " is of the earlier build: run ingot sign again")
		}
	}
	var files []manifest.File
	for _, output := range m.Outputs {
		files = append(files, output.File)
	}
	if _, err := b.folder.put(ctx, manifest.SumsName, manifest.EncodeSums(append(files, receipt))); err != nil {
		return err
	}
	// A rebuild that did nothing keeps the speeds that were measured.
	if !slices.ContainsFunc(b.timings, func(t Timing) bool { return !t.Cached }) && isRegular(b.folder.finalPath(manifest.TimingsName)) {
		return nil
	}
	if data, err = json.MarshalIndent(b.timings, "", " "); err == nil {
		_, err = b.folder.put(ctx, manifest.TimingsName, append(data, '\n'))
	}
	return err
}
